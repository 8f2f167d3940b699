"""Adds the fixtures of the current formats: python -m tests.saved_runs.make. It never replaces any."""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.bandits import saving
from gearstick.settings import TRAINERS
from gearstick.storage.checkpoints import FORMAT_VERSION
from gearstick.tasks.heist import Heist
from tests.learn.project import Project
from tests.saved_runs.raid import adviser

HEIST = "gearstick/Heist-v0"
ENVS = dict.fromkeys(ALGORITHMS, "gearstick/Platform-v0") | {"td3": "Pendulum-v1", "ddpg": "Pendulum-v1"}
ENVS |= {"poca": HEIST, "maddpg": HEIST, "dqn": "CartPole-v1"}
STEPS = 192
RAID = "saved/Raid-v0"
STUDY = {"steps": 64, "confirm": 0, "settings": {"network_settings": {"hidden_units": 4}}, "progress": False}
CUSTOMERS = [{"age": age, "segment": segment} for age in (20, 45, 70) for segment in ("family", "student")]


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


def make_run(folder, scratch, name, answers="actions.json", **options):
    if not folder.exists():
        agent = gs.train(name, steps=STEPS, out=scratch / folder.name, **options)
        unread = shutil.ignore_patterns("events.*", "*.png", "*.onnx", "*.csv", "*.yaml", "best", ".lock")
        shutil.copytree(scratch / folder.name, folder, ignore=unread)
        (folder / answers).write_text(json.dumps(first_actions(agent, name)))


def make(fixtures, scratch):
    for algorithm, name in ENVS.items():
        make_run(fixtures / algorithm, scratch, name, algorithm=algorithm, settings=settings_of(algorithm))
    advised = settings_of("ppo") | {"network_settings": {"hidden_units": 4}, "reward_signals": {}}
    make_run(
        fixtures / "advised", scratch, RAID, "raid.json", adviser=adviser, settings=advised | {"advice": {"budget": 9}}
    )
    if not (study := fixtures.with_name("study-1")).exists():
        gs.tune(ENVS["ppo"], out=scratch / "study", trials=2, **STUDY)
        shutil.copytree(scratch / "study", study, ignore=shutil.ignore_patterns(".lock"))
    if not (demo := fixtures / "platform.demo").exists():
        gs.record(None, gs.load(fixtures / "sac"), demo, episodes=3)
    if not (fixtures / "learn").exists():
        project = Project(scratch)
        project.configure(self_play={"save_steps": 200}, network_settings={"hidden_units": 4})
        project.learn(game="--scene duel")
        shutil.copytree(project.run / "Duel" / "checkpoints", fixtures / "learn" / "Duel" / "checkpoints")


def contexts_of(bandit):
    return CUSTOMERS if bandit.columns else [[each["age"]] for each in CUSTOMERS]


def make_bandits(fixtures):
    """One of each method, with a choice that waits for its reward, and one that was fitted to a log."""
    rng, settings = np.random.default_rng(0), {"hidden_units": 4}
    age, price = rng.uniform(18, 80, (2, 200))
    log = {
        "age": age,
        "segment": rng.choice(["family", "student"], 200),
        "price": price,
        "earned": price * (price < age),
    }
    bandits = {"fitted": gs.fit(log, "price", "earned", settings=settings)}
    for method in ("igw", "cats"):
        ages, prices = gymnasium.spaces.Box(18, 80, (1,)), gymnasium.spaces.Box(18, 80, ())
        bandits[method] = bandit = gs.Bandit(ages, prices, method=method, settings=settings)
        choices = bandit.choose_batch(age[:, None])
        bandit.learn(choices, choices.action * (choices.action < age))
    for name, bandit in bandits.items():
        waiting = bandit.choose(contexts_of(bandit)[0])
        bandit.save(fixtures / name)
        best = [float(bandit.best(context)) for context in contexts_of(bandit)]
        density = float(bandit.density(contexts_of(bandit)[0], waiting.action))
        answers = {"best": best, "id": int(waiting.id), "action": float(waiting.action), "density": density}
        (fixtures / name / "answers.json").write_text(json.dumps(answers | {"rewards": bandit.rewards}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(__file__).with_name(f"format-{FORMAT_VERSION}"), Path(temporary))
    if not (folder := Path(__file__).with_name(f"bandits-{saving.FORMAT_VERSION}")).exists():
        make_bandits(folder)
