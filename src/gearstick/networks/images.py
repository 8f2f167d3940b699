"""The five image encoders."""

import math

import torch
from torch import Tensor, nn

from gearstick.core import ConfigError, ObservationSpec
from gearstick.networks.layers import dense

# (filters, kernel, stride) of each convolution.
_CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
SMALLEST_SIDE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def image_encoder(spec: ObservationSpec, kind: str, outputs: int, *, pad: bool = False) -> nn.Sequential:
    """Maps (B, C, H, W) to (B, outputs)."""
    channels, height, width = spec.shape
    if min(height, width) < SMALLEST_SIDE[kind]:
        fitting = [name for name, side in SMALLEST_SIDE.items() if side <= min(height, width)]
        raise ConfigError(
            f"The image {spec.name!r} is {height} × {width}, but vis_encode_type {kind!r} needs sides of at least "
            f"{SMALLEST_SIDE[kind]}. Use {' or '.join(fitting)}."
        )
    layers: list[nn.Module] = []
    if kind == "resnet":
        for filters in (16, 32, 32):
            layers += [
                nn.Conv2d(channels, filters, 3, padding=1),
                nn.MaxPool2d(3, 2),
                Residual(filters),
                Residual(filters),
            ]
            channels = filters
        layers.append(nn.SiLU())
    else:
        padding = (_padding(height, kind), _padding(width, kind)) if pad else (0, 0)
        for filters, kernel, stride in _CONVOLUTIONS[kind]:
            layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.LeakyReLU()]
            channels, padding = filters, (0, 0)
    features = nn.Sequential(*layers, nn.Flatten())
    with torch.no_grad():
        size = features(torch.zeros(1, *spec.shape)).shape[1]
    return features.extend([dense(size, outputs, gain=1.41), nn.ReLU() if kind == "resnet" else nn.LeakyReLU()])


def _padding(side: int, kind: str) -> int:
    """Enough at each edge that the last stride does not stop short of the image's end."""
    step = math.prod(stride for _, _, stride in _CONVOLUTIONS[kind])
    return math.ceil((SMALLEST_SIDE[kind] - side) % step / 2)
