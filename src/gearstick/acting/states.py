"""What a policy reads."""

import numpy as np

from gearstick.core import BehaviorSpec, Steps
from gearstick.experience import Table


class States:
    """Lays out the agents' reports and memories as the columns of a policy's batch."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._bounded = spec.bounded
        self._obs_columns = [f"obs.{i}" for i in range(len(spec.observation_specs))]
        self._all_legal = np.ones((1, spec.layout.mask_size), bool)
        low, high = spec.layout.widest
        self.widest = {"low": low[None], "high": high[None]}

    def of(self, steps: Steps, memory: np.ndarray, table: Table | None = None) -> dict[str, np.ndarray]:
        """Once `table` has bounds, every state that is meant for it has them too."""
        state = {}
        for index, name in enumerate(self._obs_columns):
            state[name] = steps.obs[index]
        state["memory"] = memory
        if self._all_legal.size:
            state["mask"] = self._all_legal.repeat(len(memory), 0) if steps.mask is None else steps.mask
        if self._bounded or steps.low is not None or (table is not None and "low" in table.columns):
            for name, given in (("low", steps.low), ("high", steps.high)):
                state[name] = self.widest[name].repeat(len(memory), 0) if given is None else given
        return state
