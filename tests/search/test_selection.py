"""The arithmetic of the trees, against values worked out on paper."""

from math import exp, log

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gearstick.algorithms.alphazero import a0c_loss
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.search.gumbel import Gumbel, completed_q, halving, sigma, softmax
from gearstick.search.proofs import ProvingTrees
from gearstick.search.puct import PUCT
from gearstick.search.tree import Trees


def root(priors, value=0.0, simulations=32):
    trees = Trees(1, simulations, len(priors))
    trees.add(1)
    trees.logits[0], trees.value[0] = [log(each) if each else MASKED_LOGIT for each in priors], value
    return trees


def paying(trees, reward_of):
    """Every candidate of the root ends the episode. `reward_of` is given the candidate and its earlier visits."""

    def visit(edges):
        leaves = trees.add(len(edges))
        trees.edge_in[leaves] = edges
        trees.reward[leaves] = [reward_of(edge, trees.visits[0, edge]) for edge in edges]
        trees.back_up(leaves)

    return visit


def test_the_improved_policy_of_a_fixed_tree():
    logits, visits, q = np.log([0.5, 0.3, 0.2]), np.array([1.0, 3.0, 0.0]), np.array([0.2, 1.0, 0.0])
    # The visited two average (0.5 × 0.2 + 0.3 × 1) / 0.8 = 0.5, which mixes with the value 0 as 4 to 1.
    completed = completed_q(logits, visits, q, np.array(0.0))
    assert_allclose(completed, [0.2, 1.0, 0.4])
    # They span 0.8, and so become 0, 1 and 1/4, times (50 + 3) × 0.1.
    weights = np.array([0.5, 0.3 * exp(5.3), 0.2 * exp(5.3 / 4)])
    assert_allclose(softmax(logits + sigma(completed, visits, 0.1, 1e-8)), weights / weights.sum())


def test_a_search_gives_that_policy_and_never_visits_an_illegal_candidate():
    trees = root([0.6, 0.0, 0.3, 0.1])
    rewards = [0.0, 9.0, 0.5, 1.0]
    verdict = Gumbel(16, 0.1).run(trees, 7, paying(trees, lambda k, _: rewards[k]), np.zeros((1, 4)), 1e-8)
    assert trees.visits[0].tolist() == [1, 0, 3, 3]  # all three, and then the better two twice
    weights = np.array([0.6, 0.0, 0.3 * exp(5.3 / 2), 0.1 * exp(5.3)])
    assert_allclose(verdict.target[0], weights / weights.sum())
    assert verdict.choice.tolist() == [3]


@pytest.mark.parametrize(
    ("candidates", "simulations", "sweeps"),
    [(16, 32, (16, 8, 4, 4)), (4, 17, (4, 4, 2, 2, 2, 2, 1)), (7, 3, (3,)), (1, 32, (1,))],
)
def test_halving_spends_the_simulations_on_fewer_and_fewer(candidates, simulations, sweeps):
    assert halving(candidates, simulations) == sweeps


def test_returns_are_discounted_and_change_sign_with_the_turn():
    trees = root([0.5, 0.5])
    child, grandchild = trees.add(2)
    trees.edge_in[[child, grandchild]] = 1, 2 * child
    trees.reward[[child, grandchild]], trees.discount[[child, grandchild]] = (1, 2), (-0.5, 0.5)
    trees.value[grandchild] = 8
    trees.back_up(np.array([grandchild]))
    assert trees.q(np.array([0, child])).tolist() == [[0, 1 - 0.5 * 6], [2 + 0.5 * 8, 0]]


def test_one_winning_reply_refutes_a_move_that_looked_good():
    trees = ProvingTrees(1, 8, 3)
    trees.set_estimates(trees.add(1), np.zeros(1), np.log([[0.98, 0.01, 0.01]]))

    def grow(edge, value=0.0, reward=0.0):
        node = trees.add(1)
        trees.set_estimates(node, np.array([value]), np.zeros((1, 3)))
        trees.child[edge], trees.edge_in[node], trees.discount[node] = node[0], edge, -1
        trees.reward[node], trees.is_solved[node] = reward, bool(reward)
        trees.back_up(node)

    grow(0, value=-0.6)
    grow(3, value=0.8)
    assert_allclose(trees.q(np.array([0]))[0, 0], (0.6 + 0.8) / 2)
    assert (trees.onward(np.array([1])) > MASKED_LOGIT).tolist() == [[False, True, True]]
    grow(4, reward=1)
    assert trees.q(np.array([0]))[0, 0] == pytest.approx(-1) and trees.is_solved[1]
    assert_allclose(np.exp(trees.contending(np.array([0]))), [[0, 0.107, 0.107]])  # 0.7 × 0.01 + 0.3 / 3


def test_luck_that_the_finalists_share_does_not_favour_those_that_dropped_out():
    trees = root([0.25] * 4)
    trees.has_chance[:] = True
    visit = paying(trees, lambda k, earlier: k - 100 * (earlier > 0))
    verdict = Gumbel(4, 0.1).run(trees, 8, visit, np.zeros((1, 4)), 1e-8)
    assert_allclose(np.diff(trees.q(np.array([0]))[0]), 1)
    assert verdict.target[0].argmax() == 3


def test_puct_opens_a_candidate_for_each_square_of_visits():
    trees = root([0.125] * 8)
    verdict = PUCT(0.1, 0.5).run(trees, 10, paying(trees, lambda k, _: k == 1), np.zeros((1, 8)), 1e-8)
    assert trees.visits[0].tolist() == [1, 7, 1, 1, 0, 0, 0, 0]  # new ones at the 2nd, the 5th and the 10th visit
    assert verdict.choice.tolist() == [1]


def test_the_loss_of_a0c_moves_the_density_towards_the_counts():
    log_prob = torch.tensor([[0.0], [0.0], [5.0]], requires_grad=True)  # The third was not tried.
    a0c_loss(log_prob, torch.tensor([[0.8], [0.2], [0.0]])).sum().backward()
    assert_allclose(log_prob.grad[:, 0], [-log(2) / 2, log(2) / 2, 0], rtol=1e-5)  # each gap is ± log(4) / 2
