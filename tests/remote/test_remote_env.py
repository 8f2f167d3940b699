"""The remote's bookkeeping, with hosts that finish in an order which the test chooses."""

from gearstick.envs import EnvConfig
from gearstick.training.loop import Loop, Observer
from gearstick.training.remote.host import Host
from gearstick.training.remote.remote_env import RemoteEnv
from tests.algorithms.known_answers import Everything
from tests.algorithms.suite import make_learner


class EnvOpener:
    def open(self, life):
        return EnvConfig(Everything, 4, 4, seed=life).open()

    def describe(self, env):
        return None


class Scheduled:
    """`order_of_finishing` holds host numbers, negated where the host is restarted first."""

    count = 2

    def __init__(self, order_of_finishing):
        self.finishing, self.requests, self.hosts = list(order_of_finishing), {}, [Host(EnvOpener(), n) for n in (0, 1)]

    def request(self, host, request):
        self.requests[host] = request

    def collect(self, timeout):
        if not self.finishing:
            return None
        host = abs(turn := self.finishing.pop(0))
        if turn < 0:
            self.hosts[host] = Host(EnvOpener(), host)
        return host, self.hosts[host].play(self.requests.pop(host), lambda: False)


def replay(order_of_finishing, observers=()):
    """Each rollout has 8 ticks of 4 agents, whose episodes last 20 steps. Nothing is learned."""
    hosts = Scheduled(order_of_finishing)
    remote = RemoteEnv(hosts, seed=0)
    remote.specs |= EnvOpener().open(0).behaviors
    learner = make_learner(remote.behaviors["agent"], "ppo", 10**6)
    learner.update, remote.learners = lambda: None, {"agent": learner}
    Loop(remote, lambda *_: learner, observers, lambda: not (hosts.finishing or remote._ticks)).run()
    return learner


def test_an_episode_goes_on_from_one_rollout_to_the_next():
    learner = replay([0, 1, 1, 0, 0, 1])
    assert learner.steps == learner.algorithm.table.transitions == 2 * 4 * 23
    assert len(learner.statistics.recent_returns) == 8


def test_a_restarted_host_loses_only_the_steps_under_way():
    table = replay([0, 1, -1, 0]).algorithm.table
    assert table.transitions == 4 * (15 + 7 + 7)
    assert (table["age"] == 0).sum() == 4 * 3


def test_an_outdated_rollout_is_counted_but_not_learned_from():
    class Logged(Observer):
        def on_summary(self, loop, learner, summary):
            self.scalars = summary.scalars

    learner = replay([0] * 17 + [1, 1], [logged := Logged()])
    assert learner.steps - learner.algorithm.table.transitions == 4 * 8
    assert logged.scalars["outdated_rollouts"] == 1 / 19


def test_a_reset_discards_the_rollouts_under_way():
    class ResetOnce(Observer):
        ticks = 0

        def on_tick(self, loop):
            self.ticks += 1
            if self.ticks == 3:
                loop.reset_env()

    assert replay([0, 1, 0, 0, 1], [ResetOnce()]).algorithm.table.transitions == 4 * (2 + 7 + 7)
