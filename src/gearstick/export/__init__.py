"""A policy as one ONNX file: for any program that runs ONNX, or in the form that Unity or Godot expects."""

from pathlib import Path

from gearstick.core import ConfigError
from gearstick.envs import Codec
from gearstick.export.general import export_policy
from gearstick.export.godot import export_for_godot
from gearstick.export.unity import export_for_unity
from gearstick.godot.game import names_a_game
from gearstick.networks import Policy

__all__ = ["export_for_unity", "export_model", "export_policy"]

_FORMS = ("general", "godot", "godot-old")


def export_model(
    policy: Policy,
    codec: Codec | None,
    path: Path,
    *,
    barracuda: bool,
    probabilities: bool = False,
    form: str | None = None,
    env: str | None = None,
) -> None:
    """By default in the `form` of the engine that it was trained in, which `env` names.

    A policy with no Gymnasium spaces was trained in Unity, and has only Unity's form.
    """
    if form not in (None, *_FORMS):
        raise ConfigError(f"form is {form!r:.60}. Give one of {', '.join(_FORMS)}.")
    if codec is None:
        if probabilities or form:
            given = "`form=`" if form else "`probabilities=`"
            raise ConfigError(f"This agent was trained in Unity, whose model has fixed outputs. Leave out {given}.")
        export_for_unity(policy, path, barracuda=barracuda)
    elif form == "general" or not (form or names_a_game(env)):
        export_policy(policy, codec, path, probabilities=probabilities)
    elif probabilities:
        raise ConfigError("Godot's model has fixed outputs. Leave out `probabilities=`, or give `form=` general.")
    else:
        export_for_godot(policy, codec, path, old_decoder=form == "godot-old")
