"""Recorded play: Unity's .demo files, Godot's JSON files and Minari datasets. No torch."""

from gearstick.demos.layout import UnknownImageLayout
from gearstick.demos.loading import is_recording, load_recordings
from gearstick.demos.recording import Recording
from gearstick.demos.writer import DemoWriter

__all__ = ["DemoWriter", "Recording", "UnknownImageLayout", "is_recording", "load_recordings"]
