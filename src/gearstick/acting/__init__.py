"""Playing: the actor, the collector, and the loop that drives an environment with them."""
