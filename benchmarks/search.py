"""Scores and speeds of tree search, with the defaults: `python -m benchmarks.search [PART...] [--seeds 0,1,2]`.

Times are CPU time. `connect-four` needs `pip install open-spiel`, and `speed` also times those of OpenSpiel and mctx
that are installed: `--peers PYTHON` names another interpreter that has them.
"""

import argparse
import copy
import random
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import gearstick as gs
from benchmarks import search_peers
from benchmarks.harness import RESULTS, Trained, median_and_range, ratio, save_results, summarise, train
from benchmarks.search_tasks import SHORT_TASKS, scripted_return
from gearstick.envs.copying import Copier
from gearstick.search.guide import Position

# The environment, the real steps, and the episodes of each evaluation.
SINGLE = {
    "pendulum": ("Pendulum-v1", 10_000, 30),
    "platform": ("gearstick/Platform-v0", 10_000, 100),
    "cartpole": ("CartPole-v1", 20_000, 8),
    **{name: (task, 5_000, 400) for name, task in SHORT_TASKS.items()},
}
TIC_TAC_TOE_STEPS, CONNECT_FOUR_STEPS = 25_000, 90_000


def costs(run: Trained) -> dict[str, float]:
    return {"cpu_seconds": run.cpu_seconds, "simulated_steps": float(run.agent.simulated_steps)}


def single_player(name: str, algorithm: str, seed: int) -> dict[str, float]:
    """A short task's scores are shares of its scripted return."""
    env, steps, episodes = SINGLE[name]
    random.seed(seed)
    np.random.seed(seed)
    run = train(env, algorithm=algorithm, steps=steps, seed=seed)
    unit = scripted_return(env) if name in SHORT_TASKS else 1
    score = partial(run.agent.evaluate, envs=min(episodes, 50), progress=False)
    searching, alone = score(episodes=episodes), score(episodes=max(episodes, 100), simulations=0)
    return {"score": searching.mean_return / unit, "network_alone": alone.mean_return / unit} | costs(run)


def lost_lines(agent: gs.Agent, player: str, simulations: int | None) -> int:
    """How many of all the sequences of replies beat the agent."""

    def lost_from(env: Any) -> int:
        obs, _, terminated, _, info = env.last()
        if terminated:
            return int(env.rewards[player] < 0)
        moves = np.flatnonzero(obs["action_mask"])
        if env.agent_selection == player:
            moves = [agent.act(obs, info, env=env, simulations=simulations)]
        lost = 0
        for move in moves:
            (twin := Copier({}).copy(env)).step(move)
            lost += lost_from(twin)
        return lost

    (env := tictactoe_v3.env()).reset()
    return lost_from(env)


def tic_tac_toe(algorithm: str, seed: int) -> dict[str, float]:
    run = train(tictactoe_v3.env, algorithm=algorithm, steps=TIC_TAC_TOE_STEPS, seed=seed)
    lost = {
        key: float(sum(lost_lines(run.agent, player, simulations) for player in ("player_1", "player_2")))
        for key, simulations in {"lost_lines": None, "lost_by_network_alone": 0}.items()
    }
    return lost | costs(run)


class RolloutMCTS:
    """OpenSpiel's C++ bot as an opponent: UCT with a solver, and one random rollout for each simulation."""

    def __init__(self, rollouts: int, seed: int) -> None:
        import pyspiel

        self._game = pyspiel.load_game("connect_four")
        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        self._bot = pyspiel.MCTSBot(self._game, evaluator, 2.0, rollouts, 1000, True, seed, False)

    def reset(self) -> None:
        self._state = self._game.new_initial_state()

    def __call__(self, obs: Any) -> int:
        unseen = obs["observation"].sum((0, 2)) - np.bincount(np.array(self._state.history(), int), minlength=7)
        for column in np.flatnonzero(unseen):
            self._state.apply_action(int(column))
        self._state.apply_action(move := self._bot.step(self._state))
        return move


def against_mcts(agent: gs.Agent, rollouts: int, games: int, seed: int) -> dict[str, float]:
    result = agent.evaluate(
        connect_four_v3.env, episodes=games, opponent=RolloutMCTS(rollouts, seed), simulations=128, progress=False
    )
    returns = np.array(result.returns)
    return {f"won_{rollouts}": float(np.mean(returns > 0)), f"drawn_{rollouts}": float(np.mean(returns == 0))}


def connect_four(algorithm: str, seed: int) -> dict[str, float]:
    run = train(connect_four_v3.env, algorithm=algorithm, steps=CONNECT_FOUR_STEPS, seed=seed)
    run.agent.save(RESULTS / f"connect-four-{algorithm}-{seed}")
    return against_mcts(run.agent, 100, 100, seed) | against_mcts(run.agent, 1000, 40, seed) | costs(run)


class Endless(gymnasium.Env):
    """As wide as Connect Four, but a step only looks up a row, and none ends the episode."""

    ROWS = np.random.default_rng(0).random((search_peers.STATES, search_peers.INPUTS), np.float32)
    action_space = gymnasium.spaces.Discrete(search_peers.ACTIONS)
    observation_space = gymnasium.spaces.Box(0, 1, (search_peers.INPUTS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = int(self.np_random.integers(len(self.ROWS)))
        return self.ROWS[self.row], {}

    def step(self, action):
        self.row = (7 * self.row + int(action) + 1) % len(self.ROWS)
        return self.ROWS[self.row], self.row % 3 - 1.0, False, False, {}


def searcher(agent: gs.Agent, trees: int) -> Any:
    envs = [Endless() for _ in range(trees)]
    positions = [Position(env, *env.reset(seed=seed)) for seed, env in enumerate(envs)]
    return partial(agent._policies.planner(0, True).plan, agent._policies.codec("agent"), positions)


def seconds(function: Any, *arguments: Any, repeats: int = 1) -> float:
    began = time.process_time()
    for _ in range(repeats):
        function(*arguments)
    return (time.process_time() - began) / repeats


def peak_bytes(function: Any, *arguments: Any) -> int:
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def speed(peers: str) -> None:
    network = {"hidden_units": search_peers.WIDTH, "score_choices": False}
    agent = gs.train(Endless, algorithm="alphazero", steps=400, settings={"network_settings": network}, progress=False)
    (env := Endless()).reset(seed=0)
    step, few = seconds(copy.copy(env).step, 0, repeats=20_000), search_peers.SIMULATIONS
    for trees in (search_peers.TREES, 1):
        search = searcher(agent, trees)
        search(few), search(10 * few)  # to compile
        rounds = [[seconds(search, n, repeats=1 + 8 // trees) for n in (few, 10 * few)] for _ in range(5)]
        short, long = np.transpose(rounds)
        own = median_and_range((short / (trees * few) - step) * 1e6, ".1f", " µs")
        memory = peak_bytes(search, 10 * few) / peak_bytes(search, few)
        print(f"{trees} trees: {own} a simulation. Ten times as many: time {ratio(long, short)}, memory {memory:.1f}×")
    subprocess.run([peers, search_peers.__file__], check=True)


def main() -> None:
    parts = {name: partial(single_player, name) for name in SINGLE}
    parts |= {"tic-tac-toe": tic_tac_toe, "connect-four": connect_four}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts, "speed"], help=", ".join([*parts, "speed"]))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--algorithm", default="alphazero")
    parser.add_argument("--peers", default=sys.executable)
    args = parser.parse_args()
    for part in args.parts:
        if part == "speed":
            speed(args.peers)
            continue
        runs = []
        for seed in map(int, args.seeds.split(",")):
            runs.append(parts[part](args.algorithm, seed))
            save_results("search", {f"{args.algorithm} {part} {seed}": runs[-1]})
        print(f"{part}: {summarise(runs)}", flush=True)


if __name__ == "__main__":
    main()
