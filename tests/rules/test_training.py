"""Everything that acts obeys the rules. `Strict` fails at any action that does not."""

import runpy
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo import ParallelEnv

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.compiler.step import CompiledStep
from gearstick.core import ConfigError, SpaceError, StorageError
from gearstick.demos import load_recordings
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.wrappers import WithRules
from tests.rules.cases import EVERYTHING, OBSERVATIONS, Case, Strict, in_force, leaves
from tests.training.quick import skip_slow_parts

ROOT = Path(__file__).parents[2]
SMALL = {"hyperparameters": {"batch_size": 16, "buffer_size": 32}, "network_settings": {"hidden_units": 8}}
SHARES = Case(Box(0, 1, (3,)), {"action": {"sum": 1}})
DOORS = Case(MultiBinary(4), {"action": {"count": 2}})


def train(env, settings=SMALL, *, steps=40, compile=False, **options):
    return gs.train(env, steps=steps, settings=settings, compile=compile, progress=False, **{"envs": 2} | options)


@pytest.fixture
def quick(monkeypatch):
    skip_slow_parts(monkeypatch)


@pytest.fixture(scope="module")
def agent():
    """Every step of its training is compiled."""
    compile_step, compiled = CompiledStep._compile, []

    def noting(step, *arguments):
        outputs = compile_step(step, *arguments)
        compiled.append(step.compiled)
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledStep, "_compile", noting)
        trained = train(Strict, compile=True)
    assert len(compiled) >= 4 and all(compiled)
    return trained


def states(count):
    env = Strict()
    return [(*env.reset(seed=seed), env.report) for seed in range(count)]


def test_greedy_sampled_and_batched_actions_are_legal(agent):
    observations, infos, reports = zip(*states(8), strict=True)
    for deterministic in (True, False):
        batch = agent.act_batch(np.stack(observations), list(infos), deterministic=deterministic)
        actions = gym.vector.utils.iterate(gym.vector.utils.batch_space(EVERYTHING.space, 8), batch)
        assert all(map(EVERYTHING.is_legal, actions, reports))


def test_the_exported_model_acts_as_the_agent_does(agent, tmp_path):
    agent.export(tmp_path / "model.onnx", probabilities=True)
    model = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for obs, info, report in states(8):
        masks, lows, highs = [], [], []
        for name, space in leaves(EVERYTHING.space).items():
            if isinstance(space, Box):
                lows.append(report[name][0].ravel())
                highs.append(report[name][1].ravel())
            else:
                bits = np.stack([report[name] != 1, report[name] != 0], -1)
                masks.append((bits if isinstance(space, MultiBinary) else report[name]).ravel())
        flat = {"action_mask": np.concatenate(masks)}
        flat |= {"action_low": np.concatenate(lows, dtype="f"), "action_high": np.concatenate(highs, dtype="f")}
        outputs = model.run(None, {name: row[None] for name, row in (flat | {"obs": obs}).items()})
        outputs = {output.name: rows[0] for output, rows in zip(model.get_outputs(), outputs, strict=True)}
        explained = agent.explain(obs, info)
        for name, value in in_force(EVERYTHING.space, explained.action).items():
            np.testing.assert_allclose(outputs[name], value, atol=1e-5)
        for name, chances in explained.probabilities.items():
            np.testing.assert_allclose(outputs[name.replace("action", "probabilities")], chances, atol=1e-5)


def test_an_explanation_describes_a_part_after_the_choices_of_its_action(agent):
    for obs, info, report in states(4):
        explained = agent.explain(obs, info)
        unit, ability = explained.action["unit"] - 1, explained.action["ability"]
        assert not explained.probabilities["action.target"][~report["action.target"][ability, unit]].any()
        assert all(np.allclose(chances.sum(-1), 1) for chances in explained.probabilities.values())
        assert 1 - 1e-5 <= explained.probabilities["action.order.0"][:, 1].sum() <= 2 + 1e-5
        if explained.action["order"][0] == 1:
            assert explained.means["action.order.1.1"].sum() == pytest.approx(1)


def test_an_agent_refuses_an_environment_with_other_rules(agent):
    with pytest.raises(SpaceError, match="its action_rules are"):
        agent.evaluate(WithRules(Strict(), {"action.order.0": {"count": [0, 3]}}))


def test_sac_obeys_them_with_memory_and_curiosity_and_resumes_with_its_replay(tmp_path, quick, caplog):
    settings = deepcopy(SMALL) | {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
    settings["hyperparameters"] |= {
        "buffer_size": 200,
        "steps_per_update": 16,
        "batch_size": 4,
        "save_replay_buffer": True,
    }
    settings["network_settings"]["memory"] = {"sequence_length": 4, "memory_size": 4}
    train(Strict, settings, algorithm="sac", steps=70, out=tmp_path)
    resumed = gs.train(Strict, steps=110, out=tmp_path, resume=True, compile=False, progress=False)
    assert resumed.trained_steps >= 110 and "replay" not in "".join(r.message for r in caplog.records if r.levelno > 20)
    assert gs.load(tmp_path).evaluate(Strict, episodes=2).lengths == [5, 5]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment_declares_them_too(mode, quick):
    case = Case(Dict(a=Discrete(2), b=DOORS.space, c=SHARES.space), {"action.c": {"sum": 1, "after": "action.a"}})
    case.rules["action.b"] = {"count": 2, "after": "action.a"}
    assert train(SyncVectorEnv([partial(Strict, case)] * 2, autoreset_mode=mode)).trained_steps >= 40


def test_workers_carry_the_tables(quick):
    assert train(Strict, workers=1).trained_steps >= 40


class Pair(ParallelEnv):
    """Only the red agents have the parts that the rules name."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def __init__(self):
        self.games = {
            name: Strict() if "red" in name else Strict(Case(Discrete(2), {})) for name in self.possible_agents
        }

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return self.games[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.games)
        return self._by_agent(game.reset(seed=seed) for game in self.games.values())

    def step(self, actions):
        return self._by_agent(game.step(actions[name]) for name, game in self.games.items())

    def _by_agent(self, results):
        return tuple(dict(zip(self.games, column, strict=True)) for column in zip(*results, strict=True))


def test_poca_and_a_random_opponent_obey_a_games_rules(quick):
    trained = train(lambda: WithRules(Pair(), EVERYTHING.rules), algorithm="poca", steps=90, envs=1)
    assert trained.evaluate(opponent="random", episodes=2).episodes == 2


@pytest.mark.parametrize(("algorithm", "case"), [("pdqn", DOORS), ("dqn", DOORS), ("maddpg", SHARES)])
def test_an_algorithm_that_cannot_obey_them_is_refused(algorithm, case):
    with pytest.raises(ConfigError, match=f"{algorithm} cannot obey"):
        train(Strict(case), algorithm=algorithm)


def test_td3_keeps_a_sum_while_it_warms_up_and_after(quick):
    settings = {"hyperparameters": {"batch_size": 16, "buffer_init_steps": 20}}
    assert train(Strict(SHARES), settings, algorithm="td3", steps=80).evaluate(episodes=1).episodes == 1


def test_a_users_algorithm_obeys_them_if_it_says_so_and_is_otherwise_refused(monkeypatch, quick):
    for table in (ALGORITHMS, TRAINERS):  # so that what the scripts register is taken out again
        monkeypatch.setitem(table, "rwr", None)
        del table["rwr"]
    for path in ("examples/new_algorithm.py", "tests/released/new_algorithm.py"):
        kind = runpy.run_path(str(ROOT / path))["RWR"]
        monkeypatch.setattr(gs, "RWR", kind, raising=False)
        ALGORITHMS["rwr"] = "gearstick:RWR"
        if "examples" in path:
            assert train(Strict, algorithm="rwr").trained_steps >= 40
    with pytest.raises(ConfigError, match="rwr cannot obey"):
        train(Strict, algorithm="rwr")


class Split(gym.Env):
    """Shares and doors that come after a choice, under bounds and a mask."""

    observation_space = Box(0, 1, (1,))
    action_space = Dict(kind=Discrete(2), doors=MultiBinary(3), shares=Box(0, 1, (3,)))
    rules = {  # noqa: RUF012
        "action.doors": {"count": 1, "after": "action.kind"},
        "action.shares": {"sum": 1, "after": "action.kind"},
    }

    def __init__(self, declared=True):
        self.metadata = {"action_rules": self.rules} if declared else {}
        mask, bounds = {"doors": [[2, 2, 0], [0, 2, 2]]}, {"shares": (0, [[0.7], [0.5]])}
        self.info = {"action_mask": mask, "action_bounds": bounds} if declared else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(2, size=1).astype(np.float32), self.info

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, self.info


def teacher(obs):
    kind = int(obs[0])
    return {"kind": kind, "doors": np.eye(3)[2 * kind], "shares": [[0.7, 0.3, 0], [0.2, 0.35, 0.45]][kind]}


@pytest.mark.parametrize("declared", [True, False])
def test_a_clone_copies_shares_and_sets_from_a_recording_that_was_made_with_or_without_rules(declared, tmp_path):
    gs.record(Split(declared), teacher, tmp_path / "a.demo", episodes=20)
    if declared:
        (recording,) = load_recordings(tmp_path / "a.demo")
        assert recording.mask[0, 2:].reshape(2, 3, 2)[..., 1].tolist() == [[1, 1, 0], [0, 1, 1]]
        clone = gs.clone(tmp_path / "a.demo", settings={"network_settings": {"hidden_units": 16}})
        for obs in np.float32([[0], [1]]):
            action = clone.act(obs, Split().info)
            np.testing.assert_allclose(
                np.hstack(list(action.values())), np.hstack(list(teacher(obs).values())), atol=0.02
            )
    else:
        settings = SMALL | {"behavioral_cloning": {"demo_path": str(tmp_path / "a.demo")}}
        settings["reward_signals"] = {"gail": {"demo_path": str(tmp_path / "a.demo"), "use_actions": True}}
        assert train(Split, settings).trained_steps >= 40


@pytest.mark.parametrize(
    ("wrong", "fault"),
    [({"doors": [0, 1, 1]}, r"action\.doors"), ({"shares": [0.1] * 3}, r"action\.shares does not add up to 1")],
)
def test_a_demonstrated_action_that_breaks_a_rule_is_refused(wrong, fault, tmp_path):
    with pytest.raises(SpaceError, match=fault):
        gs.record(Split(), lambda obs: teacher(obs) | wrong, tmp_path / "a.demo", episodes=1)
    gs.record(Split(declared=False), lambda obs: teacher(obs) | wrong, tmp_path / "b.demo", episodes=1)
    with pytest.raises(StorageError, match=f"record 1: {fault}"):
        gs.clone(tmp_path / "b.demo", env=Split)
