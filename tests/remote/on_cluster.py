"""The tests that `test_ray.py` runs inside an isolated two-node cluster."""

import psutil
import pytest

import gearstick as gs
from benchmarks.local_cluster import local_cluster
from gearstick.reporting.curves import read_curves
from tests.algorithms.known_answers import Masked
from tests.algorithms.suite import train
from tests.learn.project import Project, curriculum


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        # Ray gives up on a node after five failed checks, which are usually three seconds apart.
        patch.setenv("RAY_health_check_period_ms", "300")
        with local_cluster(2, 1) as started:
            yield started


def test_a_run_goes_on_when_a_node_is_killed(cluster, tmp_path, caplog):
    def kill_a_node_and_see_its_host_return(report):
        if cluster.worker_nodes and report.steps > 500:
            cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        return "has been restarted" not in caplog.text or report.steps < 20_000

    class Local(Masked):
        """It can reach the actors only as code, and so can its argument."""

        def __init__(self, check):
            super().__init__()
            assert check()

    options = {"ray": cluster.address, "workers": 2, "out": tmp_path, "callback": kill_a_node_and_see_its_host_return}
    options |= {"env_kwargs": {"check": lambda: True}, "eval_every": 10_000}
    agent = train(Local, "ppo", 2_000_000, {"hyperparameters": {"learning_rate": 1e-3, "batch_size": 64}}, **options)
    assert "has been restarted" in caplog.text
    assert agent.evaluate().mean_return > 0.8
    assert read_curves(tmp_path, "policy_lag")["agent"][-1, 1] > 0
    assert read_curves(tmp_path, "eval/return")["agent"][-1, 1] > 0.8


def test_an_error_in_an_actor_shows_the_users_traceback(cluster):
    class Broken(Masked):
        def pay(self, action):
            return {}["no such key"]

    with pytest.raises(gs.GearstickError, match=r"(?s)in pay.*KeyError: 'no such key'"):
        train(Broken, "sac", 1000, ray=cluster.address, workers=1)


def test_unity_players_run_in_actors_and_get_their_lessons(cluster, tmp_path):
    project = Project(tmp_path)
    lessons = curriculum([1, 2], behavior="Quiz", measure="progress", threshold=0.1)
    project.configure({"prize": lessons}, max_steps=6000)
    assert project.learn("--ray", cluster.address) == 0
    (report,) = project.build.reports()
    assert report["parameters"] == {"prize": [1, 2]} and report["mean_return"]["Quiz"] > 1.2
    commands = [each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])]
    players = [command for command in commands if "tests.unity.player" in command]
    assert not players and (project.run / "Quiz.onnx").exists()
