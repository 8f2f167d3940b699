"""`hidden_units` as a list: a width for each layer."""

import pytest
import torch
from torch import nn

from gearstick.algorithms.sizes import count_weights
from gearstick.api.defaults import tuned_settings
from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from gearstick.networks import Policy
from gearstick.networks.critics import QNetwork
from gearstick.networks.groups import CounterfactualCritic
from gearstick.settings import NetworkSettings, read_overrides

SPEC = BehaviorSpec((ObservationSpec((5,)),), ActionSpec(2, (3,)))


def shapes(network):
    return [(layer.in_features, layer.out_features) for layer in network.modules() if isinstance(layer, nn.Linear)]


def read(*assignments):
    overrides = read_overrides(None, [f"network_settings.{assignment}" for assignment in assignments])
    return tuned_settings(overrides, "ppo", SPEC, 1000).network_settings


def test_policies_and_critics_have_the_listed_widths():
    policy = Policy(SPEC, read("hidden_units=[12, 7, 4]", "condition_on_choice=false"))
    assert shapes(policy.body) == [(5, 12), (12, 7), (7, 4)]
    assert shapes(QNetwork(5, policy, 1, layer_norm=False)) == [(5, 12), (12, 7), (7, 4), (4, 1 + 3)]
    assert count_weights(SPEC, policy.settings) == 5 * 12 + 12 * 7 + 7 * 4 + 4 * (3 + 2)


def test_a_group_critic_attends_at_the_first_width_and_ends_at_the_last():
    critic = CounterfactualCritic(SPEC.observation_specs, 0, 3, NetworkSettings(hidden_units=[12, 7]))
    assert shapes(critic.layers) == [(24, 7)]
    assert critic([torch.ones(6, 2, 5)], None, torch.ones(6, 2, 3), torch.ones(6, 2)).shape == (2, 6, 7)


@pytest.mark.parametrize("text", ["0", "[]", "[8, 0]", "[8, wide]", "[[8]]", "{pi: [8]}", str([1] * 1001)])
def test_widths_that_make_no_network_are_refused(text):
    with pytest.raises(ConfigError, match=r"network_settings\.hidden_units: (expected|a layer's width)"):
        read(f"hidden_units={text}")
