import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image

import gearstick as gs
from gearstick.acting import evaluation
from gearstick.core import ConfigError, EnvError, SpaceError, StorageError

QUICK = {"progress": False, "compile": False}


class Steps(gym.Env):
    """Pays 1 a step for `length` steps, whatever is done, and succeeds if that is more than one."""

    observation_space = Box(0, 9, (1,))
    action_space = Dict(gear=Discrete(3, start=1), throttle=Box(2, 5, (2,)))
    metadata = {"render_fps": 4}  # noqa: RUF012

    def __init__(self, length=3, render_mode=None):
        self.length, self.render_mode = length, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        return np.float32([self.age]), 1.0, self.age == self.length, False, {"is_success": self.length > 1}

    def render(self):
        return np.full((4, 6, 3), 60 * self.age, np.uint8) if self.render_mode == "rgb_array" else None


class Noisy(Steps):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.random() + action["throttle"][0], *rest


@pytest.fixture(scope="module")
def trained():
    settings = {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}}}
    return gs.train(Steps, steps=300, settings=settings, **QUICK)


@pytest.fixture
def agent(trained):
    trained.reset()
    return trained


def throttles(agent, count, **options):
    return [agent.act(np.float32([1]), **options)["throttle"].tolist() for _ in range(count)]


def test_act_obeys_the_space_the_mask_and_the_bounds(agent):
    info = {"action_mask": {"gear": [0, 0, 1]}, "action_bounds": {"throttle": (4.5, 4.75)}}
    for deterministic in [True] + [False] * 20:
        action = agent.act([2], info, deterministic=deterministic)
        assert Steps.action_space.contains(action) and action["gear"] == 3
        assert (abs(action["throttle"] - 4.625) <= 0.125).all()


def test_memory_lasts_until_reset_and_sampling_does_not_repeat_itself(agent):
    greedy = throttles(agent, 2)
    agent.reset()
    assert greedy[0] != greedy[1] and throttles(agent, 2) == greedy
    samples = []
    for _ in range(2):
        agent.reset()
        samples += throttles(agent, 1, deterministic=False)
    assert samples[0] != samples[1]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2],), {}, r"obs has shape \(2,\)"),
        (([np.nan],), {}, "obs is nan"),
        (([1], [1, 0, 0]), {}, "Pass the dict"),
        (([1],), {"name": "player_1"}, "Give one of agent"),
    ],
)
def test_act_names_a_wrong_argument(agent, arguments, options, message):
    with pytest.raises(gs.GearstickError, match=message):
        agent.act(*arguments, **options)


def test_evaluate_does_not_favour_short_episodes(agent):
    env = gym.vector.SyncVectorEnv([lambda: Steps(1), lambda: Steps(9)])
    assert agent.evaluate(env, episodes=4) == gs.Evaluation(5, 4, 0.5, 4)


def test_evaluate_follows_its_seed_and_changes_nothing(agent):
    expected = throttles(agent, 2)
    agent.reset()
    first = throttles(agent, 1)
    one, again, two = (agent.evaluate(Noisy, episodes=3, seed=seed, deterministic=False) for seed in (1, 1, 2))
    assert one == again != two
    assert first + throttles(agent, 1) == expected


def test_evaluate_refuses_other_spaces_and_endless_episodes(agent, monkeypatch):
    with pytest.raises(SpaceError, match="does not fit the trained agent"):
        agent.evaluate("CartPole-v1")
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 5)
    with pytest.raises(EnvError, match="has not ended after 5 steps"):
        agent.evaluate(Steps(99))


def test_a_loaded_agent_acts_alike_and_finds_its_environment(agent, tmp_path):
    agent.save(tmp_path / "saved")
    loaded = gs.load(tmp_path / "saved")
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} == {".json", ".safetensors"}
    assert throttles(loaded, 3) == throttles(agent, 3) and loaded.trained_steps == agent.trained_steps
    assert loaded.evaluate(episodes=2) == gs.Evaluation(3, 0, 1, 2)


def test_loaded_agents_sample_differently_unless_they_are_given_one_seed(agent, tmp_path):
    agent.save(tmp_path)
    first, second = gs.load(tmp_path), gs.load(tmp_path)
    assert throttles(first, 3, deterministic=False) != throttles(second, 3, deterministic=False)
    for each in (first, second):
        each.reset(seed=5)
    assert throttles(first, 3, deterministic=False) == throttles(second, 3, deterministic=False)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_goes_on_from_the_same_memory_and_then_has_its_own(agent, duplicate):
    first = throttles(agent, 1)
    twin = duplicate(agent)
    assert throttles(twin, 2) == throttles(agent, 2) != first + first
    assert twin.evaluate(episodes=1).mean_return == 3


def test_an_agent_whose_environment_has_no_name_asks_for_it_once_loaded(tmp_path):
    agent = gs.train(lambda: Steps(2), steps=10, **QUICK)
    assert agent.evaluate(episodes=1).mean_return == 2
    agent.save(tmp_path)
    with pytest.raises(ConfigError, match=r"agent\.evaluate\(env\)"):
        gs.load(tmp_path).evaluate()


def test_save_spares_a_run_and_load_names_a_wrong_folder(agent, tmp_path):
    with pytest.raises(StorageError, match="holds no checkpoint"):
        gs.load(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(StorageError, match="is a run folder"):
        agent.save(tmp_path)


@pytest.mark.parametrize("source", [Steps, lambda: Steps(), lambda **options: Steps(**options)])
def test_a_video_has_every_frame_at_the_environments_pace(agent, tmp_path, source):
    agent.record_video(tmp_path / "play.gif", source, episodes=2)
    with Image.open(tmp_path / "play.gif") as gif:
        shades = [gif.seek(i) or gif.convert("L").getpixel((0, 0)) for i in range(gif.n_frames)]
        assert (shades, gif.size, gif.info["duration"]) == ([0, 60, 120, 180] * 2, (6, 4), 250)


def test_a_video_that_cannot_be_made_says_why(agent, tmp_path):
    with pytest.raises(EnvError, match='render_mode="rgb_array"'):
        agent.record_video(tmp_path / "play.gif", Steps())
    with pytest.raises(ConfigError, match=r"End it in \.gif"):
        agent.record_video(tmp_path / "play.mp4")
    assert not list(tmp_path.iterdir())


def test_the_callback_follows_each_update_and_only_false_stops_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reports = []

    def callback(report):
        reports.append(report)
        return [None, True, np.False_][len(reports) - 1]

    settings = {"hyperparameters": {"buffer_size": 60}}
    agent = gs.train(Steps, steps=1000, envs=2, settings=settings, callback=callback, **QUICK)
    assert [report.steps for report in reports] == [60, 120, 180] and agent.trained_steps == 180
    assert reports[0].metrics["return"] == 3 and "policy_loss" in reports[0].metrics
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps is 0"),
        ({"steps": 1.5}, "steps is 1.5"),
        ({"envs": 0}, "envs is 0"),
        ({"workers": -1}, "workers is -1"),
        ({"seed": "lucky"}, "seed is 'lucky'"),
        ({"algorithm": "a2c"}, "a2c.*ppo"),
        ({"resume": True}, "Give that folder"),
        ({"settings": 3}, "settings must be a dict"),
    ],
)
def test_train_names_a_wrong_argument(options, message):
    with pytest.raises(ConfigError, match=message):
        gs.train(Steps, **{"steps": 10} | options)
