"""What training asks of an algorithm."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gearstick.compiler.context import Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import Table
from gearstick.networks import Policy
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings


class Algorithm(Protocol):
    """An `nn.Module` whose state dict is everything that a resumed run needs, with the actor under "policy"."""

    policy: Policy
    table: Table
    signals: Signals
    memory_size: int  # the policy's, plus what a recurrent critic keeps beside it

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None: ...

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        """The network that acts, which is all that a loaded agent has. Refuses what the algorithm cannot learn."""

    @staticmethod
    def default_copies(steps: int) -> int:
        """How many copies of an environment `train` runs."""

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        """The settings that `train` puts beneath the user's."""

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A `decision` for these agents. Any further outputs are stored in their rows."""

    def update(self, steps: int) -> Metrics | None:
        """Learn from the table if that is due. A table that is no ring is emptied after each update."""

    def state_dict(self) -> dict[str, Tensor]: ...
