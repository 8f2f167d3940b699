"""What `learn` does when the Unity Editor stops playing."""

from gearstick.training.loop import Loop, Observer
from gearstick.unity.players import UnityPlayers


class SaveOnStop(Observer):
    """Saves and exports, so that the model can be tried while the trainer waits for Play to be pressed again."""

    def __init__(self, players: UnityPlayers) -> None:
        self._players, self._restarts = players, 0

    def on_tick(self, loop: Loop) -> None:
        if self._players.editor_restarts > self._restarts:
            self._restarts = self._players.editor_restarts
            loop.save_all()
