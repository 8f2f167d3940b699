import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import gearstick as gs
from gearstick.acting.collector import Collector
from gearstick.cli import main
from gearstick.core import ActionTuple, ConfigError, EnvError, SpaceError, Stream
from gearstick.envs import EnvConfig, RoleRules, reference
from gearstick.experience import NO_ROW, Table
from tests.envs.games import Market, Relay, Scripted

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")
QUICK = {"progress": False, "compile": False}
TICTACTOE = "pettingzoo.classic.tictactoe_v3"


def opened(source, copies=1, **roles):
    return EnvConfig(source, copies, copies, 0, roles=RoleRules(**roles)).open()


def trajectories(env, moves):
    """Play `moves`, one for each tick. For each episode of an agent: the rows that training would see."""
    table = Table(8)

    def actor(batch):
        rows = len(batch["memory"])
        return {"next_memory": batch["memory"], "scaled": np.zeros((rows, 0)), "discrete": np.full((rows, 1), move)}

    actor.spec, actor.memory_size = env.behaviors["agent"], 0
    actor.answer = lambda batch, _: actor(batch)
    collector = Collector(actor, table)
    for move in [*moves, 0]:  # noqa: B007
        env.send({stream: collector.step(report)[0] for stream, report in env.receive().reports.items()})
    episodes = []
    for row in sorted(set(range(table.end)) - set(table["next"].tolist())):
        rows = [row]
        while table["next"][rows[-1]] != NO_ROW:
            rows.append(table["next"][rows[-1]])
        episodes.append(
            {
                "seen": table["obs.0"][rows, 0].tolist(),
                "rewards": table["reward"][rows[1:]].tolist(),
                "terminated": bool(table["terminated"][rows[-1]]),
            }
        )
    return episodes


@pytest.mark.parametrize("listed", [True, False])
def test_only_live_agents_act_and_only_the_truncated_one_bootstraps(listed):
    game = Scripted({"a": (0, 3, "terminated"), "b": (0, 10, "truncated"), "c": (5, 8, "terminated")}, listed=listed)
    a, b, c, *next_game = trajectories(opened(game), [0] * 10)
    assert game.acted[:10] == [["a", "b"]] * 3 + [["b"]] * 2 + [["b", "c"]] * 3 + [["b"]] * 2
    assert a == {"seen": [0, 1, 2, 3], "rewards": [10, 20, 30], "terminated": True}
    assert b == {"seen": list(range(11)), "rewards": list(range(10, 101, 10)), "terminated": False}
    assert c == {"seen": [5, 6, 7, 8], "rewards": [60, 70, 80], "terminated": True}
    assert [each["seen"] for each in next_game] == [[0], [0]]


def test_an_agent_that_vanishes_without_a_word_has_terminated():
    a, *_ = trajectories(opened(Scripted({"a": (0, 2, "vanished"), "b": (0, 4, "truncated")})), [0] * 4)
    assert a == {"seen": [0, 1, 1], "rewards": [10, 0], "terminated": True}


def test_agents_that_are_not_listed_reuse_the_ids_of_the_dead():
    lives = {"host": (0, 40, "truncated")} | {f"guest_{i}": (i, i + 2, "terminated") for i in range(1, 38)}
    env, ids = opened(Scripted(lives, listed=False)), set()
    for _ in range(40):
        ((stream, (_, deciding)),) = env.receive().reports.items()
        assert len(set(deciding.agent_id)) == len(deciding)
        ids |= set(deciding.agent_id.tolist())
        env.send({stream: ActionTuple(discrete=np.zeros((len(deciding), 1)))})
    assert ids == {0, 1, 2}


def test_in_turns_a_move_is_credited_with_all_that_comes_before_the_agents_next_turn():
    a, b, c, _ = trajectories(opened(Relay), [0] * 7)
    assert a == {"seen": [0, 3, 6, 7], "rewards": [201, 201, 1], "terminated": False}
    assert b == {"seen": [1, 4, 5], "rewards": [201, 1], "terminated": True}
    assert c == {"seen": [2, 5, 7], "rewards": [201, 101], "terminated": False}


def test_in_tictactoe_the_winners_last_move_gets_1_and_the_losers_minus_1():
    pytest.importorskip("pygame")
    winner, loser, _ = trajectories(opened(TICTACTOE), [0, 3, 1, 4, 2])
    assert (winner["rewards"], loser["rewards"]) == ([0, 0, 1], [0, -1])
    assert winner["terminated"] and loser["terminated"]


def crowd(*names, **sizes):
    return partial(Scripted, dict.fromkeys(names, (0, 2, "truncated")), sizes=sizes)


def streams(env):
    """The agents of copy 0 in each stream."""
    names = list(env.behavior_of)
    return {stream: [names[i] for i in report.deciding.agent_id] for stream, report in env.receive().reports.items()}


@pytest.mark.parametrize(
    ("source", "roles", "expected"),
    [
        (crowd("red_0", "blue_0"), {}, {("agent", 0): ["red_0", "blue_0"]}),
        (crowd("cat_0", "cat_1", "dog_0", dog_0=2), {}, {("cat", 0): ["cat_0", "cat_1"], ("dog", 0): ["dog_0"]}),
        (crowd("p_0", "p_1", p_1=2), {}, {("p_0", 0): ["p_0"], ("p_1", 0): ["p_1"]}),
        (crowd("p_0", "p_1"), {"opposed": True}, {("agent", 0): ["p_0"], ("agent", 1): ["p_1"]}),
        (crowd("r_0", "b_0", "r_1"), {"opposed": True}, {("agent", 0): ["r_0", "r_1"], ("agent", 1): ["b_0"]}),
        (
            crowd("p_0", "p_1", "p_2"),
            {"agents": {"*": {"team": 3}, "p_[12]": {"behavior": "back"}, "p_2": {"team": 4}}},
            {("p", 3): ["p_0"], ("back", 3): ["p_1"], ("back", 4): ["p_2"]},
        ),
    ],
)
def test_agents_get_behaviours_and_teams(source, roles, expected):
    assert streams(opened(source, **roles)) == expected


def test_a_group_spans_behaviours_but_never_copies():
    env = opened(crowd("a", "b", "c", "d", b=2), 2, agents={"c": {"group": 2}, "d": {"group": 0}})
    reports = env.receive().reports
    a0, c0, d0, a1, c1, d1 = reports[Stream("a")].deciding.group_id
    assert reports[Stream("b")].deciding.group_id.tolist() == [a0, a1]
    assert d0 == d1 == 0 and len({0, a0, c0, a1, c1}) == 5


def test_by_default_a_parallel_copy_counts_once_for_each_agent():
    assert [EnvConfig(source, None, 12, 0).open().num_envs for source in (crowd("a", "b", "c"), Relay, Relay())] == [
        4,
        12,
        1,
    ]


class NotANumber(Scripted):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | {"a_1": np.nan}, *rest


class OldStyle(Scripted):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class Forgetful(Relay):
    def _was_dead_step(self, action):
        pass


LATECOMER = partial(Scripted, {"a": (0, 4, "truncated"), "b": (1, 4, "truncated")}, listed=False, sizes={"b": 2})


@pytest.mark.parametrize(
    ("source", "settings", "error", "message"),
    [
        (NotANumber, {}, EnvError, "copy 0, step 1, agent 'a_1': The reward is nan"),
        (OldStyle, {}, EnvError, r"reset returned has the keys .*\(observations, infos\)"),
        (Forgetful, {}, EnvError, "without a last turn for a, c.*_was_dead_step"),
        (LATECOMER, {}, SpaceError, "'b' has appeared.*possible_agents"),
        (Scripted, {"agents": {"a1": {"team": 1}}}, ConfigError, "agents.a1 matches no agent.*'a_1'"),
        (Scripted, {"agents": {"a_1": {"teem": 1}}}, ConfigError, "agents.a_1.teem.*'team'"),
        (Market, {"agents": {"*": {"behavior": "one"}}}, ConfigError, "'seller' cannot share the behaviour 'one'"),
        (Scripted, {"agents": {"*": {"team": 1}}, "self_play": {}}, ConfigError, "self_play needs two teams"),
        ("CartPole-v1", {"self_play": {}}, ConfigError, "self_play needs several agents"),
        ("CartPole-v1", {"agents": {"*": {"team": 1}}}, ConfigError, "`agents` needs several agents"),
    ],
)
def test_a_mistake_is_named(source, settings, error, message):
    with pytest.raises(error, match=message):
        gs.train(source, steps=100, settings=settings, **QUICK)


@pytest.mark.parametrize("mask_in", ["obs", "undeclared"])
def test_a_mask_in_the_observation_is_obeyed_in_training_and_by_act(mask_in):
    agent, env = gs.train(partial(Market, mask_in), steps=100, **QUICK), Market(mask_in)
    for seed in range(20):
        observations, _ = env.reset(seed)
        actions = {name: agent.act(obs, name=name, deterministic=False) for name, obs in observations.items()}
        assert env.mask[actions["buyer"]] and env.mask[actions["seller"]["item"]]


def test_unlike_agents_are_trained_resumed_scored_and_exported(tmp_path):
    seldom = {"summary_freq": 500, "checkpoint_interval": 500}
    assert 2000 <= gs.train(Market, steps=2000, settings=seldom, out=tmp_path, progress=False).trained_steps < 2020
    gs.train(Market, steps=6000, out=tmp_path, resume=True, progress=False)
    agent = gs.load(tmp_path)
    result = agent.evaluate(episodes=20)
    assert 6000 <= agent.trained_steps < 6020
    assert result.success_rate == result.agent_returns["buyer"] == 1 and result.agent_returns["seller"] > 0.9
    obs, mask = np.float32([[1, 1, 0]]), np.array([[True, True, False]])
    model = onnxruntime.InferenceSession(tmp_path / "model-buyer.onnx")
    feed = {"obs": obs, "action_mask": mask if "bool" in model.get_inputs()[1].type else obs}
    assert model.run(["action"], feed)[0] == agent.act(obs[0], {"action_mask": mask[0]}, name="buyer") == 1
    for name in (None, "thief"):
        with pytest.raises(ConfigError, match="Give one of buyer, seller"):
            agent.act(obs[0], name=name)
    with pytest.raises(gs.GearstickError, match="has the behaviours buyer, seller, but this environment has agent"):
        gs.train(Scripted, steps=9000, out=tmp_path, resume=True, **QUICK)


def test_a_resumed_run_keeps_its_roles(tmp_path):
    gs.train(Scripted, steps=100, out=tmp_path, settings={"agents": {"a_1": {"behavior": "solo"}}}, **QUICK)
    agent = gs.train(Scripted, steps=200, out=tmp_path, resume=True, **QUICK)
    assert {path.name for path in tmp_path.glob("*.onnx")} == {"model-a.onnx", "model-solo.onnx"}
    assert agent.evaluate(episodes=1).agent_returns == {"a_0": 100, "a_1": 100}


def test_a_run_ends_even_if_one_behaviour_never_appears():
    source = partial(Scripted, {"a": (0, 4, "truncated"), "ghost": (9, 9, "vanished")}, sizes={"ghost": 2})
    assert 200 <= gs.train(source, steps=200, **QUICK).trained_steps < 210


def test_an_episode_is_a_whole_game_and_its_return_the_mean_over_agents():
    source = partial(Scripted, {"a": (0, 1, "terminated"), "b": (0, 3, "truncated")})
    result = gs.train(source, steps=10, **QUICK).evaluate(episodes=11)
    assert result == gs.Evaluation(35, 0, None, 11, {"a": 10, "b": 60})


def test_each_name_has_its_own_memory():
    source = partial(Market, "obs")
    settings = {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}}}
    agent = gs.train(source, steps=300, settings=settings, **QUICK)
    obs = source().reset(0)[0]["seller"]
    alone = [agent.act(obs, name="seller")["price"] for _ in range(2)]
    agent.reset()
    in_turns = [agent.act(obs, name=name)["price"] for name in ("seller", "seller_2", "seller", "seller_2")]
    assert alone[0] != alone[1] and in_turns == [alone[0], alone[0], alone[1], alone[1]]


def test_a_video_shows_a_game_to_its_end(tmp_path):
    gs.train(Scripted, steps=10, **QUICK).record_video(tmp_path / "game.gif", episodes=1)
    with Image.open(tmp_path / "game.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (5, 200)
        gif.seek(4)
        assert gif.convert("L").getpixel((0, 0)) == 200


def test_pettingzoos_own_environments_are_found_in_every_way():
    module = pytest.importorskip("mpe2.simple_speaker_listener_v4")
    name = module.__name__
    for source in (name, f"{name}:env", f"{name}:parallel_env", module, module.env, module.parallel_env):
        assert list(opened(source).behaviors) == list(opened(reference(source)).behaviors) == ["speaker", "listener"]
    assert len(opened(name).receive().reports) == 2  # the parallel form
    assert opened(module.parallel_env(), 3).num_envs == 3
    assert list(opened("classic/tictactoe_v3").behavior_of) == ["player_1", "player_2"]
    with pytest.raises(EnvError, match=f"Did you mean '{name}'"):
        opened(name.replace("v4", "v1"))


def test_the_commands_take_a_pettingzoo_module(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pygame")
    monkeypatch.chdir(tmp_path)
    assert main(["train", TICTACTOE, "--steps", "300", "--set", "self_play={}", "--out", "run", "--no-compile"]) == 0
    assert main(["export", "run", "first.onnx", "--name", "player_1"]) == 0
    capsys.readouterr()
    assert main(["eval", "run", "--episodes", "1", "--json", "--video", "game.gif"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 0
    assert (tmp_path / "game.gif").exists() and (tmp_path / "first.onnx").exists()
