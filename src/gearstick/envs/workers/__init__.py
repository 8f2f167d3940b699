"""Environments in other processes. `pool` is the trainer's side, and `worker` the program on the other."""
