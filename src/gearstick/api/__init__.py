"""The public Python interface. Thin: arguments in, calls down."""

from gearstick.acting.evaluation import Evaluation
from gearstick.api.agent import Agent, load
from gearstick.api.imitation import clone
from gearstick.api.recording import record
from gearstick.api.training import TrainingReport, train

__all__ = ["Agent", "Evaluation", "TrainingReport", "clone", "load", "record", "train"]
