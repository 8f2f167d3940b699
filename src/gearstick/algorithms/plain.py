"""An algorithm may also be a plain `nn.Module` that does its own acting. This adapts it to `BaseAlgorithm`."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from gearstick.acting.actor import Actor
from gearstick.algorithms.base import BaseAlgorithm, check_takes_rules, learned_tensors
from gearstick.compiler.context import Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import Table
from gearstick.experience.replay import experience_around
from gearstick.networks import Policy
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings, RewardSignalSettings


class Algorithm(Protocol):
    """It also has the three static methods of `BaseAlgorithm`, and assigns its hyperparameters' class in `TRAINERS`."""

    policy: Policy
    table: Table
    signals: Signals
    memory_size: int

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A `decision` for these agents. Any further outputs are stored in their rows."""

    def update(self, steps: int) -> Metrics | None:
        """Learn from the table if that is due. A table that is no ring is emptied after each update."""


class PlainActor(Actor):
    def __init__(self, module: Any, context: Context) -> None:
        super().__init__(module.policy, context, deterministic=True)
        self._module, self._act, self.memory_size = module, module.act, module.memory_size

    def tensors(self) -> dict[str, Tensor]:
        """There is no telling what its `act` reads, so these are its own buffers and all its networks."""
        networks = learned_tensors(self._module, [self._module.signals]).values()
        tensors = {name: tensor for network in networks for name, tensor in network.items()}
        return tensors | dict(self._module.named_buffers(recurse=False))


def adapted(kind: Any) -> type[BaseAlgorithm]:
    class Plain(BaseAlgorithm):
        default_copies = staticmethod(kind.default_copies)
        tuned_defaults = staticmethod(kind.tuned_defaults)
        make_policy = staticmethod(kind.make_policy)

        @classmethod
        def actor_alone(cls, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> Actor:
            """Only the whole module can act. It gets a small table, and as many signals but no reward models."""
            lean = settings.model_copy(deep=True, update={"behavioral_cloning": None})
            lean.hyperparameters.buffer_size = lean.hyperparameters.batch_size
            signals = dict.fromkeys(lean.reward_signals.active(), RewardSignalSettings())
            lean.reward_signals = lean.reward_signals.model_copy(update=signals)
            return PlainActor(kind(spec, lean, context), context)

        def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
            nn.Module.__init__(self)
            check_takes_rules(kind, spec, settings)
            self.settings = settings
            self._module = module = kind(spec, settings, context)
            self.policy, self.signals, self._targets = module.policy, module.signals, []
            self.actor = PlainActor(module, context)
            epochs = dict(settings.hyperparameters).get("num_epoch", 3)  # for the reward models
            self.experience = experience_around(module.table, settings, context.rng, epochs)

        def update(self, steps: int) -> Metrics | None:
            return self._module.update(steps)

        def state_dict(self, *args: Any, **kwargs: Any) -> Any:
            return self._module.state_dict(*args, **kwargs)

        def networks(self) -> dict[str, dict[str, Tensor]]:
            return learned_tensors(self._module, ())

    return Plain
