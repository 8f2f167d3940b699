"""The one collector and the one loop, and what watches them: checkpoints, metrics and progress."""
