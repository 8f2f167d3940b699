"""Collection away from the trainer: in a thread, in processes that search, or in Ray actors.

A `Host` runs an environment and the usual collectors with copies of the policies, and returns whole rollouts. The
`RemoteEnv` replays them to the one loop, decisions included. So tables, statistics, normalisers, curricula and ratings
only ever change in the trainer, by the same code as in a local run.
"""
