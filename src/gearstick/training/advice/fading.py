"""How much say advice has. It ends with none, so that rewards have the last word over an adviser's mistakes."""

from dataclasses import dataclass

# A few advised steps say little about the other states, so it takes this many to outweigh the rewards.
_ENOUGH = 200
_LARGEST_HOLD = 0.95


@dataclass
class Fading:
    """Advice raises `weight` and `amount`, up to 1. They fall by 1 in `length` agent steps."""

    length: float
    max_steps: int
    step: int = 0  # at which the two stand
    weight: float = 0.0  # of the loss on advice
    amount: float = 0.0  # of recent advice, as a share of enough

    def refresh(self, step: int) -> None:
        """One more step has been advised."""
        self.advance(step)
        self.weight, self.amount = 1.0, min(self.amount + 1 / _ENOUGH, 1.0)

    def advance(self, step: int) -> None:
        """Over the second half of the run they fall in any case."""
        fall, self.step = (step - self.step) / self.length, step
        most = 2 * (1 - step / self.max_steps)
        self.weight, self.amount = (max(min(each - fall, most), 0.0) for each in (self.weight, self.amount))

    @property
    def policy_pace(self) -> float:
        """The share of its learning rate with which the policy follows its critics, who know little at first."""
        return 1 - _LARGEST_HOLD * self.amount
