from unittest.mock import patch

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.settings import TRAINERS
from tests.algorithms.known_answers import Masked


def test_the_example_algorithm_learns_a_masked_hybrid_task_and_is_saved_and_exported(tmp_path):
    with patch.dict(ALGORITHMS), patch.dict(TRAINERS):
        import examples.new_algorithm  # noqa: F401 (it registers itself)

        gs.train(Masked, algorithm="rwr", steps=3000, out=tmp_path, progress=False)
        assert gs.load(tmp_path).evaluate(Masked, episodes=16).mean_return > 0.85
    assert (tmp_path / "model.onnx").exists()
