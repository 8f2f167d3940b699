"""A policy as one ONNX file: for any program that runs ONNX, or in the form that Unity expects."""

from gearstick.export.general import export_policy
from gearstick.export.unity import export_for_unity

__all__ = ["export_for_unity", "export_policy"]
