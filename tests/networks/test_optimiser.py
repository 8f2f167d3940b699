import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gearstick.compiler import CompiledStep
from gearstick.core import GearstickError
from gearstick.networks import Adam, FlatParameters, flat_parameters

X = np.random.default_rng(0).standard_normal((8, 3), np.float32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def two_networks():
    """They share their middle layer."""
    shared = nn.Linear(4, 4)
    return nn.ModuleList(nn.Sequential(nn.Linear(3, 4), shared, nn.Tanh(), nn.Linear(4, 1)) for _ in range(2))


def loss(networks, x):
    return sum((network(x) - 1).square().mean() for network in networks)


def our_step(groups, compile, max_grad_norm=None):
    """One step of an optimiser for each group of networks."""
    optimisers = [Adam(group, max_grad_norm=max_grad_norm) for group in groups]

    def learn(batch):
        for group, optimiser in zip(groups, optimisers, strict=True):
            optimiser.minimise(loss(group, batch["x"]), 0.01)
        return {}

    return CompiledStep(learn, compile=compile, device=torch.device("cpu"), name="test")


def torchs_step(groups, max_grad_norm=None):
    modules = [nn.ModuleList(group) for group in groups]
    optimisers = [torch.optim.Adam(module.parameters(), 0.01) for module in modules]

    def learn():
        for module, optimiser in zip(modules, optimisers, strict=True):
            optimiser.zero_grad()
            loss(module, torch.from_numpy(X)).backward()
            nn.utils.clip_grad_norm_(module.parameters(), max_grad_norm or 1e9)
            optimiser.step()

    return learn


@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
def test_adam_takes_the_steps_of_torchs_own(max_grad_norm):
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    theirs, x = copy.deepcopy(ours), torch.randn(8, 3)
    our_adam, their_adam = Adam([ours], max_grad_norm=max_grad_norm), torch.optim.Adam(theirs.parameters(), 0.01)
    for target in range(10):
        our_adam.minimise((ours(x) - target).square().mean(), 0.01)
        their_adam.zero_grad()
        (theirs(x) - target).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or 1e9)
        their_adam.step()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("frozen", [None, "0.0", "0.1", "1.3"])
@pytest.mark.parametrize(
    ("grouped", "max_grad_norm"),
    [
        pytest.param(lambda a, b: [[a], [b]], 0.1, id="two optimisers"),
        pytest.param(lambda a, b: [[a, b]], None, id="two networks of one optimiser"),
        pytest.param(lambda a, b: [[a, a]], None, id="a network listed twice"),
        pytest.param(lambda a, b: [[nn.Sequential(*a[:3], *b[1:])]], 0.1, id="a layer applied twice"),
    ],
)
def test_shared_and_frozen_layers_train_as_with_torchs_adam(grouped, max_grad_norm, frozen, compile):
    ours = two_networks()
    if frozen:
        ours.get_submodule(frozen).requires_grad_(False)
    theirs = copy.deepcopy(ours)
    step, expected_step = our_step(grouped(*ours), compile, max_grad_norm), torchs_step(grouped(*theirs), max_grad_norm)
    for _ in range(10):
        step({"x": X})
        expected_step()
    assert step.compiled == compile
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_layer_that_is_frozen_midway_stops_at_once():
    ours = two_networks()[0]
    theirs = copy.deepcopy(ours)
    step, expected_step = our_step([[ours]], compile=False), torchs_step([[theirs]])
    for i in range(6):
        for network in (ours, theirs):
            network[1].requires_grad_(i < 3)
        step({"x": X})
        expected_step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_new_optimiser_leaves_a_compiled_step_training_the_layer_that_they_share():
    first, second = two_networks()
    step = our_step([[first]], compile=True)
    step({"x": X})
    Adam([second])
    before = second[1].weight.clone()
    step({"x": X})
    assert (second[1].weight != before).all()


def test_the_moments_follow_the_order_of_each_networks_parameters():
    first, second = nn.Linear(2, 1), nn.Linear(1, 1)
    optimiser = Adam([first, nn.Identity(), second])
    optimiser.minimise(first(torch.tensor([20.0, 30.0])).sum() + 4 * second(torch.tensor([5.0])).sum(), 0.01)
    assert list(optimiser.state_dict()) == ["mean0", "square0", "mean1", "square1", "decay"]
    # A tenth of the gradient: the weights', then the bias's.
    assert_close([optimiser.mean0, optimiser.mean1], [torch.tensor([2, 3, 0.1]), torch.tensor([2, 0.4])])


def test_a_target_follows_a_network_that_shares_a_layer():
    first, second = two_networks()
    target = copy.deepcopy(second)
    Adam([first])
    source, follower = FlatParameters(second), FlatParameters(target)
    source.write(torch.full([source.size], 5.0))
    follower.write(torch.ones(source.size))
    follower.move_towards(source, 0.25)
    assert all((parameter == 2).all() for parameter in target.parameters())
    assert (first[1].weight == 5).all()
    with pytest.raises(GearstickError, match="shares layers"):
        flat_parameters(second)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_flat_parameters_are_a_networks_own_memory_and_not_its_copys(duplicate):
    network = nn.Linear(2, 1)
    weights = flat_parameters(network)
    twin = duplicate(network)
    flat_parameters(twin).fill_(1)
    flat_parameters(network).fill_(3)
    assert weights.tolist() == [3, 3, 3]
    assert [network(torch.ones(2)).item(), twin(torch.ones(2)).item()] == [9, 3]
