"""The observations that have no shape."""

import json
import logging
from contextlib import closing

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, OneOf, Sequence, Text, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import gearstick as gs
from gearstick import ActionTuple
from gearstick.cli import main
from gearstick.core import BehaviorSpec, ConfigError, SpaceError, StorageError
from gearstick.demos import load_recordings
from gearstick.envs import Codec, EnvConfig
from gearstick.envs.adapter import STREAM
from gearstick.export.observations import encoded
from gearstick.networks import Policy
from gearstick.settings import NetworkSettings
from gearstick.spaces.warn_once import WarnOnce
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import every_algorithm, suited, train

POINT = Box(-9, 9, (2,))
CAR = Dict(at=POINT, kind=Discrete(3, start=1))


class Mission(gym.Space):
    """Like MiniGrid's, it declares only that it holds strings."""

    def __init__(self):
        super().__init__(dtype=str)


class Depot(gym.Env):
    """Say whether there is a car, or the opposite if the order says so. Every car is all zeros."""

    def __init__(self, hybrid=True):
        cars = Sequence(Dict(at=POINT, kind=Discrete(2)))
        cars.max_length = 3
        self.observation_space = Dict(cars=cars, order=Text(12, charset="abcdefghijklmnopqrstuvwxyz "))
        self.action_space = Dict(say=Discrete(2), loud=Box(0, 1, (1,))) if hybrid else Dict(loud=Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.cars, self.lie = self.np_random.choice([0, 0, 1, 2]), self.np_random.integers(2)
        cars = ({"at": np.zeros(2, np.float32), "kind": 0},) * self.cars
        return {"cars": cars, "order": ("true not lie", "lie not true")[self.lie]}

    def step(self, action):
        reward = float(action.get("say") == (self.cars > 0) ^ self.lie)
        return self.observe(), reward, bool(self.np_random.integers(2)), False, {}


def expert(obs):
    return {"say": int(bool(obs["cars"]) ^ obs["order"].startswith("lie")), "loud": [0.5]}


def codec(space, **readings):
    return Codec.of(space, Discrete(2), readings)


def observe(space, value, **readings):
    return codec(space, **readings).encode(value).obs[0][0]


def test_text_is_hashed_into_the_buckets_that_stored_agents_know():
    def bucket(first, second, third):
        return (1_103_515_245 * first + 742_938_285 * second + 1_343_714_438 * third) % (2**31 - 1) % 128

    expected = np.zeros(256)
    np.add.at(expected, [bucket(0, 103, 233), bucket(103, 233, 0), 128 + bucket(0, 103, 0), 128 + bucket(1, 233, 0)], 1)
    for space in (Text(2), Mission()):
        assert observe(space, "gé").tolist() == expected.tolist()
    assert not observe(Mission(), "").any()


def test_a_word_counts_alike_wherever_it_stands_but_the_order_of_words_shows():
    one, other = (observe(Mission(), text) for text in (" tent on tart ", " tart on tent "))
    assert (one[:128] == other[:128]).all()
    assert (one[128:] != other[128:]).any()


def test_text_that_is_too_long_is_cut_with_one_warning(caplog):
    reader, warn = codec(Text(3)), WarnOnce()
    assert np.array_equal(*(reader.encode(text, None, warn).obs[0] for text in ("abcde", "abcxy")))
    assert caplog.messages == ["obs has 5 characters. Only the first 3 are read."]


@pytest.mark.parametrize(
    ("space", "cars"),
    [
        (Sequence(CAR), ({"at": [5, 6], "kind": 3}, {"at": [0, 0], "kind": 1})),
        (Sequence(CAR, stack=True), {"at": np.array([[5, 6], [0, 0]]), "kind": np.array([3, 1])}),
        (Sequence(Tuple(CAR.values()), stack=True), ([[5, 6], [0, 0]], [3, 1])),
        (Sequence(Tuple(CAR.values())), [([5, 6], 3), ([0, 0], 1)]),
    ],
)
def test_an_item_is_a_row_of_its_flag_its_position_and_its_features(space, cars):
    assert observe(space, cars, obs=3).tolist() == [[1, 0, 5, 6, 0, 0, 1], [1, 1, 0, 0, 1, 0, 0], [0] * 7]


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Text(5), b"abc", "obs is a bytes, but should be a str"),
        (Sequence(POINT), None, "obs is None, but should be a tuple of items"),
        (Sequence(CAR, stack=True), {"kind": [1]}, "obs has the keys .* should be its items stacked"),
        (Sequence(POINT), ([0, 0], [0, np.nan]), r"In item 1 of obs: obs\[1\] is nan"),
        (Sequence(POINT, stack=True), np.zeros((33, 2)), r"33 items.*greatest length is 32.*observations: \{obs: N\}"),
    ],
)
def test_a_value_that_does_not_fit_is_named(space, obs, message):
    with pytest.raises(SpaceError, match=message):
        observe(space, obs)


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({"obs.cars": 0}, r"greatest length of obs\.cars is 0"),
        ({"obs.cars": 1025}, "from 1 to 1,024"),
        ({"obs.cars": "vector"}, "a Sequence. Give its greatest length"),
        ({"obs.order": 8}, r"has 8 for obs\.order"),
        ({"obs.cars": "many"}, "expected vector, image or a Sequence's greatest length"),
    ],
)
def test_a_length_that_cannot_be_had_is_refused_before_training(readings, message):
    with pytest.raises(ConfigError, match=message):
        gs.train(Depot, settings={"observations": readings})


def test_too_many_features_are_refused():
    with pytest.raises(SpaceError, match="1,000 items of 5,002 features, over the limit"):
        codec(Sequence(Discrete(5000)), obs=1000)


def test_a_stored_codec_keeps_the_length_and_refuses_other_items():
    first = codec(Dict(cars=Sequence(CAR), order=Mission()), **{"obs.cars": 5})
    again = Codec.from_json(json.loads(json.dumps(first.to_json())))
    assert again.spec == first.spec == BehaviorSpec.from_json(first.spec.to_json())
    again.check_compatible(first)
    swapped = Sequence(Dict(kind=CAR["kind"], at=POINT))
    for cars, longest, message in [(Sequence(CAR), 6, "greatest length of 6, not 5"), (swapped, 5, "it observes")]:
        with pytest.raises(SpaceError, match=message):
            first.check_compatible(codec(Dict(cars=cars, order=Mission()), **{"obs.cars": longest}))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_is_read_as_its_copies_are(mode):
    made = []

    class Watched(Depot):
        def observe(self):
            made.append(super().observe())
            return made[-1]

    read = []
    with closing(EnvConfig(SyncVectorEnv([Watched] * 3, autoreset_mode=mode)).open()) as env:
        for _ in range(8):
            env.send({STREAM: ActionTuple(*np.zeros((2, len(env.receive().reports[STREAM].deciding or ()), 1)))})
            for steps in filter(None, env.receive().reports[STREAM]):
                read += [cars.tobytes() + order.tobytes() for cars, order in zip(*steps.obs, strict=True)]
    expected = [b"".join(part.tobytes() for part in env.codecs["agent"].encode(obs).obs) for obs in made[3:]]
    assert sorted(read) == sorted(expected)


def test_an_item_of_zeros_counts_and_padding_does_not():
    reader = codec(Sequence(POINT), obs=3)
    policy = Policy(reader.spec, NetworkSettings(normalize=True))
    batch = np.concatenate([reader.encode(obs).obs[0] for obs in ((), ([0, 0],), ([0, 0], [4, 8]))])
    policy.inputs.observe({"obs.0": batch})
    assert policy.inputs.layers[0].items.mean.tolist() == pytest.approx([1 / 3, 4 / 3, 8 / 3])

    def encoding(rows):
        return policy.body.encoder(policy.inputs({"obs.0": torch.from_numpy(rows)}))[0]

    assert not encoding(batch)[0].any() and encoding(batch)[1].any()
    spoilt = batch.copy()
    spoilt[batch[..., 0] == 0, 1:] = 7
    torch.testing.assert_close(encoding(spoilt), encoding(batch))


def test_an_exported_model_encodes_as_the_codec_does_whatever_the_padding_holds():
    reader = codec(OneOf([Text(6), Sequence(Tuple([MultiBinary(2), Discrete(3, start=1)]))]), **{"obs.1": 3})
    inputs = {
        "obs.index": np.array([0, 1]),
        "obs.0": np.array(["né 🚗", "unused"], "U6")[:, None].view("int32"),
        "obs.1_length": np.array([3, 2]),
        "obs.1.0": np.array([[[1, 1]] * 3, [[0, 1], [1, 0], [1, 1]]]),
        "obs.1.1": np.array([[1, 1, 1], [3, 1, -77]]),
    }
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    expected = reader.observations.encode([(0, "né 🚗"), (1, (([0, 1], 3), ([1, 0], 1)))], 2, WarnOnce())
    for leaf, column in zip(reader.observations.leaves, expected, strict=True):
        assert encoded(leaf, tensors).tolist() == column.tolist()


def test_the_compiled_agent_learns_from_both_and_its_model_acts_alike(tmp_path, caplog):
    caplog.set_level(logging.INFO, "gearstick.compiler")
    agents = []

    def score(seed):
        agents.append(train(Depot, "ppo", 2048, {"hyperparameters": {"learning_rate": 0.003}}, seed=seed))
        env = Depot()
        cases = [env.reset(seed=i)[0] for i in range(40)]
        return np.mean([agents[-1].act(obs)["say"] == expert(obs)["say"] for obs in cases])

    assert_median_above(0.95, score)
    assert not caplog.messages
    agents[0].export(tmp_path / "depot.onnx")
    feed = {
        "obs.cars.at": np.zeros((2, 3, 2), np.float32),
        "obs.cars.kind": np.zeros((2, 3), np.int64),
        "obs.cars_length": np.array([0, 1]),
        "obs.order": np.array([["lie not true"]] * 2, "U12").view("int32"),
    }
    (said,) = onnxruntime.InferenceSession(tmp_path / "depot.onnx").run(["action.say"], feed)
    cases = [{"cars": ({"at": [0, 0], "kind": 0},) * count, "order": "lie not true"} for count in (0, 1)]
    assert said.tolist() == [agents[0].act(obs)["say"] for obs in cases]


@every_algorithm
def test_every_algorithm_trains_on_both(algorithm):
    assert train(suited(Depot, algorithm), algorithm, 224, compile=False).trained_steps == 224


def test_a_resumed_run_keeps_the_length_of_its_setting(tmp_path):
    options = {"out": tmp_path / "run", "compile": False}
    train(Depot, "ppo", 32, {"observations": {"obs.cars": 2}}, **options)
    agent = train(Depot, "ppo", 64, resume=True, **options)
    with pytest.raises(SpaceError, match="3 items, but its greatest length is 2"):
        agent.act({"cars": ({"at": [0, 0], "kind": 0},) * 3, "order": "true"})


def test_a_recording_serves_any_length_that_holds_its_sequences(tmp_path):
    gs.record(Depot, expert, tmp_path / "a.demo", episodes=8)
    (recorded,) = load_recordings(tmp_path / "a.demo")

    def fitted(longest):
        spec = Codec.of(Depot().observation_space, Depot().action_space, {"obs.cars": longest}).spec
        return load_recordings(tmp_path / "a.demo", spec)[0].obs

    assert np.array_equal(fitted(2)[0], recorded.obs[0][:, :2])
    assert np.array_equal(fitted(5)[0], np.pad(recorded.obs[0], ((0, 0), (0, 2), (0, 0))))
    assert {row.tobytes() for row in fitted(2)[1]} == {
        observe(Text(12), order).tobytes() for order in ("true not lie", "lie not true")
    }
    with pytest.raises(StorageError, match=r"a\.demo, record \d+: obs\.cars has 2 items"):
        fitted(1)


def test_check_gives_the_greatest_length(capsys):
    assert main(["check", f"{__file__}:Depot", "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)
    assert findings["observations"] == {"obs.cars": "sequence of up to 3 items", "obs.order": "text, as 256 counts"}
    assert "observations: {obs.cars: N}" in findings["notes"][0]
