"""Bad indices and divisors raise an error, and never reach memory that is not the step's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from gearstick.compiler.bursts import Rows, run_in_turn
from tests.compiler.steps import assert_native, fenced, step, use_fences

ROWS, COLUMNS = 5, 19
TABLE = np.arange(ROWS * COLUMNS, dtype=np.float32).reshape(ROWS, COLUMNS)


def everywhere(index):
    return index[:, None].expand(-1, COLUMNS)


def gradient_of_a_lookup(table, index):
    table = table.detach().requires_grad_()
    return torch.autograd.grad(table[index].square().sum(), table)[0]


USES = {
    "index": lambda table, index: table[index],
    "index_select": lambda table, index: table.t().index_select(1, index),
    "gather": lambda table, index: table.gather(0, everywhere(index)),
    "computed index": lambda table, index: table.exp()[index.clamp(-(2**40), 2**40).double().long()],
    "gradient": gradient_of_a_lookup,
    "scatter": lambda table, index: table.scatter_(0, everywhere(index), 1.0),
    "scatter_add": lambda table, index: table.scatter_add_(0, everywhere(index), table[:3] * 2),
    "index_add": lambda table, index: table.index_add_(0, index, table[:3] * 2),
    "index_put": lambda table, index: table.index_put_((index,), table[:3] * 2),
}


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("use", USES)
def test_an_index_out_of_range_raises_and_the_step_goes_on(use, side, monkeypatch):
    use_fences(monkeypatch, side)
    table, good = fenced(TABLE, side), np.array([4, 0, 2])
    tensor = torch.from_numpy(table)
    compiled = step(lambda batch: {"y": USES[use](tensor, batch["index"])})
    expected = compiled({"index": good})["y"]
    for bad in (ROWS, -ROWS - 1, 1000, -1000, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(IndexError):
            compiled({"index": np.array([1, bad, 3])})
    table[...] = TABLE
    assert_array_equal(compiled({"index": good})["y"], expected)
    assert_native(compiled)


def test_a_choice_of_minus_1_is_not_taken_for_the_last():
    compiled = step(lambda batch: {"y": torch.from_numpy(TABLE).gather(0, everywhere(batch["index"]))})
    compiled({"index": np.array([0])})
    with pytest.raises(IndexError):
        compiled({"index": np.array([-1])})
    assert_native(compiled)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder])
def test_dividing_a_whole_number_by_0_raises(divide, dtype):
    compiled, a = step(lambda batch: {"y": divide(batch["a"], batch["b"])}), np.full(9, 7, dtype)
    first = compiled({"a": a, "b": a - 3})["y"]
    with pytest.raises(IndexError, match="divided a whole number by 0"):
        compiled({"a": a, "b": np.arange(9, dtype=dtype)})
    assert_array_equal(compiled({"a": a, "b": a - 3})["y"], first)
    assert_native(compiled)


def test_the_one_quotient_that_overflows_does_not_end_the_process():
    compiled = step(lambda batch: {"quotient": batch["a"] // batch["b"], "rest": batch["a"] % batch["b"]})
    compiled({"a": np.array([1]), "b": np.array([1])})
    result = compiled({"a": np.array([-(2**63)]), "b": np.array([-1])})
    assert (result["quotient"], result["rest"]) == (-(2**63), 0)
    assert_native(compiled)


def lookup(**options):
    table = torch.tensor([10.0, 11.0, 12.0])
    return step(lambda batch: {"y": table[batch["index"]]}, **options)


def test_a_fault_in_a_burst_raises_once():
    steps = [lookup(), lookup()]
    good, bad = ({"index": Rows.stacked(np.array(index))} for index in ([[0], [2]], [[3], [3]]))
    run_in_turn(steps, good)
    with pytest.raises(IndexError):
        run_in_turn(steps, bad)
    assert run_in_turn(steps, good)["y"].tolist() == [[10], [12]]
    assert_native(*steps)


def test_a_fault_does_not_linger_in_the_padding_of_later_calls():
    compiled = lookup(batched=True)
    for rows in (1, 4):
        compiled({"index": np.zeros(rows, np.int64)})
    with pytest.raises(IndexError):
        compiled({"index": np.array([0, 0, 0, 3])})
    assert compiled({"index": np.array([2, 1, 0])})["y"].tolist() == [12, 11, 10]
    assert_native(compiled)
