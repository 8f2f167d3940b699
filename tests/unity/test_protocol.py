"""Scripted conversations over a real socket, with the test as the Editor."""

import socket
import sys

import numpy as np
import psutil
import pytest

from gearstick.core import ActionSpec, ActionTuple, ObservationType, Stream
from gearstick.unity import (
    UnityActionException,
    UnityCommunicationException,
    UnityEnvironmentException,
    UnityTimeOutException,
    connection,
    server,
)
from tests.unity.client import (
    KEY,
    actions_in,
    answer,
    brain,
    hello,
    message,
    next_tick,
    record,
    reply,
)
from tests.unity.player import frame, stat_frame
from tests.unity.scenes import vector

WALKER = Stream("Walker")
RESET = 1


def test_the_handshake_a_step_and_the_goodbye(players, port, connect):
    env, unity = players(seed=-5, num_areas=3), connect(port)
    greeting, first_command = unity.shake_hands(package="2.0.1")
    step, last = unity.report(record(0)), unity.report(record(0))
    answer(env, next_tick(env))
    env.close()
    init = reply(greeting).input.init
    assert (init.seed, init.num_areas, init.protocol_version) == (-5, 3, "1.5.0")
    assert len(init.capabilities.ListFields()) == 7
    assert env.package_version == "2.0.1"
    assert reply(first_command).input.step.command == RESET
    assert actions_in(step) == {KEY: [([0], [0])]}
    assert last.result().hex() == "0a03089003"  # status 400, and no body


def test_bytes_made_by_unitys_own_classes(editor):
    env, unity = editor
    step = unity.call(
        bytes.fromhex(
            "0a0308c80112740a5912570a08413f7465616d3d32124b0a203d000000404001480150076a130a010122060a04"
            "0000c03f32010138014201730a273d0000003f50075a0201006a130a010122060a04000000c032010138014201"
            "7370037d000080bf12172a153a08413f7465616d3d3240014a07080110011a0102"
        )
    )
    ended, deciding = next_tick(env).reports[Stream("A", 2)]
    assert env.behaviors["A"].action_spec == ActionSpec(1, (2,))
    assert env.behaviors["A"].observation_specs[0].observation_type is ObservationType.GOAL_SIGNAL
    assert (ended.agent_id, ended.obs[0], ended.reward, ended.terminated) == (7, 1.5, 2, False)
    assert (deciding.agent_id, deciding.obs[0], deciding.reward) == (7, -2, 0.5)
    assert (deciding.group_id, deciding.group_reward, deciding.mask.tolist()) == (3, -1, [[False, True]])
    env.send({Stream("A", 2): ActionTuple([[0.25]], [[1]])})
    assert step.result().hex() == "0a0308c8011a1b0a190a170a08413f7465616d3d32120b0a0932040000803e3a0101"


def test_a_message_of_endings_alone_gets_an_empty_but_present_input(editor):
    env, unity = editor
    step = unity.call(message({KEY: [record(1, done=True)], "Unborn?team=0": []}, [brain()]))
    tick = next_tick(env)
    assert list(tick.reports) == [WALKER]
    assert (tick.reports[WALKER].ended.terminated.tolist(), tick.reports[WALKER].deciding) == ([True], None)
    env.send({})
    assert step.result().endswith(b"\x1a\x02\x0a\x00")


def test_actions_follow_the_order_of_the_decisions(editor):
    env, unity = editor
    step = unity.report(record(5), record(2, done=True), record(2), record(0), brains=[brain(branches=[3, 5000])])
    ended, deciding = next_tick(env).reports[WALKER]
    assert (ended.agent_id.tolist(), deciding.agent_id.tolist()) == ([2], [5, 2, 0])
    env.send({WALKER: ActionTuple([[0.5], [-1], [0]], [[1, 4999], [2, 128], [0, 0]])})
    assert actions_in(step) == {KEY: [([0.5], [1, 4999]), ([-1], [2, 128]), ([0], [0, 0])]}


def test_a_decision_followed_by_its_ending_keeps_its_slot_and_its_reward(editor):
    env, unity = editor
    step = unity.report(record(1, reward=1, action_mask=[1, 1, 0]), record(1, reward=2, done=True), record(4))
    ended, deciding = next_tick(env).reports[WALKER]
    assert (ended.agent_id.tolist(), ended.reward.tolist(), deciding.agent_id.tolist()) == ([1], [3], [4])
    env.send({WALKER: ActionTuple([[0.5]], [[1]])})
    assert actions_in(step) == {KEY: [([0], [2]), ([0.5], [1])]}


@pytest.mark.parametrize(
    ("done", "ending", "decision"),
    [([False, False], None, 3), ([True, True], 1, None), ([True, False, False], 1, 6), ([True, False, True], 1, None)],
)
def test_an_agent_that_reports_again_is_shown_ending_and_deciding_once_at_most(editor, done, ending, decision):
    env, unity = editor
    unity.report(*(record(1, done=each, reward=2**n) for n, each in enumerate(done)))
    rewards = [None if steps is None else steps.reward.item() for steps in next_tick(env).reports[WALKER]]
    assert rewards == [ending, decision]


def test_masks_are_inverted_and_a_branch_with_nothing_legal_is_opened(editor, caplog):
    env, unity = editor
    masked = record(0, action_mask=[1, 0, 1, 1])
    unity.report(masked, record(1), record(2, done=True, action_mask=[1] * 4), brains=[brain(branches=[2, 2])])
    ended, deciding = next_tick(env).reports[WALKER]
    assert deciding.mask.tolist() == [[False, True, True, True], [True] * 4]
    assert ended.mask is None
    assert "'Walker' masked every choice of branch 1" in caplog.text


def test_names_are_free_text_and_teams_are_separate_streams(editor):
    env, unity = editor
    keys = ["My Behavior?team=1", "My Behavior?team=-2", "../x", "a?team=b?team=3"]
    step = unity.call(message({key: [record(n)] for n, key in enumerate(keys)}, [brain(key) for key in keys]))
    tick = next_tick(env)
    assert list(tick.reports) == [("My Behavior", 1), ("My Behavior", -2), ("../x", 0), ("a?team=b", 3)]
    assert list(env.behaviors) == ["My Behavior", "../x", "a?team=b"]
    answer(env, tick)
    assert list(actions_in(step)) == keys


@pytest.mark.parametrize(("continuous", "actions"), [(1, ActionTuple([[0.5, -1]])), (0, ActionTuple(None, [[1]]))])
def test_old_packages_get_their_actions_in_the_deprecated_field(players, port, connect, continuous, actions):
    env, unity = players(), connect(port)
    unity.shake_hands(protocol="1.2.0", package="1.6.0")
    old = {"name": KEY, "deprecated_sizes": [2], "deprecated_is_continuous": continuous}
    step, _ = unity.report(record(0), brains=[old]), unity.call(b"")
    next_tick(env)
    env.send({WALKER: actions})
    assert reply(step).input.step.actions[0].value.actions[0].deprecated == ([0.5, -1] if continuous else [1])


def test_a_reset_after_receive_goes_in_place_of_the_actions(editor):
    env, unity = editor
    step = unity.report(record(0))
    next_tick(env)
    env.set_parameters({"mass": 2})
    env.reset()
    sent = reply(step).input.step
    assert (sent.command, len(sent.actions)) == (RESET, 0)
    assert b"mass" in sent.side_channel


def test_a_reset_after_send_drops_the_records_under_way_but_not_their_statistics(editor):
    env, unity = editor
    unity.report(record(0))
    stale = unity.report(record(1), side_channel=frame(bytes(16), b"the game's own") + stat_frame("score", 4))
    unity.report(record(2))
    answer(env, next_tick(env))
    env.reset()
    ticks = [next_tick(env)]
    if not ticks[0].reports:
        ticks.append(next_tick(env))
    assert ticks[0].stats == [("score", 4, "mean")]
    assert ticks[-1].reports[WALKER].deciding.agent_id.tolist() == [2]
    assert reply(stale).input.step.command == RESET


def test_a_message_over_grpcs_usual_4_mib_is_taken(editor):
    env, unity = editor
    unity.report(*[record(n, vector(range(10_000))) for n in range(120)])
    (floats,) = next_tick(env).reports[WALKER].deciding.obs
    np.testing.assert_array_equal(floats, np.tile(np.arange(10_000), (120, 1)))


def test_an_editor_that_never_plays_times_out(players, port):
    with pytest.raises(UnityTimeOutException, match=rf"within 0.1 s. Press Play \(its port: {port}\)"):
        next_tick(players(timeout_wait=0.1))


def test_another_major_version_is_refused(players, port, connect):
    env = players()
    connect(port).call(hello(protocol="2.0.0"))
    with pytest.raises(UnityEnvironmentException, match=r"speaks protocol '2\.0\.0'"):
        next_tick(env)


@pytest.mark.parametrize(
    ("sent", "error", "expected"),
    [
        (b"\xff" * 9, UnityCommunicationException, "The Unity Editor: the data is malformed"),
        (b"", UnityCommunicationException, "malformed"),
        (message({KEY: [record(0)]}, [brain()])[:-3], UnityCommunicationException, "malformed"),
        (message({KEY: [b"\xff"]}, [brain()]), UnityCommunicationException, "'Walker': the data is malformed"),
        (bytes(2000), UnityCommunicationException, "sent 2,000 bytes at once, over the limit of 1,000"),
        (message({KEY: [record(0)]}), UnityCommunicationException, "without describing it"),
        (message({}, [brain(branches=[0])]), UnityEnvironmentException, "Walker.*branches of 1 or more"),
        (
            message({"A?team=0": [record(0)], "A?team=1": [record(1)]}, [brain("A?team=0"), brain("A?team=1", 2)]),
            UnityEnvironmentException,
            "Give its teams the same actions",
        ),
    ],
    ids=["garbage", "empty", "cut short", "bad record", "oversized", "no brain", "empty branch", "teams differ"],
)
def test_a_bad_message_is_refused_and_unity_is_told_to_stop(editor, monkeypatch, sent, error, expected):
    monkeypatch.setattr(connection, "MAX_MESSAGE_BYTES", 1000)
    env, unity = editor
    refused, _ = unity.call(sent), unity.call(b"")
    with pytest.raises(error, match=expected):
        next_tick(env)
    env.close()
    assert reply(refused).header.status == 400


def test_a_vast_message_is_refused_by_grpc_and_the_limit_is_named(players, port, connect, monkeypatch):
    for module in (server, connection):
        monkeypatch.setattr(module, "MAX_MESSAGE_BYTES", 1000, raising=False)
    env, unity = players(), connect(port)
    unity.shake_hands()
    refused = unity.call(bytes(1 << 20))
    with pytest.raises(UnityCommunicationException, match=r"a message over the limit of 1,000 bytes.*PNG"):
        next_tick(env)
    unity.call(b"")
    assert "larger than max" in str(refused.exception(30))


def test_actions_of_the_wrong_shape_never_reach_unity(editor):
    env, unity = editor
    unity.report(record(0), record(1))
    next_tick(env)
    with pytest.raises(UnityActionException, match=r"'Walker' needs continuous actions of shape \(2, 1\).*\(1, 1\)"):
        env.send({WALKER: ActionTuple([[0]], [[0]])})


def listening_on(port):
    sockets = psutil.Process().net_connections("tcp")
    return {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.laddr.port == port and s.status == "LISTEN"}


def test_it_listens_on_both_loopbacks_and_nowhere_else(players, port):
    env = players()
    hosts = ["127.0.0.1", "::1"] if server._has_ipv6_loopback() else ["127.0.0.1"]
    assert listening_on(port) == set(hosts)
    env.close()
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_listen_address_adds_an_address(players, port, connect):
    env, unity = players(listen_address="127.0.0.2"), connect(port, "127.0.0.2")
    unity.shake_hands()
    unity.report(record(0))
    assert WALKER in next_tick(env).reports
    assert "127.0.0.1" in listening_on(port)


def test_unity_can_connect_while_the_trainer_is_busy(players, port):
    """Unity dials once, and gives up unless HTTP/2's opening frame comes within 20 seconds."""
    players()
    with socket.create_connection(("127.0.0.1", port), timeout=10) as unity:
        assert unity.recv(9)[3] == 4  # SETTINGS
