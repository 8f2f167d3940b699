import pytest
import torch
import torch.nn.functional as F
from torch import distributions
from torch.testing import assert_close

from gearstick.maths import Beta, Discretised, Gaussian, Range, TanhGaussian

PARAMETERS = torch.tensor([[0.3, -1.0, 2.0], [-0.5, 0.0, -1.0]])
INF = float("inf")


def draw(family, parameters, count=100_000):
    return family.sample(parameters.expand(count, -1, -1), torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("family", "reference"),
    [
        (Gaussian(), distributions.Normal(PARAMETERS[0], PARAMETERS[1].exp())),
        (Beta(), distributions.Beta(*(1 + F.softplus(PARAMETERS)))),
    ],
)
def test_a_family_agrees_with_torchs_own(family, reference):
    raw = draw(family, PARAMETERS)
    assert_close(raw.mean(0), reference.mean, atol=0.01, rtol=0)
    assert_close(raw.std(0), reference.stddev, atol=0, rtol=0.01)
    assert_close(family.greedy(PARAMETERS), reference.mean)
    assert_close(family.log_prob(PARAMETERS, raw[:99]), reference.log_prob(raw[:99]), atol=1e-4, rtol=0)
    assert_close(family.entropy(PARAMETERS), reference.entropy(), atol=1e-4, rtol=0)


def test_the_tanh_gaussian_has_the_density_and_entropy_of_its_tanh():
    family, raw = TanhGaussian(), draw(TanhGaussian(), PARAMETERS)
    normal = distributions.Normal(PARAMETERS[0].double(), PARAMETERS[1].exp().double())
    expected = distributions.TransformedDistribution(normal, distributions.TanhTransform()).log_prob(
        raw.double().tanh()
    )
    assert_close(family.log_prob(PARAMETERS, raw), expected.float(), atol=1e-4, rtol=0)
    assert_close(family.entropy(PARAMETERS), -expected.mean(0).float(), atol=0.02, rtol=0)


@pytest.mark.parametrize("ordinal", [False, True])
def test_bins_are_drawn_as_the_paper_weighs_them(ordinal):
    logits = torch.tensor([0.5, -1.0, 1.0, 0.2])
    up, down = logits.sigmoid(), 1 - logits.sigmoid()
    weights = torch.stack([up[: i + 1].prod() * down[i + 1 :].prod() for i in range(4)]) if ordinal else logits.exp()
    family, expected = Discretised(4, ordinal=ordinal), weights / weights.sum()
    bins = torch.arange(4.0)[:, None]
    assert_close(family.log_prob(logits[:, None], bins).exp()[:, 0], expected)
    assert_close(draw(family, logits[:, None]).long()[:, 0].bincount() / 100_000, expected, atol=0.01, rtol=0)
    assert_close(family.to_unit(bins, None)[:, 0], torch.tensor([-1, -1 / 3, 1 / 3, 1]))


def test_a_clipped_gaussian_maps_three_deviations_onto_the_bounds():
    assert Gaussian(3.0).to_unit(torch.tensor([-9.0, 1.5, 3.0]), None).tolist() == [-1, 0.5, 1]


def test_open_and_huge_bounds_give_finite_values_of_any_size():
    bounds = Range(torch.tensor([2, -INF, 5, -INF, -1e10, 3]), torch.tensor([6, INF, INF, 5, 1e10, 3]), None, False)
    unit = torch.full((6,), 0.5)  # odds of 3
    assert_close(bounds.scale(unit), torch.tensor([5, 4 / 3, 8, 5 - 1 / 3, 4 / 3, 3]))
    assert_close(bounds.unscale(bounds.scale(unit))[:5], unit[:5])
    extremes = bounds.scale(torch.tensor([[-1.0], [1.0]]))
    assert extremes.isfinite().all()
    assert extremes[0, 1] < -1e5 < 1e5 < extremes[1, 1]


def test_every_integer_gets_an_equal_share_ends_included():
    bounds = Range(torch.tensor([1.0]), torch.tensor([4.0]), torch.tensor([True]), True)
    values = bounds.scale(torch.linspace(-1, 1, 400)[:, None])
    assert values[:, 0].long().bincount().tolist() == [0, 100, 100, 100, 100]
