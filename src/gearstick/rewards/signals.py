"""The reward signals of one behaviour, side by side. S counts them."""

import numpy as np
from torch import nn

from gearstick.core import ConfigError
from gearstick.experience import Table
from gearstick.networks import Policy
from gearstick.runtime.context import Context, Metrics
from gearstick.settings import BehaviorSettings


class Signals(nn.Module):
    """Rewards are worked out when an update needs them, so that a table never holds stale ones."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        active = settings.reward_signals.active()
        if list(active) != ["extrinsic"] or settings.behavioral_cloning:
            raise ConfigError("Only the extrinsic reward signal is available. Remove the others.")
        self.names = list(active)
        self._gamma = np.array([signal.gamma for signal in active.values()], np.float32)
        self._strength = np.array([signal.strength for signal in active.values()], np.float32)

    def learn(self, table: Table, steps: int) -> Metrics:
        """Called after each of the algorithm's updates, while the table still holds what it used."""
        return {}

    def rewards(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """(..., S), for the steps that leave `rows`."""
        return table.get("reward", table.get("next", rows))[..., None] * self._strength

    def discounts(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """(..., S), for the steps that leave `rows`: gamma, or 0 where the episode terminates."""
        return ~table.get("terminated", table.get("next", rows))[..., None] * self._gamma
