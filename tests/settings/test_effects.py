"""Every setting either changes a run, or gets a warning that it does not."""

import pickle
import threading
from functools import cache
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete, OneOf, Tuple
from pettingzoo import ParallelEnv

import gearstick as gs
from gearstick.algorithms import find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from gearstick.rewards.defaults import signal_defaults
from gearstick.settings import TRAINERS, BehaviorSettings, read_overrides, read_run_settings, resolve_behavior
from gearstick.settings.behavior import EVALUATION_KEYS
from gearstick.settings.document import Document, merge
from gearstick.settings.lookup import is_block, types_at

STEPS = 48
TIMINGS = ("seconds", "steps_per_second", "env_share")
PLAYERS = ["red_0", "red_1", "blue_0", "blue_1"]


class Game(ParallelEnv):
    """Two pairs of players, whose episodes last three steps. All that they do goes into `log`."""

    possible_agents = PLAYERS

    def __init__(self, log, algorithm, camera, stake=1):
        self.log, self.stake = log, stake
        cameras = {"camera": Box(0, 255, (22, 22, 3), np.uint8)} if camera else {}
        self.seen = Dict(position=Box(0, 2, (9,)), **cameras)
        value = Box(-1, 1, (1,))
        plain = {"td3": value, "ddpg": value, "dqn": Discrete(9)}
        self.done = plain.get(algorithm, Tuple([OneOf([value, value]), value]))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.done

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.age = list(PLAYERS), 0
        return self._observe(), {name: {} for name in PLAYERS}

    def step(self, actions):
        self.log.append((pickle.dumps(actions), threading.current_thread() is threading.main_thread()))
        self.age += 1
        self.agents = [] if self.age == 3 else self.agents
        rewards = {name: self.stake * self.rng.random() for name in PLAYERS}
        ended, cut = dict.fromkeys(PLAYERS, not self.agents), dict.fromkeys(PLAYERS, False)
        return self._observe(), rewards, ended, cut, {name: {} for name in PLAYERS}

    def _observe(self):
        def draw(box):
            return self.rng.uniform(0, box.high.clip(max=9)).astype(box.dtype)

        return {name: {key: draw(box) for key, box in self.seen.items()} for name in PLAYERS}


def held_out_game():
    return Game([], "ddpg", camera=False, stake=3)


def keys_of(kind, algorithm, heading=()):
    """The path and the type of every key beneath a block."""
    for key in kind.model_fields:
        path = (*heading, key)
        inner = TRAINERS[algorithm] if key == "hyperparameters" else types_at(kind, (key,))[0]
        if key == "agents":
            path, inner = (*path, "red_0"), get_args(inner)[1]
        yield from keys_of(inner, algorithm, path) if is_block(inner) else [(path, inner)]


def nested(path, value):
    return Document.of_path(path, value, "test").values


# A second value for the keys where the rule in `another_value` would not do.
OTHER_VALUES = {
    "advantage_floor": 1,
    "behavior": "loner",
    "buffer_init_steps": 50,
    "buffer_size": 12,
    "encoder": "tests.networks.encoders:Anything",
    "encoder_args": {"width": 3},
    "encoding_size": 6,
    "env": "Another-v0",
    "env_kwargs": {"stake": 2},
    "envs": 2,
    "eval_env": "tests.settings.test_effects:held_out_game",
    "eval_env_kwargs": {"stake": 2},
    "group": 2,
    "interval": 1,
    "max_grad_norm": 1e-4,
    "memory_size": 2,
    "num_epoch": 2,
    "num_layers": 2,
    "observations": {"obs.camera": "vector"},
    "play_against_latest_model_ratio": 1,
    "policy_warmup_steps": 100,
    "remembered_steps": 0,
    "samples_per_update": 4,
    "score_choices": False,
    "seed": 1,
    "share": 0.5,
    "target_kl": 1e-9,
    "target_noise_clip": 1e-3,
    "target_return": -1,
    "team": 1,
    "time_horizon": 1,
    "vis_encode_type": "fully_connected",
}
NEED_A_CAMERA = {"vis_encode_type", "pad_images", "stretch_images", "observations"}
NEED_A_FOLDER = {"summary_freq", "checkpoint_interval", "keep_checkpoints", "even_checkpoints", "save_replay_buffer"}
# One piece of code serves these keys for all algorithms, so to save time each is tried with one.
TRIED_WITH = {
    "ppo": {"curiosity", "self_play", "seed", "envs", "observations", "threaded", "target_return", "behavior", "team"},
    "poca": {"gail"},
    "ddpg": {"encoder", "encoder_args", "env", "env_kwargs", *EVALUATION_KEYS},
    "dqn": {"score_choices"},
    "sac": {"rnd", *NEED_A_FOLDER},
    "td3": {"behavioral_cloning"},
}


def is_tried_elsewhere(path, algorithm):
    return any(keys.intersection(path) for other, keys in TRIED_WITH.items() if other != algorithm)


def another_value(key, kind, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if kind is bool:
        return not value
    if get_origin(kind) is Literal:
        return next(choice for choice in get_args(kind) if choice != value)
    if kind is int:
        return (value or 0) // 2 or 2
    return value / 2 or 0.5


def resolve(algorithm, source):
    """As `train` does."""
    overrides, spec = read_overrides(source), BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (2,)))
    defaults = find_algorithm(algorithm).tuned_defaults(spec, STEPS)
    defaults = merge(defaults, signal_defaults(overrides, defaults, STEPS))
    return resolve_behavior(overrides, algorithm, defaults).model_dump(mode="json")


def settings_for(algorithm, path, demo):
    """A tiny run, in which the key at `path` has its chance to matter."""
    replay = "tau" in TRAINERS[algorithm].model_fields
    sizes = (
        {"buffer_size": 128, "buffer_init_steps": 8, "steps_per_update": 10}
        if replay
        else {"buffer_size": 16, "num_epoch": 1}
    )
    small = {"hidden_units": 4, "num_layers": 1}
    settings = {"max_steps": STEPS, "envs": 1, "hyperparameters": sizes | {"batch_size": 8}, "network_settings": small}
    settings["summary_freq"] = 10 * STEPS
    if "memory" in path and path[0] == "network_settings":
        settings["network_settings"] = small | {"memory": {"sequence_length": 2, "memory_size": 4}}
    if path[-1] == "encoder_args":
        settings["network_settings"] = small | {"encoder": OTHER_VALUES["encoder"]}
    if path[0] == "reward_signals" and path[1] != "extrinsic":
        signal = {} if path[-1] == "encoding_size" else {"network_settings": small}
        settings["reward_signals"] = {path[1]: signal | ({"demo_path": demo(0)} if path[1] == "gail" else {})}
    if path[0] == "behavioral_cloning":
        settings["behavioral_cloning"] = {"demo_path": demo(0), "batch_size": 4, "num_epoch": 1, "steps": 4 * STEPS}
    if path[0] == "self_play":
        turns = {"save_steps": 8, "team_change": 44, "swap_steps": 4, "window": 2}
        settings["self_play"] = turns | {"play_against_latest_model_ratio": 0, "reset_on_team_change": True}
    if path[0] == "agents" and path[-1] == "team":
        settings["self_play"] = {}
    if path[-1] in NEED_A_FOLDER:
        settings |= {"summary_freq": 24, "checkpoint_interval": 16, "keep_checkpoints": 2}
    if path[0] in EVALUATION_KEYS:
        settings |= {"eval_every": STEPS, "eval_episodes": 2}
    if path[0] in ("target_return", "self_play") or path[-1] in ("interval", "advantage_floor"):
        settings["max_steps"] = 2 * STEPS
    return settings


# No search can play this game, in which four move at once. tests/search tries the settings of those.
@pytest.mark.parametrize("algorithm", [name for name in TRAINERS if not TRAINERS[name].searches])
def test_every_setting_has_an_effect_or_a_warning_and_never_both(algorithm, tmp_path, caplog):
    def train(log, camera, settings, **options):
        def game(stake=1):
            return Game(log, algorithm, camera, stake)

        return gs.train(game, algorithm=algorithm, settings=settings, compile=False, progress=False, **options)

    @cache
    def teacher(camera):
        return train([], camera, settings_for(algorithm, ("seed",), None) | {"seed": 9})

    @cache
    def demo(camera, seed):
        path = tmp_path / f"{camera}-{seed}.demo"
        gs.record(None, teacher(camera), path, episodes=4, seed=seed)
        return str(path)

    @cache
    def outcome(text, camera, in_folder):
        """All that a run did, reported and left behind."""

        def note(report):
            log.append((report.steps, report.behavior, report.metrics | dict.fromkeys(TIMINGS)))

        log, out = [], tmp_path / str(outcome.cache_info().misses)
        train(log, camera, yaml.safe_load(text), callback=note, out=out if in_folder else None)
        if in_folder:
            log += [path.relative_to(out) for path in sorted(out.rglob("*")) if "tfevents" not in path.name]
            log.append((out / "metrics.csv").read_text().count("\n"))
        return log

    teacher(False).save(tmp_path / "teacher")
    wrong = []
    for path, kind in keys_of(BehaviorSettings, algorithm):
        key, camera = path[-1], path[-1] in NEED_A_CAMERA
        if path[0] == "advice":  # tests/advice has these, as they need an adviser.
            continue
        if key == "trainer_type" or is_tried_elsewhere(path, algorithm):
            continue
        settings = settings_for(algorithm, path, lambda seed, camera=camera: demo(camera, seed))
        if path[:3] == ("reward_signals", "extrinsic", "network_settings") and key != "hidden_units":
            continue  # The whole block gets one warning.
        if key in ("init_path", "demo_path"):
            value = str(tmp_path / "teacher") if key == "init_path" else demo(camera, 1)
        else:
            value = another_value(key, kind, Document(resolve(algorithm, settings)).at(*path))
        before = outcome(yaml.safe_dump(settings), camera, key in NEED_A_FOLDER)
        caplog.clear()
        try:
            after = outcome(yaml.safe_dump(merge(settings, nested(path, value))), camera, key in NEED_A_FOLDER)
        except ConfigError as error:  # Refusing it is as good as a warning.
            assert key in ("continuous_head", "shared_critic", "share")
            assert (path[-2] if key == "share" else key) in str(error)
            continue
        names = [".".join(path[:length]) for length in range(1, len(path) + 1)]
        warned = any(f"{name}: ignored, because" in caplog.text for name in names)
        if warned == (after != before):
            wrong.append(f"{names[-1]} {'has an effect, yet warns' if warned else 'does nothing, in silence'}")
    assert not wrong, "\n".join(wrong)


IDLE_COMBINATIONS = [
    ("ppo", "network_settings: {vis_encode_type: resnet, pad_images: true}", "pad_images"),
    ("ppo", "network_settings: {continuous_head: beta, initial_std: 0.5}", "initial_std"),
    ("ppo", "network_settings: {continuous_head: ordinal, bins: 5, action_range: 1}", "action_range"),
    ("ppo", "hyperparameters: {beta_schedule: constant, beta_fraction: 0.2}", "beta_fraction"),
    ("ppo", "even_checkpoints: true, checkpoint_interval: 7", "checkpoint_interval"),
    ("ppo", "reward_signals: {rnd: {encoding_size: 5, network_settings: {hidden_units: 6}}}", "encoding_size"),
    ("td3", "network_settings: {deterministic: true}, hyperparameters: {exploration_noise: 1}", "exploration_noise"),
    ("sac", "time_horizon: 5", "time_horizon"),
]


@pytest.mark.parametrize("heading", ["behaviors: {{A: {}}}", "default_settings: {}"])
@pytest.mark.parametrize(("algorithm", "text", "key"), IDLE_COMBINATIONS)
def test_both_commands_warn_of_a_key_that_another_leaves_idle(heading, algorithm, text, key, write, caplog):
    path = write(heading.format(f"{{trainer_type: {algorithm}, {text}}}"))
    resolve(algorithm, path)
    read_run_settings(path, {})
    assert [f"{key}: ignored, because" in message for message in caplog.messages] == [True, True]


def test_a_default_setting_that_one_behaviour_uses_is_not_idle(write, caplog):
    path = write("""
        default_settings: {network_settings: {bins: 5}}
        behaviors: {A: {network_settings: {continuous_head: ordinal}}}
    """)
    assert read_run_settings(path, {}).behavior("A").network_settings.bins == 5
    assert not caplog.messages


def test_behaviours_that_share_their_settings_share_one_warning(caplog):
    overrides = read_overrides({"time_horizon": 5})
    for steps in (10, 20):
        resolve_behavior(overrides.with_value("max_steps", steps, "steps"), "sac", {})
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("algorithm", TRAINERS)
def test_what_a_run_spells_out_gets_no_warning_until_it_is_edited(algorithm, write, caplog):
    chosen = {
        "trainer_type": algorithm,
        "even_checkpoints": True,
        "network_settings": {"vis_encode_type": "resnet", "deterministic": True},
        "reward_signals": {"extrinsic": {}, "curiosity": {"encoding_size": 5}, "gail": {"demo_path": "a.demo"}},
    }
    dump = resolve(algorithm, chosen)
    assert resolve(algorithm, write(yaml.safe_dump(dump))) == dump
    run = read_run_settings(write(yaml.safe_dump({"default_settings": chosen, "behaviors": {"A": {}}})), {})
    read_run_settings(write(yaml.safe_dump(run.model_dump(mode="json"))), {})
    assert not caplog.messages
    resolve(algorithm, merge(dump, {"network_settings": {"bins": 5}}))
    assert "bins: ignored" in caplog.text
