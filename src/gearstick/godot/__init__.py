"""Games made in Godot, which speak the protocol of its RL Agents plugin. No torch."""

from gearstick.godot.game import Game

__all__ = ["Game"]
