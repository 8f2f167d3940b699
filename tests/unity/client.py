"""Unity's end of the socket, for tests that script every message themselves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gearstick.core import WORKER_SHIFT
from gearstick.unity.messages import wire
from tests.unity.player import dial
from tests.unity.scenes import vector

KEY = "Walker?team=0"


def record(agent, *observations, **fields):
    """A serialised AgentInfo. By default its one sensor reads the agent's id."""
    return wire.AgentInfo(id=agent, observations=observations or [vector([agent])], **fields).SerializeToString()


def brain(key=KEY, continuous=1, branches=(3,)):
    spec = {"continuous_size": continuous, "discrete_size": len(branches), "branch_sizes": branches}
    return {"name": key, "action_spec": spec}


def message(records=None, brains=(), side_channel=b""):
    infos = [{"key": key, "value": {"records": sent}} for key, sent in (records or {}).items()]
    output = {"step": {"infos": infos, "side_channel": side_channel}, "init": {"brains": brains}}
    return wire.Message(header={"status": 200}, output=output).SerializeToString()


def hello(protocol="1.5.0", package="3.0.0"):
    init = {"protocol_version": protocol, "package_version": package}
    return wire.Message(header={"status": 200}, output={"init": init}).SerializeToString()


GOODBYE = wire.Message(header={"status": 400}).SerializeToString()


class Client:
    """Makes its calls one after another, as Unity does, while the test's thread runs the trainer."""

    def __init__(self, port, host="127.0.0.1"):
        self._channel, self._exchange = dial(port, host)
        self._thread = ThreadPoolExecutor(1)

    def close(self):
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._channel.close()

    def call(self, request):
        """The future of the reply's bytes."""
        return self._thread.submit(self._exchange, request, timeout=60)

    def shake_hands(self, **versions):
        greeting = self._thread.submit(self._exchange, hello(**versions), timeout=60, wait_for_ready=True)
        return greeting, self.call(message())

    def report(self, *records, **rest):
        return self.call(message({KEY: records}, **{"brains": [brain()]} | rest))


def reply(future):
    return wire.Message.FromString(future.result(30))


def actions_in(future):
    """By key, each agent's continuous and discrete values."""
    entries = reply(future).input.step.actions
    return {entry.key: [(a.continuous[:], a.discrete[:]) for a in entry.value.actions] for entry in entries}


def next_tick(env):
    """The next tick that is not just silence."""
    for _ in range(240):
        tick = env.receive()
        if tick.reports or tick.lost_workers or tick.stats:
            return tick
    raise AssertionError("a minute of silence")


def answer(env, tick):
    """Zeros, and the first legal choice of each branch."""
    actions = {}
    for stream, (_, deciding) in tick.reports.items():
        if deciding:
            spec = env.behaviors[stream.behavior].action_spec
            actions[stream] = spec.empty_action(len(deciding))
            if deciding.mask is not None:
                branches = np.split(deciding.mask, np.cumsum(spec.discrete_branches)[:-1], axis=1)
                actions[stream].discrete[:] = np.stack([branch.argmax(axis=1) for branch in branches], axis=1)
    env.send(actions)


def play(env):
    """Tick after tick, each already answered."""
    while True:
        tick = next_tick(env)
        answer(env, tick)
        yield tick


def workers_in(tick):
    ids = [report.deciding.agent_id for report in tick.reports.values() if report.deciding]
    return set((np.concatenate(ids) >> WORKER_SHIFT).tolist()) if ids else set()


def play_until_heard(env, *workers):
    missing = set(workers)
    for tick in play(env):
        if not (missing := missing - workers_in(tick)):
            return
