"""The one collector and the one loop, with the state that they keep: learners, leagues, lessons and checkpoints."""
