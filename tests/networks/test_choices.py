"""The network that all the choices of a branch share."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import gearstick as gs
from gearstick.algorithms.defaults import network_defaults
from gearstick.core import ActionLayout, ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.core.actions import Rule
from gearstick.networks.choices import NOTHING, ChoiceScorer, common_places, descriptions, feature_places
from tests.algorithms.seeds import assert_median_above

ITEMS = np.arange(10)


@pytest.mark.parametrize(
    ("spec", "choices", "second_feature"),
    [
        (ObservationSpec((30,)), 10, 3 * ITEMS + 1),
        (ObservationSpec((30,)), 10, 10 + ITEMS),
        (ObservationSpec((32,)), 10, 2 + 3 * ITEMS + 1),  # after two common values
        (ObservationSpec((32,)), 10, 10 + ITEMS),  # before them
        (ObservationSpec((30,)), 11, [NOTHING, *(3 * ITEMS + 1)]),  # the first choice passes
        (ObservationSpec((30,)), 11, [*(3 * ITEMS + 1), NOTHING]),  # the last does
        (ObservationSpec((10,), categories=(3,) * 10), 10, 3 * ITEMS + 1),
        (ObservationSpec((32, 4), flagged=True), 10, 4 * ITEMS + 1),
        (ObservationSpec((3, 2, 5)), 10, 10 + ITEMS),
    ],
)
def test_each_usual_layout_has_its_columns(spec, choices, second_feature):
    assert list(second_feature) in feature_places(spec, choices).T.tolist()


def test_the_ends_of_a_vector_and_all_of_a_short_one_are_common():
    assert common_places(ObservationSpec((21,)), 10).tolist() == [0, 1, 2, 18, 19, 20]
    assert common_places(ObservationSpec((4,)), 10).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("observation", "choices", "expected"),
    [
        (ObservationSpec((40,)), 40, True),
        (ObservationSpec((40,)), 4, False),
        (ObservationSpec((4,)), 40, False),
        (ObservationSpec((1,), categories=(500,)), 10, False),
        (ObservationSpec((256,), text=True), 10, False),
        (ObservationSpec((3, 84, 84)), 18, False),
        (ObservationSpec((100_000,)), 100, False),
    ],
)
def test_train_scores_choices_only_where_the_observation_could_describe_them(observation, choices, expected):
    assert network_defaults(BehaviorSpec((observation,), ActionSpec(0, (choices,))))["score_choices"] is expected


def test_an_item_keeps_its_score_when_it_moves_and_other_branches_get_none():
    spec = BehaviorSpec((ObservationSpec((8, 2)),), ActionSpec(0, (3, 8, 8)))
    torch.manual_seed(0)
    scorer = ChoiceScorer(descriptions(spec.observation_specs, spec.layout), outputs=2)
    rows = torch.zeros(2, 8, 2)
    rows[0, 2] = rows[1, 5] = torch.tensor([1.0, -2.0])
    few, first, second = scorer(scorer.described([rows])).split([3, 8, 8], -1)
    assert few.shape == (2, 2, 3) and not few.any()
    assert first[0, :, 2].all() and torch.allclose(first[0, :, 2], first[1, :, 5])
    assert not torch.allclose(first, second)


def test_the_score_of_each_bit_of_a_count_goes_to_its_choice_of_one():
    branches = ActionLayout.plain(ActionSpec(0, (2,) * 24)).branches
    layout = ActionLayout(branches, (), (Rule("action", 24, 0, count=(1, 5)),))
    scorer = ChoiceScorer(descriptions([ObservationSpec((24,))], layout))
    off, on = scorer(torch.arange(1.0, 25)[None]).reshape(24, 2).T
    assert on.all() and not off.any()


class Best(gymnasium.Env):
    """Take the legal item of highest value, for a reward of 1."""

    action_space = spaces.Discrete(20)

    def __init__(self, as_list=False):
        self.as_list = as_list
        self.observation_space = spaces.Sequence(spaces.Box(0, 1, (1,))) if as_list else spaces.Box(0, 1, (20,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.legal = self.np_random.random(20, np.float32), self.np_random.permutation(20) < 12
        self.obs = tuple(self.values[:, None]) if self.as_list else self.values
        return self.obs, {"action_mask": self.legal}

    def step(self, action):
        assert self.legal[action]
        return self.obs, float(self.values[action] / self.values[self.legal].max()), True, False, {}


@pytest.mark.parametrize(("algorithm", "steps"), [("ppo", 1500), ("dqn", 600)])
def test_the_best_of_twenty_is_learned_from_a_few_tries_of_each(algorithm, steps):
    def score(seed):
        return gs.train(Best, algorithm=algorithm, steps=steps, seed=seed, progress=False).evaluate().mean_return

    assert_median_above(0.9, score)  # Guessing earns 0.54.


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_it_works_with_a_list_memory_and_a_shared_critic_and_is_exported(algorithm, tmp_path):
    sizes = (
        {"shared_critic": True, "num_epoch": 1, "buffer_size": 32} if algorithm == "ppo" else {"steps_per_update": 16}
    )
    settings = {
        "hyperparameters": sizes | {"batch_size": 16},
        "network_settings": {"memory": {"memory_size": 4}, "hidden_units": 4},
    }
    options = {"env_kwargs": {"as_list": True}, "compile": False, "progress": False}
    agent = gs.train(Best, algorithm=algorithm, steps=64, settings=settings, **options)
    agent.export(tmp_path / "model.onnx")  # This checks the file against the agent.
    assert np.isfinite(agent.explain(*Best(as_list=True).reset(seed=0)).value)
