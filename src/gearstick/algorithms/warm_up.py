"""A policy that starts slowly, so that its critic has seen it play before it is changed."""


def warmed_up(steps: float, warmup_steps: int) -> float:
    """The share of the learning rate that the policy gets. It is a square, which stays near 0 for a while."""
    return min(steps / warmup_steps, 1.0) ** 2 if warmup_steps else 1.0
