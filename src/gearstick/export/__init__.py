"""A policy as one ONNX file: for any program that runs ONNX, or in the form that Unity expects."""

from pathlib import Path

from gearstick.core import ConfigError
from gearstick.envs import Codec
from gearstick.export.general import export_policy
from gearstick.export.unity import export_for_unity
from gearstick.networks import Policy

__all__ = ["export_for_unity", "export_model", "export_policy"]


def export_model(
    policy: Policy, codec: Codec | None, path: Path, *, barracuda: bool, probabilities: bool = False
) -> None:
    """A policy with no Gymnasium spaces was trained in Unity, and gets Unity's form."""
    if codec is None and probabilities:
        raise ConfigError("This agent was trained in Unity, whose model has fixed outputs. Leave out `probabilities=`.")
    if codec is None:
        export_for_unity(policy, path, barracuda=barracuda)
    else:
        export_policy(policy, codec, path, probabilities=probabilities)
