"""Learning to act as a recording does, beside training or with no environment."""
