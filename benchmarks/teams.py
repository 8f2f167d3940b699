"""Teams and opponents: python -m benchmarks.teams [PART...] [--seeds N] [--only ALGORITHM]

Needs PettingZoo, mpe2 and pygame-ce. Scores are kept in out/teams.json, so that parts can be run one at a time.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from itertools import permutations
from typing import Any

import numpy as np
import torch

import gearstick as gs
from benchmarks import harness
from gearstick.algorithms import Context, find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps
from gearstick.settings import read_overrides, resolve_behavior
from gearstick.training.learner import Learner

EPISODES = 200
# For each part: the environment, and the agent steps that each algorithm gets.
CURVES = {
    "heist": ("gearstick/Heist-v0", {"poca": 100_000, "ppo": 100_000}),
    "simple_spread": ("mpe2.simple_spread_v4", {"poca": 900_000, "maddpg": 500_000, "ppo": 900_000}),
    "simple_speaker_listener": ("mpe2.simple_speaker_listener_v4", {"maddpg": 100_000, "ppo": 100_000}),
}


def settings_of(part: str, algorithm: str) -> dict:
    """The particle games last 25 steps, so the default horizon of about 100 would add only noise."""
    if part == "heist":
        return {}
    tuned = {"lambd": 0.7} if algorithm != "maddpg" else {"beta": 0.03} if part == "simple_speaker_listener" else {}
    return {"reward_signals": {"extrinsic": {"gamma": 0.85}}, "hyperparameters": tuned}


def steer(agent: Any, target: Any) -> int:
    """The push that brings the point where a particle would coast to a halt nearest to the target."""
    error = target.state.p_pos - (agent.state.p_pos + 0.4 * agent.state.p_vel)
    axis = int(np.abs(error).argmax())
    return 0 if abs(error[axis]) < 0.1 else 1 + 2 * axis + int(error[axis] > 0)


def spread_script(env: Any) -> dict[str, int]:
    """Each agent heads for its landmark in the assignment with the least total distance."""
    agents, landmarks = env.unwrapped.world.agents, env.unwrapped.world.landmarks

    def distance(order: tuple) -> float:
        return sum(np.linalg.norm(a.state.p_pos - b.state.p_pos) for a, b in zip(agents, order, strict=True))

    best = min(permutations(landmarks), key=distance)
    return {agent.name: steer(agent, landmark) for agent, landmark in zip(agents, best, strict=True)}


def listener_script(env: Any) -> dict[str, int]:
    """The listener heads for the goal from the second step on, when it could first have been told."""
    speaker, listener = env.unwrapped.world.agents
    return {speaker.name: 0, listener.name: steer(listener, speaker.goal_b) if env.unwrapped.steps else 0}


def at_random(env: Any) -> dict[str, int]:
    return {name: env.action_space(name).sample() for name in env.agents}


SCRIPTS = {"simple_spread": spread_script, "simple_speaker_listener": listener_script}


def mean_return(part: str, controller: Callable[[Any, dict], dict]) -> float:
    """For each agent, over the same episodes whoever plays."""
    env, total = import_module(CURVES[part][0]).parallel_env(), 0.0
    for index, name in enumerate(env.possible_agents):
        env.action_space(name).seed(index)
    for episode in range(EPISODES):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            observations, rewards, *_ = env.step(controller(env, observations))
            total += np.mean(list(rewards.values()))
    return total / EPISODES


def curves(part: str, seeds: int, only: str | None) -> None:
    source, budgets = CURVES[part]
    if part in SCRIPTS and not only:
        levels = {"random": at_random, "scripted": SCRIPTS[part]}
        harness.save_results(
            "teams", {f"{part}/{k}": mean_return(part, lambda env, _, f=f: f(env)) for k, f in levels.items()}
        )
    for algorithm, steps in budgets.items():
        if only not in (None, algorithm):
            continue
        runs = []
        for seed in range(seeds):
            trained = harness.train(
                source, algorithm=algorithm, steps=steps, seed=seed, settings=settings_of(part, algorithm)
            )
            agent = trained.agent
            if part in SCRIPTS:
                score = mean_return(
                    part, lambda _, seen, a=agent: {name: a.act(x, name=name) for name, x in seen.items()}
                )
            else:
                score = agent.evaluate(episodes=EPISODES).mean_return
            print(f"{part} {algorithm} seed {seed}: {score:.3f} ({trained.cpu_seconds:.0f} CPU s)", flush=True)
            runs.append({"score": score, "curve": trained.curve})
        harness.save_results("teams", {f"{part}/{algorithm}": runs})


def against_random_moves(agent: gs.Agent, env: Any, player: str, moves: tuple[int, ...] = ()) -> float:
    """The exact mean reward: every legal reply is tried."""
    env.reset()
    for move in moves:
        env.step(move)
    if env.terminations[player]:
        return env.rewards[player]
    seen = env.observe(env.agent_selection)
    choices = [agent.act(seen, name=player)] if env.agent_selection == player else np.flatnonzero(seen["action_mask"])
    return float(np.mean([against_random_moves(agent, env, player, (*moves, int(move))) for move in choices]))


def tic_tac_toe(seeds: int) -> None:
    source, scores = "pettingzoo.classic.tictactoe_v3", []
    for seed in range(seeds):
        trained = harness.train(source, steps=200_000, seed=seed, settings={"self_play": {}})
        env = import_module(source).raw_env()
        scores.append([against_random_moves(trained.agent, env, player) for player in env.possible_agents])
        print(f"tic-tac-toe seed {seed}: {np.round(scores[-1], 3)} ({trained.cpu_seconds:.0f} CPU s)", flush=True)
    print(f"tic-tac-toe, first and second: {np.mean(scores, 0).round(3)}")
    harness.save_results("teams", {"tic_tac_toe": scores})


def cost(algorithm: str, groups: int, steps: int = 76_800) -> tuple[float, float]:
    """CPU µs for each step and bytes for each agent, in groups of three that store 32 steps each. No environment."""
    spec, agents = BehaviorSpec((ObservationSpec((16,)),), ActionSpec(2, (3,))), 3 * groups
    overrides = read_overrides({"hyperparameters": {"buffer_size": 32 * agents, "batch_size": 256}})
    settings = resolve_behavior(overrides, algorithm, find_algorithm(algorithm).tuned_defaults(spec, steps))
    learner = Learner("team", spec, settings, Context(0, torch.device("cpu"), compile=True))
    rng, ids = np.random.default_rng(0), np.arange(agents)
    obs, reward = rng.standard_normal((agents, 16), np.float32), rng.standard_normal(agents, np.float32)
    everyone = Steps(ids, (obs,), reward, np.ones(agents, bool), group_id=1 + ids // 3)

    def play(ticks: int) -> None:
        for _ in range(ticks):
            learner.step(0, Report(everyone.select(rng.random(agents) < 0.05) or None, everyone))
            if learner.update():
                learner.drop_used_rows()

    play(70)  # until every step has been compiled
    began, before = time.process_time(), learner.steps
    play(steps // agents)
    microseconds = 1e6 * (time.process_time() - began) / (learner.steps - before)
    tracemalloc.start()
    play(32)
    held = tracemalloc.get_traced_memory()[1] + sum(x.nbytes for x in learner.algorithm.table.columns.values())
    tracemalloc.stop()
    return microseconds, held / agents


def scaling() -> None:
    for algorithm in ("poca", "maddpg"):
        for groups in (10, 100):
            microseconds, size = cost(algorithm, groups)
            print(f"{algorithm}, {groups} groups: {microseconds:.0f} µs a step, {size / 1000:.1f} kB an agent")


def report() -> None:
    results, panels = harness.save_results("teams", {}), {}
    for part, (_, budgets) in CURVES.items():
        levels = {name: results[key] for name in ("scripted", "random") if (key := f"{part}/{name}") in results}
        runs = {name: results[key] for name in budgets if (key := f"{part}/{name}") in results}
        for algorithm, seeds in runs.items():
            scores = [seed["score"] for seed in seeds]
            line = f"{part} {algorithm}: {np.mean(scores):.2f} {np.round(scores, 2)}"
            if levels:
                worst, best = levels["random"], levels["scripted"]
                line += f", {(np.mean(scores) - worst) / (best - worst):.0%} of the way from {worst:.2f} to {best:.2f}"
            print(line)
        if runs:
            panels[part] = {name: [seed["curve"] for seed in seeds] for name, seeds in runs.items()} | levels
    if panels:
        harness.plot_curves("teams", panels)


def main() -> None:
    parts = [*CURVES, "tic_tac_toe", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of {', '.join(parts)}, or report")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", help="one algorithm")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part in CURVES:
            curves(part, arguments.seeds, arguments.only)
        elif part == "tic_tac_toe":
            tic_tac_toe(arguments.seeds)
        elif part == "scaling":
            scaling()
        elif part != "report":
            parser.error(f"unknown part {part!r}")
    report()


if __name__ == "__main__":
    main()
