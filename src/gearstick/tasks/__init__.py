"""Benchmark tasks with hybrid actions. Importing this package registers them with Gymnasium."""

import gymnasium

_TASKS: dict[str, dict] = {
    "Platform": {"task": "gearstick.tasks.platform:Platform"},
    "Goal": {"task": "gearstick.tasks.goal:Goal"},
    "Moving": {"task": "gearstick.tasks.moving:Moving"},
    "Sliding": {"task": "gearstick.tasks.moving:Sliding"},
    **{f"HardMove{n}": {"task": "gearstick.tasks.hard_move:HardMove", "actuators": n} for n in (4, 6, 8, 10)},
}

for _name, _kwargs in _TASKS.items():
    gymnasium.register(
        f"gearstick/{_name}-v0",
        entry_point="gearstick.tasks.views:TaskEnv",
        vector_entry_point="gearstick.tasks.views:TaskVectorEnv",
        kwargs=_kwargs,
    )
