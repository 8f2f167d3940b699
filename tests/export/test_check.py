"""The check that a model must pass, on models that are wrong in known ways."""

import numpy as np
import pytest
import torch

from gearstick.compiler.values import UntranslatableError
from gearstick.export.checks import ROWS, check_model
from gearstick.export.graph import batched_model


def act(inputs, score_error=0.0, value_error=0.0, amount_error=0.0):
    """The errors are in the row whose "wrong" is 1. The value depends on the choice, as in a hybrid action."""
    wrong = inputs["wrong"]
    choice = (inputs["scores"] + wrong * torch.tensor([0.0, score_error])).argmax(-1, keepdim=True)
    values = torch.cat([choice.float() * 0.5 + wrong * value_error, 1000 + wrong], -1)
    return {
        "choice": choice + 5000,
        "values": values,
        "amount": (inputs["wanted"] + wrong * amount_error).round().long(),
    }


def check(lead, amount=2.0, **errors):
    """In the last row the first choice has this `lead`."""
    examples = {"scores": np.tile([1.0, 0.0], (ROWS, 1)), "wanted": np.full((ROWS, 1), amount)}
    examples["scores"][-1, 1] = 1 - lead
    examples["wrong"] = np.eye(ROWS)[:, -1:]
    examples = {name: x.astype(np.float32) for name, x in examples.items()}
    check_model(batched_model(lambda inputs: act(inputs, **errors), examples), act, examples, sampled=set())


@pytest.mark.parametrize(
    ("lead", "errors", "output"),
    [
        (1, {"score_error": 2}, "choice"),
        (0.01, {"score_error": 0.02}, "choice"),
        (1, {"value_error": 0.1}, "values"),
        (1, {"amount_error": 1}, "amount"),
        (1e-6, {"value_error": 7}, "values"),  # A tie excuses only the other choice's own value.
        (1e-6, {"value_error": 0.5}, "values"),  # And only together with that choice.
    ],
)
def test_one_wrong_row_is_refused(lead, errors, output):
    with pytest.raises(UntranslatableError, match=f"{output} differs"):
        check(lead, **errors)


def test_rounding_may_tip_a_near_tie():
    check(1e-6, score_error=2e-6)
    check(1, amount=2.499999, amount_error=2e-6)
    check(1e-6, amount=2.499999, score_error=2e-6, amount_error=2e-6)
