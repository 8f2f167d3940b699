"""The public Python interface. Thin: arguments in, calls down."""

from gearstick.acting.evaluation import Evaluation
from gearstick.acting.explanation import Explanation
from gearstick.api.agent import Agent, load
from gearstick.api.callback import TrainingReport
from gearstick.api.imitation import clone
from gearstick.api.recording import record
from gearstick.api.reports import report
from gearstick.api.training import train

__all__ = ["Agent", "Evaluation", "Explanation", "TrainingReport", "clone", "load", "record", "report", "train"]
