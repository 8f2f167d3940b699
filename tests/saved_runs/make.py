"""Adds the fixtures of the current checkpoint format: python -m tests.saved_runs.make. It never replaces any."""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.settings import TRAINERS
from gearstick.storage.checkpoints import FORMAT_VERSION
from gearstick.tasks.heist import Heist
from tests.learn.project import Project

HEIST = "gearstick/Heist-v0"
ENVS = dict.fromkeys(ALGORITHMS, "gearstick/Platform-v0") | {"td3": "Pendulum-v1", "ddpg": "Pendulum-v1"}
ENVS |= {"poca": HEIST, "maddpg": HEIST, "dqn": "CartPole-v1"}
STEPS = 192


def first_actions(agent, name):
    """The flattened greedy actions in the first states of a few episodes."""
    actions = []
    for seed in range(5):
        agent.reset()
        if name == HEIST:
            env = Heist()
            observations, infos = env.reset(seed=seed)
            thief = env.agents[0]
            space, action = env.action_space(thief), agent.act(observations[thief], infos[thief], name=thief)
        else:
            env = gymnasium.make(name)
            space, action = env.action_space, agent.act(*env.reset(seed=seed))
        actions.append(np.asarray(gymnasium.spaces.flatten(space, action), float).tolist())
    return actions


def settings_of(algorithm):
    replays = "tau" in TRAINERS[algorithm].model_fields
    sizes = {"batch_size": 16, "buffer_size": 64} | ({"save_replay_buffer": True} if replays else {})
    settings = {"hyperparameters": sizes, "network_settings": {"hidden_units": 8}, "keep_checkpoints": 1}
    if algorithm == "ppo":
        settings["network_settings"]["memory"] = {"sequence_length": 4, "memory_size": 4}
        settings["reward_signals"] = {"rnd": {"network_settings": {"hidden_units": 4}}}
    return settings


def make(fixtures, scratch):
    for algorithm, name in ENVS.items():
        if (folder := fixtures / algorithm).exists():
            continue
        agent = gs.train(
            name, algorithm=algorithm, steps=STEPS, settings=settings_of(algorithm), out=scratch / algorithm
        )
        unread = shutil.ignore_patterns("events.*", "*.png", "*.onnx", "*.csv", "*.yaml", "best", ".lock")
        shutil.copytree(scratch / algorithm, folder, ignore=unread)
        (folder / "actions.json").write_text(json.dumps(first_actions(agent, name)))
    if not (demo := fixtures / "platform.demo").exists():
        gs.record(None, gs.load(fixtures / "sac"), demo, episodes=3)
    if not (fixtures / "learn").exists():
        project = Project(scratch)
        project.configure(self_play={"save_steps": 200}, network_settings={"hidden_units": 4})
        project.learn(game="--scene duel")
        shutil.copytree(project.run / "Duel" / "checkpoints", fixtures / "learn" / "Duel" / "checkpoints")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(__file__).with_name(f"format-{FORMAT_VERSION}"), Path(temporary))
