"""Every algorithm and feature on a GPU. Without one these are skipped."""

from pathlib import Path

import pytest
import torch

import gearstick as gs
from tests.algorithms.known_answers import Answer, Everything, Picture
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import every_algorithm, suited, train
from tests.learn.project import Project

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

DEMO = str(Path(__file__).parents[1] / "saved_runs/format-1/platform.demo")
MEMORY = {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}}}


@every_algorithm
def test_it_learns_a_known_answer(algorithm):
    task = suited(Answer, algorithm)

    def score(seed):
        return train(task, algorithm, 3000, seed=seed, device="cuda").evaluate(episodes=64).mean_return

    assert_median_above(0.8, score)


@every_algorithm
@pytest.mark.parametrize(("task", "settings"), [(Everything, MEMORY), (Picture, {"threaded": True})])
def test_a_run_moves_between_the_gpu_and_the_cpu_and_is_exported(algorithm, task, settings, tmp_path, caplog):
    for steps, device in ((400, "cuda"), (800, "cpu"), (1200, "cuda")):
        options = {"device": device, "out": tmp_path, "resume": steps > 400}
        assert train(suited(task, algorithm), algorithm, steps, settings, **options).trained_steps >= steps
    assert (tmp_path / "model.onnx").exists() and "gearstick export" not in caplog.text


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_reward_models_and_cloning_learn_beside_the_policy(algorithm, tmp_path):
    assert gs.clone(DEMO, algorithm=algorithm, out=tmp_path, device="cuda").held_out.steps > 0
    signals = {"curiosity": {}, "rnd": {}, "gail": {"demo_path": DEMO, "use_vail": True}}
    settings = {"init_path": tmp_path, "reward_signals": signals, "behavioral_cloning": {"demo_path": DEMO}}
    reports = []
    train("gearstick/Platform-v0", algorithm, 1500, settings, device="cuda", callback=reports.append)
    logged = {name for report in reports for name in report.metrics}
    assert logged >= {"curiosity_forward_loss", "rnd_loss", "gail_loss", "cloning_loss"}


@pytest.mark.parametrize("algorithm", ["poca", "maddpg"])
def test_teams_train(algorithm):
    assert train("gearstick/Heist-v0", algorithm, 600, envs=4, device="cuda").evaluate(episodes=2).episodes == 2


def test_learn_plays_against_itself_and_exports_for_unity(tmp_path):
    project = Project(tmp_path)
    project.configure(self_play={"save_steps": 200, "swap_steps": 100})
    assert project.learn("--torch-device", "cuda", game="--scene duel") == 0
    assert (project.run / "Duel.onnx").exists()
