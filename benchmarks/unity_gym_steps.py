"""One timed round for `benchmarks.unity_gym`, as JSON. It is a file of its own because ML-Agents' Python runs it too.

Usage: unity_gym_steps.py gearstick|mlagents PLAYER STEPS
"""

import json
import runpy
import sys
import time
from pathlib import Path

WARM_UP = 200


def classes(library: str) -> tuple[type, type]:
    if library == "gearstick":
        from gearstick.unity import UnityEnvironment, UnityToGymWrapper

        return UnityEnvironment, UnityToGymWrapper
    from mlagents_envs import environment

    # By its path, because importing its package would download the registry of environments.
    wrapper = runpy.run_path(str(Path(environment.__file__).parent / "envs" / "unity_gym_env.py"))
    return environment.UnityEnvironment, wrapper["UnityToGymWrapper"]


def play(env, actions: list) -> None:
    for action in actions:
        if any(env.step(action)[2:-1]):  # done, or terminated and truncated
            env.reset()


def main(library: str, player: str, steps: str) -> None:
    game, wrapper = classes(library)
    env = wrapper(game(player, seed=1), action_space_seed=1)
    actions = [env.action_space.sample() for _ in range(int(steps))]
    env.reset()
    play(env, actions[:WARM_UP])
    cpu, wall = time.process_time(), time.perf_counter()
    play(env, actions)
    seconds = {"CPU": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    env.close()
    print(json.dumps({kind: 1e6 * total / len(actions) for kind, total in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
