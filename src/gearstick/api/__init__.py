"""The public Python interface. Thin: arguments in, calls down."""

from gearstick.api.agent import Agent, load
from gearstick.api.cloning import clone
from gearstick.api.evaluation import Evaluation
from gearstick.api.recording import record
from gearstick.api.training import TrainingReport, train

__all__ = ["Agent", "Evaluation", "TrainingReport", "clone", "load", "record", "train"]
