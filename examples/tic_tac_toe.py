"""Learn PettingZoo's tic-tac-toe by self-play. Run with `python examples/tic_tac_toe.py [STEPS]`.

Needs `pip install pettingzoo pygame-ce`.
"""

import sys
from collections import Counter

from pettingzoo.classic import tictactoe_v3

import gearstick as gs


def against_random_moves(agent, player, seed):
    """The reward of `player`: 1, 0 or -1."""
    env = tictactoe_v3.env()
    env.reset(seed=seed)
    for name in env.agent_iter():
        obs, reward, terminated, truncated, info = env.last()
        if terminated or truncated:
            return reward if name == player else -reward
        env.step(
            agent.act(obs, info, name=name) if name == player else env.action_space(name).sample(obs["action_mask"])
        )
    raise AssertionError("Every game ends.")


if __name__ == "__main__":
    agent = gs.train(
        tictactoe_v3.env, steps=int(sys.argv[1]) if len(sys.argv) > 1 else 200_000, settings={"self_play": {}}
    )
    for player in ("player_1", "player_2"):
        games = Counter(against_random_moves(agent, player, seed) for seed in range(100))
        print(f"As {player}: {games[1]} won, {games[0]} drawn, {games[-1]} lost")
