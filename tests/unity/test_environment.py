"""`gearstick.unity` as scripts written for ML-Agents use it."""

import socket
import subprocess
import sys
from uuid import uuid4

import numpy as np
import pytest

import gearstick.unity
from gearstick.unity import (
    ActionSpec,
    ActionTuple,
    BaseEnv,
    BehaviorMapping,
    BehaviorSpec,
    DimensionProperty,
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    ObservationSpec,
    ObservationType,
    OutgoingMessage,
    RawBytesChannel,
    SideChannel,
    StatsAggregationMethod,
    StatsSideChannel,
    UnityActionException,
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironment,
    UnityEnvironmentException,
    UnitySideChannelException,
)
from tests.unity.client import KEY, actions_in, record

HYBRID = "Hybrid?team=0"


@pytest.fixture
def scripted(port, connect):
    """An Editor in which agent 3 ends an episode, and 5 and 3 decide; then only agent 5 ends."""
    unity = connect(port)
    unity.shake_hands()
    step = unity.report(
        record(3, done=True, max_step_reached=True, reward=2, group_id=1, group_reward=4),
        record(5, reward=1, action_mask=[True, False, False]),
        record(3),
    )
    unity.report(record(5, done=True))
    with UnityEnvironment(base_port=port) as env:
        assert dict(env.behavior_specs) == {}
        env.step()  # the first step is a reset
        yield env, step


def test_every_public_name_exists():
    assert all(hasattr(gearstick.unity, name) for name in gearstick.unity.__all__)


def test_pettingzoo_is_needed_only_for_its_wrappers():
    code = "import sys; sys.modules['pettingzoo'] = None; from gearstick.unity import *; UnityToGymWrapper; print('ok')"
    code += "; from gearstick.unity import UnityAECEnv"
    script = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert script.stdout == "ok\n"
    assert "pip install pettingzoo" in script.stderr


def test_the_environment_has_the_types_that_scripts_ask_about(scripted):
    env, _ = scripted
    assert isinstance(env, BaseEnv)
    assert isinstance(env.behavior_specs, BehaviorMapping)
    assert ActionTuple().discrete_dtype is np.int32


def test_specs_behave_as_named_tuples():
    sensor = ObservationSpec((3,), (DimensionProperty.NONE,), ObservationType.DEFAULT, "ray")
    spec = BehaviorSpec([sensor], ActionSpec(2, (3,)))
    assert (spec[1][0], spec[-1][1], spec[0][0][:1], sensor[3], len(sensor)) == (2, (3,), ((3,),), "ray", 4)
    assert spec.action_spec._asdict() == {"continuous_size": 2, "discrete_branches": (3,)}
    assert (sensor._replace(shape=(5,)).shape, sensor.shape) == ((5,), (3,))
    changed = spec._replace(action_spec=spec.action_spec._replace(discrete_branches=(4, 4)))
    assert changed == BehaviorSpec([sensor], ActionSpec(2, (4, 4)))


def test_sensors_join_and_equal_both_lists_and_tuples():
    old, new = ObservationSpec((3,)), ObservationSpec((1,))
    sensors = BehaviorSpec([old], ActionSpec(1, ())).observation_specs
    as_list, as_tuple = [new], (new,)
    assert (sensors + as_list, as_list + sensors, sensors[:0] + as_list) == ([old, new], [new, old], [new])
    assert (sensors + as_tuple, as_tuple + sensors) == ((old, new), (new, old))
    assert sensors == [old] == sensors.copy() and sensors == (old,) and sensors != as_list
    assert hash(sensors) == hash((old,))


@pytest.mark.parametrize("channel", [EngineConfigurationChannel, EnvironmentParametersChannel])
@pytest.mark.parametrize("caught", [UnityCommunicationException, UnitySideChannelException])
def test_a_write_to_a_channel_that_only_sends_is_caught_under_either_name(channel, caught):
    with pytest.raises(caught, match="only sends"):
        channel().on_message_received(IncomingMessage(b""))


def test_steps_are_arrays_and_also_map_ids_to_agents(scripted):
    env, _ = scripted
    observations, actions = env.behavior_specs[KEY]
    assert (observations[0].shape, actions) == ((1,), ActionSpec.create_hybrid(1, (3,)))
    decisions, endings = env.get_steps(KEY)
    assert (list(decisions), decisions.agent_id_to_index, 4 in decisions) == ([5, 3], {5: 0, 3: 1}, False)
    assert (decisions.obs[0].tolist(), decisions.reward.tolist()) == ([[5], [3]], [1, 0])
    assert decisions.action_mask[0].tolist() == [[True, False, False], [False] * 3]
    assert (decisions[5].reward, decisions[5].action_mask[0].tolist()) == (1, [True, False, False])
    assert endings[3] == ([3], 2, True, 3, 1, 4)
    with pytest.raises(KeyError, match="Agent 5"):
        endings[5]
    env.step()
    decisions, endings = env.get_steps(KEY)
    assert (len(decisions), decisions.obs[0].shape, decisions.action_mask) == (0, (0, 1), None)
    assert endings.interrupted.tolist() == [False]


def test_agents_without_an_action_get_zeros(scripted):
    env, step = scripted
    env.set_action_for_agent(KEY, 3, ActionTuple(np.array([[0.5]]), np.array([[2]])))
    env.step()
    assert actions_in(step) == {KEY: [([0], [0]), ([0.5], [2])]}


def test_mistakes_are_named_and_cost_nothing(scripted):
    env, step = scripted
    for action, expected in [
        (ActionTuple(np.zeros((2, 4)), np.zeros((2, 1))), r"continuous actions of shape \(2, 1\).*received \(2, 4\)"),
        (ActionTuple(np.zeros(2), np.zeros((2, 1))), r"continuous actions of shape \(2, 1\).*received \(2,\)"),
        (ActionTuple(np.zeros((2, 1)), np.zeros((3, 1))), r"discrete actions of shape \(2, 1\).*received \(3, 1\)"),
        (ActionTuple(np.zeros((2, 1))), r"discrete actions of shape \(2, 1\).*received \(2, 0\)"),
        (np.zeros((2, 2)), "an ActionTuple, not ndarray"),
    ]:
        with pytest.raises(UnityActionException, match=rf"'Walker\?team=0' needs {expected}"):
            env.set_actions(KEY, action)
    with pytest.raises(UnityActionException, match=r"no behaviour 'Walker'. Use one of \['Walker\?team=0'\]"):
        env.get_steps("Walker")
    with pytest.raises(IndexError, match="Agent 9"):
        env.set_action_for_agent(KEY, 9, ActionTuple([[0]], [[0]]))
    env.set_actions(KEY, ActionTuple([[1], [-1]], [[1], [2]]))
    env.step()
    assert actions_in(step) == {KEY: [([1], [1]), ([-1], [2])]}


class Greetings(SideChannel):
    def __init__(self):
        super().__init__(uuid4())
        self.heard = []

    def on_message_received(self, msg):
        self.heard.append(msg.read_string())

    def say(self, text):
        message = OutgoingMessage()
        message.write_string(text)
        super().queue_message_to_send(message)


def test_a_script_plays_a_build_perfectly_and_uses_every_side_channel(build, port):
    engine, parameters, stats = EngineConfigurationChannel(), EnvironmentParametersChannel(), StatsSideChannel()
    raw, properties, greetings = RawBytesChannel(uuid4()), FloatPropertiesChannel(), Greetings()
    channels = [engine, parameters, stats, raw, properties, greetings]
    env = UnityEnvironment(str(build.path), 1, port, 11, True, side_channels=channels)
    engine.set_configuration(EngineConfig.default_config())
    parameters.set_float_parameter("prize", 2)
    raw.send_raw_data(b"\0\1")
    properties.set_property("third", 1 / 3)
    greetings.say("hello")
    assert (env.academy_capabilities.hybridActions, env.academy_capabilities.multiAgentGroups) == (True, False)
    env.reset()
    for _ in range(4):
        cue, target = env.get_steps(HYBRID)[0].obs
        env.set_actions(HYBRID, ActionTuple(target, np.column_stack([cue.argmax(axis=1), target > 0])))
        env.step()
    env.reset()
    env.close()
    assert stats.get_and_reset_stats() == {"Hybrid/Return": [(2, StatsAggregationMethod.AVERAGE)] * 8}
    assert (raw.get_and_clear_received_messages(), greetings.heard) == ([b"\0\1"], ["hello"])
    assert properties.get_property_dict_copy() == {"third": float(np.float32(1 / 3))}  # as the game echoed it
    (report,) = build.reports()
    assert (report["port"], report["seed"], report["resets"], report["ended"]) == (port + 1, 11, 1, "closed")
    assert report["engine"]["resolution"] == [80, 80]
    with pytest.raises(UnityEnvironmentException, match="is closed"):
        env.step()


def test_images_are_floats_and_a_game_that_quits_frees_its_port(build, port):
    arguments = ["--scene", "visual", "--fault", "quit", "--fault-tick", "1"]
    env = UnityEnvironment(build.path, base_port=port, additional_args=arguments)
    env.reset()
    (images,) = env.get_steps("Visual?team=0")[0].obs
    assert (images.shape, images.dtype, images.max()) == ((8, 3, 36, 36), np.float32, 1)
    with pytest.raises(UnityCommunicatorStoppedException):
        env.step()
    socket.create_server(("127.0.0.1", port)).close()
    env.close()


def test_a_script_that_forgets_to_close_still_ends_its_game(build, port):
    code = (
        "import sys; from gearstick.unity import *; e = UnityEnvironment(sys.argv[1], 0, int(sys.argv[2])); e.reset()"
    )
    script = subprocess.run([sys.executable, "-c", code, build.path, str(port)], capture_output=True, timeout=120)
    assert (script.returncode, script.stderr) == (0, b"")
    assert [report["ended"] for report in build.reports()] == ["closed"]
