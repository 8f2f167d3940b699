"""An environment is taken as it is declared, and what we would miss or misread is said."""

import json
import sys
from contextlib import closing
from functools import partial
from types import ModuleType, SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo import AECEnv
from pettingzoo.utils import OrderEnforcingWrapper

from gearstick.cli import main
from gearstick.core import EnvError
from gearstick.envs import Codec, EnvConfig
from gearstick.envs.names import resolve
from gearstick.envs.vector import Vector
from tests.envs.random_spaces import play


def hybrid(choices=4, most=4):
    return Dict(pick=Discrete(choices), amount=Box(0, most, (1,)))


class Plain(gym.Env):
    observation_space, action_space = Box(0, 1, (2,)), hybrid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        obs, info = self.observe()
        return obs, 0, True, False, info

    def observe(self):
        return self.np_random.random(2), {}


class Party:
    """A Gymnasium environment as a parallel game of one agent."""

    possible_agents = agents = ("a",)

    def __init__(self, kind=Plain):
        self.inner = kind()

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        return [{"a": part} for part in self.inner.reset(seed=seed)]

    def step(self, actions):
        return [{"a": part} for part in self.inner.step(actions["a"])]


def variant(base=Plain, **members):
    return type("Variant", (base,), members)


def opened(source, **fields):
    return closing(EnvConfig(source, None, 2, 0, **fields).open())


def played(source, ticks=6):
    with opened(source) as env:
        play(env, ticks)
    return env


@pytest.fixture
def register(monkeypatch):
    def add(entry_point, **fields):
        monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", entry_point, **fields))
        return "Mine-v0"

    return add


HOSTS = [lambda kind: kind, lambda kind: SyncVectorEnv([kind] * 2), lambda kind: partial(Party, kind)]


def test_an_id_is_what_make_gives_and_its_other_vector_form_is_only_for_an_agent_trained_there(register):
    other = variant(observation_space=Box(0, 1, (3,)), observe=lambda self: (np.zeros(3), {}))
    name = register(Plain, vector_entry_point=lambda num_envs: SyncVectorEnv([other] * num_envs))
    assert played(name).codecs["agent"].observation_space == Plain.observation_space
    for kind in (Plain, other):
        with opened(name, trained={"agent": Codec.of(kind.observation_space, kind.action_space)}) as env:
            assert env.codecs["agent"].observation_space == kind.observation_space


def test_a_subclass_that_inherits_a_vector_form_is_not_replaced_by_it(register):
    name = register(Plain, vector_entry_point=gym.spec("CartPole-v1").vector_entry_point)
    assert played(name).codecs["agent"].action_space == Plain.action_space


@pytest.mark.parametrize("name", ["gearstick/Platform-v0", "CartPole-v1"])
def test_the_vector_forms_that_are_tested_to_be_equal_are_used(name):
    assert isinstance(played(name), Vector)


@pytest.mark.parametrize("sutton_barto_reward", [False, True])
def test_gymnasiums_two_cart_poles_are_one_environment(sutton_barto_reward):
    options = {"max_episode_steps": 20, "sutton_barto_reward": sutton_barto_reward}
    single, batched, endings = gym.make("CartPole-v1", **options), CartPoleVectorEnv(1, **options), set()
    assert single.observation_space == batched.single_observation_space
    for seed in range(20):
        assert single.reset(seed=seed)[0].tolist() == batched.reset(seed=seed)[0][0].tolist()
        for action in np.random.default_rng(seed).integers(2, size=20):
            obs, *outcome, _ = single.step(action)
            batch, *outcomes, _ = batched.step(action[None])
            assert obs == pytest.approx(batch[0], abs=1e-6) and outcome == [each[0] for each in outcomes]
            if any(outcome[1:]):
                endings.add(tuple(outcome[1:]))
                break
    assert endings >= {(True, False), (False, True)}


def test_the_autoreset_mode_of_the_instance_outranks_metadata_that_others_share():
    env = SyncVectorEnv([Plain], autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # as a later instance leaves it in Gymnasium 1.1 to 1.3
    with opened(gym.wrappers.vector.ClipReward(env, 0, 1)) as adapter:
        assert all(report.deciding for report in play(adapter, 4))


def narrowing(change):
    """Its action space is changed at its third observation."""

    class Narrowing(Plain):
        def __init__(self):
            self.action_space, self.seen = hybrid(), 0

        def observe(self):
            self.seen += 1
            if self.seen == 3:
                change(self)
            return super().observe()

    return Narrowing


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda env: setattr(env, "action_space", hybrid(choices=2)), 'info["action_mask"] = [1, 1, 0, 0]'),
        (lambda env: setattr(env.action_space["pick"], "n", np.int64(3)), 'info["action_mask"] = [1, 1, 1, 0]'),
        (lambda env: env.action_space["amount"].high.fill(2), 'info["action_bounds"], with (0, 2) for action.amount'),
        (lambda env: setattr(env, "action_space", Discrete(9)), "Declare the widest space"),
    ],
)
def test_an_action_space_that_changes_gets_one_warning_with_the_fix(host, change, advice, caplog):
    codec = played(host(narrowing(change))).codecs["agent"]
    (message,) = caplog.messages
    assert "action_space has changed" in message and advice in message
    assert codec.action_space == hybrid()


def test_a_change_of_the_action_space_that_a_mask_repeats_is_not_warned_of(caplog):
    def change(env):
        env.action_space, env.observe = hybrid(choices=2), lambda: (np.zeros(2), {"action_mask": [1, 1, 0, 0]})

    kind = narrowing(change)
    played(variant(kind, reset=lambda self, **_: (self.observe(), self.observe())[1]))
    assert not caplog.messages


def observing(key, size=4):
    space = Dict({"at": Plain.observation_space, key: MultiBinary(size)})
    return variant(observation_space=space, observe=lambda self: ({"at": np.zeros(2), key: np.ones(size, np.int8)}, {}))


def telling(**info):
    return variant(observe=lambda self: (np.zeros(2), info))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(
    ("kind", "place", "fix"),
    [
        (observing("mask"), "obs.mask", "action_mask"),
        (observing("avail_actions"), "obs.avail_actions", "action_mask"),
        (observing("legal"), "obs.legal", "action_mask"),
        (telling(action_masks=np.ones(4)), 'info["action_masks"]', "action_mask"),
        (telling(legal_moves=[0, 2]), 'info["legal_moves"]', "action_mask"),
        (telling(action_limits=(0, 2)), 'info["action_limits"]', "action_bounds"),
    ],
)
def test_a_limit_under_another_name_gets_one_warning(host, kind, place, fix, caplog):
    played(host(kind))
    (message,) = caplog.messages
    assert message.startswith(place) and f'info["{fix}"]' in message


def test_a_mask_method_under_another_name_is_warned_of(caplog):
    played(lambda: gym.wrappers.TimeLimit(variant(valid_action_mask=lambda self: np.ones(4))(), 5))
    assert "Variant.valid_action_mask looks like" in caplog.text


@pytest.mark.parametrize(
    "kind",
    [
        Plain,
        observing("mask", 7),
        observing("switches"),
        telling(invalid_action=True),
        telling(mask=np.ones(4), action_mask=np.ones(4)),
    ],
)
def test_what_is_no_overlooked_mask_is_not_warned_of(kind, caplog):
    played(kind)
    assert not caplog.messages


def ending(agents, terminations, truncations):
    def step(self, actions):
        self.agents = agents
        return {"a": np.zeros(2)}, {"a": 0}, terminations, truncations, {}

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return {"a": np.zeros(2)}, {}

    return variant(Party, step=step, reset=reset)


class Endless(Party, AECEnv):
    def reset(self, seed=None, options=None):
        self.agent_selection, self.infos, self._cumulative_rewards = "a", {"a": {}}, {"a": 0}
        self.terminations, self.truncations = {"a": False}, {"a": False}

    def observe(self, agent):
        return np.zeros(2)

    def step(self, action):
        self.terminations["__all__"] = True


@pytest.mark.parametrize(
    "game", [ending(["a"], {"__all__": True}, {}), ending(["a"], {"a": False}, {"__all__": np.True_}), Endless]
)
def test_a_game_that_ends_only_by_all_is_refused(game):
    with pytest.raises(EnvError, match=r'step 1: .*"__all__".*each agent'):
        played(game)


def test_agents_that_leave_as_all_are_truncated_are_bootstrapped():
    with opened(ending([], {"__all__": False}, {"__all__": True})) as env:
        assert not play(env, 2)[1].ended.terminated.any()


NO_OPTIONS = variant(reset=lambda self, seed=None: self.observe())
OLD_WRAPPER = type("Old", (gym.Wrapper,), {"reset": lambda self: self.env.reset()})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: OLD_WRAPPER(Plain()), "Old.reset takes no seed"),
        (lambda: gym.wrappers.TimeLimit(OLD_WRAPPER(Plain()), 5), "Old.reset takes no seed"),
        (lambda: gym.wrappers.TimeLimit(NO_OPTIONS(), 5), "Variant.reset takes no options"),
        (lambda: SyncVectorEnv([NO_OPTIONS]), "Variant.reset takes no options"),
        (variant(reset=lambda self, seed, options: None), "Variant.reset has no default for seed"),
        (lambda: OrderEnforcingWrapper(variant(Endless, reset=lambda self, seed=None: None)()), "takes no options"),
    ],
)
def test_a_reset_that_cannot_be_called_is_shown_its_form(source, message):
    with pytest.raises(EnvError, match=rf"{message}.*reset\(self, (\*, )?seed=None, options=None\)"):
        played(source)


def test_a_reset_needs_options_only_where_they_are_passed(register):
    assert played(NO_OPTIONS).num_envs == 2
    with pytest.raises(EnvError, match="takes no options"):
        played(register(NO_OPTIONS))


class Sized(Plain):
    def __init__(self, width, height):
        pass


def test_a_missing_or_unknown_argument_is_named(register):
    for source, message in [
        (Sized, "Sized needs the arguments width, height"),
        (partial(Sized, 3), "Sized needs the arguments height"),
        (lambda config: Sized(**config), "needs the arguments config"),
    ]:
        with pytest.raises(EnvError, match=message):
            played(source)
    with pytest.raises(EnvError, match=r"Mine-v0 needs the arguments height.*kwargs"):
        played(register(Sized, kwargs={"width": 3}))
    with pytest.raises(EnvError, match="Mine-v0 is registered with the arguments depth, which Sized does not take"):
        played(register(Sized, kwargs={"width": 3, "height": 3, "depth": 3}))
    with pytest.raises(EnvError, match=r"Mine-v0 is a Party, but.*gymnasium\.Env"):
        played(register(Party))


class TextOnly(Plain):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        assert render_mode in (None, "ansi")


@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize("kind", [variant(render=lambda self, mode: None), TextOnly, Plain])
def test_an_environment_that_cannot_be_filmed_is_told_of_render_mode(kind, registered, register):
    source = register(kind) if registered else kind
    with pytest.raises(EnvError, match='render_mode="rgb_array"'), opened(source, render=True) as env:
        env.render()


def test_a_game_with_no_render_is_told_of_render_mode():
    with pytest.raises(EnvError, match='render_mode="rgb_array"'), opened(Party, render=True) as env:
        env.render()


@pytest.mark.parametrize("name", ["Moving-v0", "CartPole-v1"])
@pytest.mark.parametrize("as_table", [dict, lambda specs: SimpleNamespace(env_specs=specs)])
def test_a_package_for_the_old_gym_is_given_its_own_id(monkeypatch, name, as_table):
    old, entry = ModuleType("gym.envs.registration"), "gym_hybrid.environments:MovingEnv"
    old.registry = as_table({name: SimpleNamespace(entry_point=entry, _kwargs={"size": 2}, max_episode_steps=9)})
    monkeypatch.setitem(sys.modules, old.__name__, old)
    monkeypatch.setitem(sys.modules, "gym_hybrid", ModuleType("gym_hybrid"))
    assert resolve(f"gym_hybrid:{name}") == EnvSpec(name, entry, max_episode_steps=9, kwargs={"size": 2})
    assert resolve("gymnasium:CartPole-v1") is gym.spec("CartPole-v1")


def test_an_old_gym_environment_without_shimmy_is_told_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "gearstick.envs.shims", raising=False)
    monkeypatch.setitem(sys.modules, "gym", ModuleType("gym"))
    monkeypatch.setitem(sys.modules, "shimmy.openai_gym_compatibility", None)
    old = type("Old", (type("Env", (), {"__module__": "gym.core"}),), {})
    for source in (old, old(), EnvSpec("Old-v0", old), EnvSpec("Old-v0", lambda: old())):
        with pytest.raises(EnvError, match=r"Old is an old gym\.Env.*pip install gym shimmy"):
            played(source)


def test_our_task_is_not_offered_for_another_packages_id(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_hybrid", ModuleType("gym_hybrid"))
    with pytest.raises(EnvError, match="gym_hybrid registers no 'Moving-v0'") as caught:
        played("gym_hybrid:Moving-v0")
    assert "gearstick/" not in str(caught.value)


@pytest.mark.parametrize("source", ["needs_gym:Moving-v0", "needs_gym.py"])
def test_code_that_imports_the_missing_old_gym_is_named_as_that(tmp_path, monkeypatch, source):
    (tmp_path / "needs_gym.py").write_text("import gym")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(EnvError, match=r"imports the old gym package.*pip install gym shimmy"):
        played(source)


def checked(source, capsys):
    assert main(["check", source, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("kind", "follows"),
    [
        (Plain, True),
        (variant(observe=lambda self: (np.random.random(2), {})), False),
        (variant(step=lambda self, action: (np.zeros(2), np.random.default_rng().random(), False, False, {})), False),
    ],
)
def test_check_says_whether_the_seed_is_followed(kind, follows, register, capsys):
    findings = checked(register(kind), capsys)
    assert findings["follows_seed"] is follows
    assert ("self.np_random" in str(findings.get("notes"))) is not follows


def test_check_passes_a_simulator_that_starts_only_once(register, capsys):
    licences = [Plain()]
    findings = checked(register(lambda: licences.pop()), capsys)
    assert findings["follows_seed"] is None and "second instance failed" in findings["notes"][0]


@pytest.mark.parametrize(("shape", "other"), [((8, 6), "image"), ((32, 32), "vector")])
def test_check_says_how_a_grid_was_read_and_how_to_change_that(shape, other, register, capsys):
    kind = variant(observation_space=Box(0, 1, shape), observe=lambda self: (np.zeros(shape), {}))
    (note,) = checked(register(kind), capsys)["notes"]
    assert f"observations: {{obs: {other}}}" in note


def test_check_says_that_an_autoreset_mode_was_assumed(capsys):
    assert "NEXT_STEP" in str(checked("tests.envs.test_vector:Batched", capsys)["notes"])


def test_an_image_far_beyond_its_bounds_is_warned_of(caplog):
    Codec.of(Box(0, 1, (32, 32)), hybrid()).encode(np.full((32, 32), 100.0))
    assert "observations: {obs: vector}" in caplog.text
