from unittest.mock import patch

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.settings import TRAINERS
from tests.algorithms.known_answers import Masked
from tests.algorithms.seeds import assert_median_above


def test_the_example_algorithm_learns_a_masked_hybrid_task_and_is_saved_and_exported(tmp_path):
    def score(seed):
        gs.train(Masked, algorithm="rwr", steps=3000, seed=seed, out=tmp_path / str(seed), progress=False)
        assert (tmp_path / str(seed) / "model.onnx").exists()
        return gs.load(tmp_path / str(seed)).evaluate(Masked, episodes=16).mean_return

    with patch.dict(ALGORITHMS), patch.dict(TRAINERS):
        import examples.new_algorithm  # noqa: F401 (it registers itself)

        assert_median_above(0.85, score)
