"""A search must neither see the future nor disturb the real environment, and refuses one that it cannot copy."""

import copy
import pickle
import random
import threading
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils import EzPickle
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics, TimeLimit, TransformReward
from pettingzoo.classic import rps_v2, tictactoe_v3

import gearstick as gs
from gearstick.core import EnvError
from gearstick.envs.copying import Copier
from gearstick.tasks.heist import Heist
from tests.search.simulations import Coin, Lock, Nim, train

MODULE_GENERATOR = np.random.default_rng()


class ModuleCoin(Coin):
    def __init__(self):
        super().__init__(ModuleCoin.flip)

    def flip(self):
        return MODULE_GENERATOR.integers(2)


class SavedCoin(Coin):
    """Its state holds the future, as a user's well may."""

    def get_state(self):
        return pickle.dumps(self.np_random)

    def set_state(self, state):
        self.np_random = pickle.loads(state)


def own(env):
    return env.kit["own"][0]


COINS = {
    "np_random": Coin,
    "random": partial(Coin, lambda env: random.random() < 0.5),
    "numpy.random": partial(Coin, lambda env: np.random.randn() < 0),
    "torch": partial(Coin, lambda env: int(torch.randint(2, ()))),
    "Generator": lambda: Coin(lambda env: own(env).integers(2), np.random.default_rng(1)),
    "RandomState": lambda: Coin(lambda env: own(env).randint(2), np.random.RandomState(1)),
    "Random": lambda: Coin(lambda env: own(env).randrange(2), random.Random(1)),
    "closure": lambda: Coin(partial(lambda draw, env: draw(2), np.random.default_rng(1).integers)),
    "space": partial(Coin, lambda env: env.action_space.sample()),
    "module": ModuleCoin,
    "get_state": SavedCoin,
}


@cache
def caller():
    return train(Coin)


@cache
def locksmith():
    return train(Lock)


@pytest.mark.parametrize("kind", COINS)
def test_calling_a_coin_stays_at_half_and_the_tosses_are_those_of_a_game_with_no_search(kind):
    def play(call):
        for seed in (random.seed, np.random.seed, torch.manual_seed, Coin.action_space.seed):
            seed(1)
        MODULE_GENERATOR.bit_generator.state = np.random.PCG64(1).state
        env = COINS[kind]()
        obs, _ = env.reset(seed=1)
        calls_and_rewards = [(said := call(obs, env), env.step(said)[1]) for _ in range(60)]
        return [said == reward for said, reward in calls_and_rewards], [reward for _, reward in calls_and_rewards]

    agent = copy.copy(caller())
    agent.reset(seed=1)
    # With one look at each side, any glimpse of the future would decide the call.
    tosses, rewards = play(lambda obs, env: agent.act(obs, env=env, simulations=2))
    assert tosses == play(lambda obs, env: 0)[0]
    assert 0.25 < np.mean(rewards) < 0.75


@pytest.mark.parametrize("draw", [lambda env: env.np_random.random(), lambda env: random.random()])
def test_chance_is_averaged_over_and_not_taken_from_one_outcome(draw):
    env, agent = Coin(lambda env: draw(env) < 0.75), copy.copy(caller())
    obs, _ = env.reset(seed=0)
    agent.reset(seed=0)
    assert all(agent.act(obs, env=env, simulations=100) == 1 for _ in range(8))


class Rebuilt(Lock, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)


class Saved(Lock):
    """It cannot be copied, and hands over its list as it is."""

    def __init__(self):
        self.connection, self.calls = threading.Lock(), 0

    def step(self, action):
        self.calls += 1
        return super().step(action)

    def get_state(self):
        return self.moves

    def set_state(self, state):
        self.moves = state


@pytest.mark.parametrize("kind", [Lock, Rebuilt, Saved])
def test_a_search_finds_a_late_reward_and_leaves_the_environment_as_it_was(kind):
    env = RecordEpisodeStatistics(TimeLimit(kind(), 3))
    obs, _ = env.reset(seed=0)
    for move in Lock.CODE:
        before = [repr(vars(layer)) for layer in (env, env.env, env.unwrapped)]
        assert locksmith().act(obs, env=env, simulations=64) == move
        assert [repr(vars(layer)) for layer in (env, env.env, env.unwrapped)] == before
        obs, *_ = env.step(move)
    assert list(env.length_queue) == [3]


def test_a_search_goes_through_the_wrappers():
    env = TransformReward(Lock(), lambda reward: min(reward, 0.1) if reward < 1 else 0)
    obs, _ = env.reset(seed=0)
    assert locksmith().act(obs, env=env, simulations=64) == 0


def test_a_copy_keeps_views_closures_and_methods_with_itself():
    env = Lock()
    env.board = np.zeros((2, 3))
    env.column, env.log = env.board[:, 1], []
    env.total, env.note, env.start = lambda: env.board.sum(), env.log.append, env.reset
    twin = Copier({}).copy(env)
    twin.column[:] = 2
    twin.note(1)
    twin.start()
    assert (twin.total(), twin.log, twin.moves) == (4, [1], [])
    assert (env.total(), env.log, hasattr(env, "moves")) == (0, [], False)


def test_gymnasiums_and_pettingzoos_own_environments_can_be_searched():
    assert train(lambda: FrameStackObservation(gymnasium.make("Pendulum-v1"), 2)).simulated_steps
    agent, game = train(tictactoe_v3.env), tictactoe_v3.env()
    game.reset()
    for move in (0, 4, 1):
        game.step(move)
    obs, *_, info = game.last()
    assert agent.act(obs, info, env=game, simulations=200) == 2  # the block
    assert game.unwrapped.board.squares == [1, 1, 0, 0, 2, 0, 0, 0, 0]


class Locked(Lock):
    def __init__(self):
        self.parts = {"guard": threading.Lock()}


class InClass(Lock):
    played = 0

    def step(self, action):
        InClass.played += 1
        obs, _, *rest = super().step(action)
        return obs, InClass.played, *rest


class HalfSaved(Saved):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.calls, *rest


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Locked, r"attribute parts.guard holds a lock.*get_state\(\).*set_state\(state\)"),
        (InClass, r"the reward differs in step 1.*outside itself.*get_state\(\)"),
        (HalfSaved, r"Make get_state\(\) return all"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "vector environment"),
        (Heist, "move at once"),
        (rps_v2.env, "move at once"),
        (partial(Nim, players=3), "has 3 agents"),
        (partial(Nim, loss=0), "add up to 0"),
    ],
)
def test_what_cannot_be_searched_is_refused_before_anything_is_written(env, message, tmp_path):
    with pytest.raises(EnvError, match=message):
        train(env, out=tmp_path / "run")
    assert not list(tmp_path.rglob("*.yaml"))


def test_an_environment_that_only_act_is_given_is_tried_too():
    env = InClass()
    obs, _ = env.reset()
    with pytest.raises(gs.GearstickError, match="copies that replay InClass"):
        locksmith().act(obs, env=env)


def test_mujoco_is_copied_in_mid_episode():
    pytest.importorskip("mujoco")
    agent, env, twin = train("Ant-v5"), gymnasium.make("Ant-v5"), gymnasium.make("Ant-v5")
    obs, _ = env.reset(seed=0)
    twin.reset(seed=0)
    for _ in range(3):
        action = agent.act(obs, env=env, simulations=8)
        obs, reward, *_ = env.step(action)
        np.testing.assert_equal((obs, reward), twin.step(action)[:2])


def test_atari_is_searched_on_a_second_emulator():
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    make = partial(gymnasium.make, "ALE/Breakout-v5", obs_type="ram")
    agent, env, twin = train(make, envs=1), make(), make()
    obs, _ = env.reset(seed=0)
    twin.reset(seed=0)
    for _ in range(8):
        action = agent.act(obs, env=env, simulations=4, deterministic=False)
        obs, *_ = env.step(action)
        np.testing.assert_equal(obs, twin.step(action)[0])


def test_box2d_is_refused():
    pytest.importorskip("Box2D")
    with pytest.raises(EnvError, match=r"must copy LunarLander.*world"):
        train("LunarLander-v3")
