"""How a policy uses each named part of its action: its entropy, and how often each choice is made or masked."""

import numpy as np
import torch
from torch import Tensor

from gearstick.algorithms import BaseAlgorithm, Context, Metrics
from gearstick.compiler.context import Batch
from gearstick.experience import NO_ROW
from gearstick.experience.table import ACTION
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.networks.critics import taken

_ROWS = 256
# A log with thousands of columns helps nobody.
MOST_PARTS, MOST_CHOICES = 64, 128


class ActionUsage:
    def __init__(self, algorithm: BaseAlgorithm, context: Context) -> None:
        self._policy, self._table = algorithm.policy, algorithm.table
        self._measure = context.step(self._per_row, "action usage", batched=True)
        layout = self._policy.spec.layout
        self._parts = [part.name for part in layout.branches] + [part.name for part in layout.dimensions]
        self._choices = [
            (index, f"{branch.name}/{branch.start + choice}")
            for index, branch in enumerate(layout.branches)
            for choice in range(branch.size)
        ][:MOST_CHOICES]

    def measure(self) -> Metrics:
        """Over the table's latest steps, counting a part only where it was in force."""
        table = self._table
        rows = table.rows_from(table.end - 16 * _ROWS)
        rows = rows[table.get("next", rows) != NO_ROW]
        if not len(rows):
            return {}
        # Always as many rows, so that one compiled graph serves.
        rows = rows[np.linspace(0, len(rows) - 1, _ROWS).astype(int)]
        per_row = self._measure(table.gather([*self._policy.columns, *table.bounds, *ACTION], rows))
        entropy, in_force, chosen = (per_row[name].sum(0) for name in ("entropy", "in_force", "chosen"))
        parts = enumerate(self._parts[:MOST_PARTS])
        metrics = {f"entropy/{name}": float(entropy[i] / in_force[i]) for i, name in parts if in_force[i]}
        # A mask gives a choice no probability. Only the steps in which the choice's part was in force count.
        counted = per_row["in_force"][:, self._policy.spec.layout.branch_of_choice.tolist()]
        masked = ((per_row["log_probs"] < MASKED_LOGIT / 2) * counted).sum(0)
        for count, times_masked, (branch, name) in zip(chosen, masked, self._choices, strict=False):
            if in_force[branch]:
                metrics[f"choice/{name}"] = float(count / in_force[branch])
                if times_masked or not count:  # A choice that is not made always has the reason beside it.
                    metrics[f"masked/{name}"] = float(times_masked / in_force[branch])
        return metrics

    @torch.no_grad()
    def _per_row(self, batch: Batch) -> dict[str, Tensor]:
        distribution, _ = self._policy(batch)
        score = distribution.score(taken(batch))
        chosen = distribution.choices_in_force(batch["discrete"])
        log_probs = distribution.log_probs_given(batch["discrete"])
        parts = {"entropy": score.entropy.joined(), "in_force": score.in_force.joined()}
        return parts | {"chosen": chosen, "log_probs": log_probs}
