"""A return as a distribution over fixed values, the atoms, which is learned by cross-entropy (Bellemare et al. 2017).

Unlike a squared error, that loss has a bounded gradient, so a rare large reward cannot drown the small ones that show
the way. `ReturnScale` makes returns fit between the first atom and the last.
"""

import torch
from torch import Tensor

ATOMS = 51
REACH = 5.0  # Atoms lie evenly between ± this.
GAP = 2 * REACH / (ATOMS - 1)


def atom_values(like: Tensor) -> Tensor:
    return torch.linspace(-REACH, REACH, ATOMS, device=like.device)


def mean_return(probabilities: Tensor) -> Tensor:
    """From (..., ATOMS) to (...)."""
    return (probabilities * atom_values(probabilities)).sum(-1)


def variance(probabilities: Tensor) -> Tensor:
    """From (..., ATOMS) to (...). It is never 0, as each atom stands for all that lies around it."""
    distances = atom_values(probabilities) - mean_return(probabilities)[..., None]
    return (probabilities * distances * distances).sum(-1) + GAP**2 / 6


def moved(probabilities: Tensor, mean: Tensor, shrink: Tensor) -> Tensor:
    """A distribution (..., ATOMS), narrowed by the factor `shrink` (...) and moved to the `mean` (...).

    Each atom's probability is shared between the two that it lands between, or goes to the outermost.
    """
    atoms = atom_values(probabilities)
    landings = mean[..., None] + shrink[..., None] * (atoms - mean_return(probabilities)[..., None])
    shares = (landings[..., None] / GAP - atoms[:-1] / GAP).clamp(0, 1)
    above = (probabilities[..., None] * shares).sum(-2)  # what ends up above each atom but the last
    whole = torch.ones_like(above[..., :1])
    return torch.cat([whole, above], -1) - torch.cat([above, 0 * whole], -1)
