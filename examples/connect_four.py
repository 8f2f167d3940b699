"""Play Connect Four in the terminal against an agent that searches. Run with `python examples/connect_four.py [STEPS]`.

Needs `pip install pettingzoo pygame-ce`. The first run trains for about ten minutes, and later ones play at once.
"""

import sys
from pathlib import Path

from pettingzoo.classic import connect_four_v3

import gearstick as gs

SAVED = Path("connect-four")


def show(mine, theirs):
    for row in mine + 2 * theirs:
        print(" ".join(".XO"[cell] for cell in row))
    print("1 2 3 4 5 6 7")


def ask(mask):
    columns = [str(column + 1) for column, is_open in enumerate(mask) if is_open]
    while (answer := input("Your column: ").strip()) not in columns:
        print(f"Choose from {', '.join(columns)}.")
    return int(answer) - 1


def play(agent):
    """You are X, and move first."""
    env = connect_four_v3.env()
    env.reset()
    for name in env.agent_iter():
        obs, _, terminated, truncated, info = env.last()
        if name == "player_0" or terminated:
            show(*env.observe("player_0")["observation"].transpose(2, 0, 1))
        if terminated or truncated:
            print({1: "You win.", 0: "A draw.", -1: "You lose."}[env.rewards["player_0"]])
            return
        env.step(ask(obs["action_mask"]) if name == "player_0" else agent.act(obs, info, env=env, simulations=512))


if __name__ == "__main__":
    if len(sys.argv) > 1 or not SAVED.exists():
        steps = int(sys.argv[1]) if len(sys.argv) > 1 else 90_000
        gs.train(connect_four_v3.env, algorithm="alphazero", steps=steps).save(SAVED)
    agent = gs.load(SAVED)
    if sys.stdin.isatty():
        play(agent)
    else:
        score = agent.evaluate(connect_four_v3.env, episodes=2, opponent="random", simulations=16).mean_return
        print(f"With nobody to play, it scored {score:+g} against random moves.")
