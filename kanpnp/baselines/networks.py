"""The baselines' networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.utils.padding import pad_symmetric


@contextmanager
def seed_initialisation(generator: torch.Generator) -> Iterator[None]:
    """Seed the global generator, which torch's layers use, from `generator`. Restore it after."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
        yield


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(x)


def build_mlp(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    """Return a multilayer perceptron, with no activation after its last layer."""
    layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape), activation())]
    return nn.Sequential(*layers[:-1])


def build_conv_layers(widths: list[int], normalise: bool = False) -> list[nn.Module]:
    """Return a 3 x 3 convolution and a ReLU between each pair of widths."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=1))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()] if normalise else [nn.ReLU()]
    return layers


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Pad H and W at the far end, to a multiple of `multiple`."""
    padded = pad_symmetric(x, 0, -x.shape[-2] % multiple, 0, -x.shape[-1] % multiple)
    return padded.contiguous(memory_format=torch.channels_last)


def upsample_bilinear(x: Tensor) -> Tensor:
    """Upsample by 2. The gradient of `F.interpolate` is not deterministic on CUDA."""
    for axis in (2, 3):
        padded = pad_symmetric(x, *((1, 1, 0, 0) if axis == 2 else (0, 0, 1, 1)))
        halves = [x.lerp(padded.narrow(axis, start, x.shape[axis]), 0.25) for start in (0, 2)]
        x = torch.stack(halves, axis + 1).flatten(axis, axis + 1)
    return x


class FFDNet(nn.Module):
    """Zhang et al. 2018: convolutions on the four half-size sub-images and a map of sigma."""

    def __init__(self, channels: int, hidden: int, maps: int) -> None:
        super().__init__()
        self.channels = channels
        self.model = nn.Sequential(
            *build_conv_layers([4 * channels + 1, *[maps] * hidden]),
            nn.Conv2d(maps, 4 * channels, 3, padding=1),
        )

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        halves = F.pixel_unshuffle(pad_to_multiple(x, 2), 2)
        output = self.model(torch.cat([halves, sigma + torch.zeros_like(halves[:, :1])], dim=1))
        return F.pixel_shuffle(output, 2)[..., : x.shape[-2], : x.shape[-1]].contiguous()


class UNet(nn.Module):
    """Ronneberger et al. 2015. The maps double at each level down. It ignores sigma."""

    def __init__(
        self, inputs: int, outputs: int, maps: int, levels: int = 4, normalise: bool = False
    ) -> None:
        super().__init__()
        widths = [maps * 2**level for level in range(levels)]
        self.down = nn.ModuleList(
            nn.Sequential(*build_conv_layers([a, b, b], normalise))
            for a, b in pairwise([inputs, *widths])
        )
        self.up = nn.ModuleList(
            nn.Sequential(*build_conv_layers([a + b, b], normalise))
            for a, b in pairwise(widths[::-1])
        )
        self.last = nn.Conv2d(maps, outputs, 1)

    def forward(self, x: Tensor, sigma: float = 0.0) -> Tensor:
        levels = [self.down[0](pad_to_multiple(x, 2 ** len(self.down)))]
        for block in self.down[1:]:
            levels.append(block(F.avg_pool2d(levels[-1], 2)))
        features = levels.pop()
        for block in self.up:
            features = block(torch.cat([upsample_bilinear(features), levels.pop()], dim=1))
        return self.last(features)[..., : x.shape[-2], : x.shape[-1]].contiguous()
