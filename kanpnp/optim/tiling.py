"""Large photos: a sample of patches to train on, and overlapping tiles to restore."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple, cast

import torch
from torch import Tensor

from kanpnp.operators.convolution import Convolution
from kanpnp.operators.observations import Observation
from kanpnp.optim.result import Result
from kanpnp.utils.padding import Window
from kanpnp.utils.progress import disable_progress, track_progress

# In pixels of the result.
SAMPLE_PIXELS = 2**18
TILE_SIZE = 512  # a larger tile does not fit in the cache
GPU_TILE_SIZE = 2048
HALO = 16  # in addition to what the kernel needs


def select_training_sample(observation: Observation) -> Observation:
    """Return the observation itself, or a batch of its patches if it is to be tiled.

    Only an open boundary allows tiles: with a periodic one and no noise, the data step is global.
    """
    y, op = observation.y, observation.op
    is_small = math.prod(op.get_input_shape(y.shape)[2:]) <= 2 * SAMPLE_PIXELS
    if is_small or not (isinstance(op, Convolution) and op.has_open_boundary):
        return observation
    size = max(128, 48 * op.scale, 4 * max(op.kernel.shape))
    return observation.select(choose_patches(y, size // op.scale, SAMPLE_PIXELS // op.scale**2))


def sample_patches(y: Tensor, size: int, pixel_count: int) -> Tensor:
    """Return the windows of y that `choose_patches` gives, as a batch."""
    return torch.cat([y[window] for window in choose_patches(y, size, pixel_count)])


def choose_patches(y: Tensor, size: int, pixel_count: int) -> list[Window]:
    """Return squares of about `size` that hold about `pixel_count` pixels, or else all of y.

    The sampling is stratified, with a density in proportion to the gradient magnitude.
    """
    height, width = y.shape[-2:]
    if height * width <= pixel_count:
        return [(...,)]
    size = 8 * math.ceil(size / 8)  # keeps the phase of a mosaic, and of JPEG's blocks
    rows, columns = min(size, height), min(size, width)
    tops, lefts = _list_starts(height, rows), _list_starts(width, columns)
    bands = [_sum_gradients(y[..., top : top + rows, :]) for top in tops]
    density = torch.stack([band.unfold(0, columns, 1)[lefts].sum(1) for band in bands]).flatten()
    count = max(1, pixel_count // (rows * columns))
    quantiles = (torch.arange(count) + 0.5) / count * density.sum()
    indices = torch.searchsorted(density.cumsum(0), quantiles).unique().tolist()
    corners = [(tops[index // len(lefts)], lefts[index % len(lefts)]) for index in indices]
    return [(..., slice(top, top + rows), slice(left, left + columns)) for top, left in corners]


def _list_starts(length: int, size: int) -> list[int]:
    """Adjacent patches, and one more at the far edge."""
    return sorted({*range(0, length - size, size), (length - size) // 8 * 8})


def _sum_gradients(band: Tensor) -> Tensor:
    """For each column, sum the differences at a lag of 2, where a mosaic repeats its colour."""
    band = band.float()
    vertical = (band[..., 2:, :] - band[..., :-2, :]).abs().sum((0, 1, 2))
    horizontal = (band[..., 2:] - band[..., :-2]).abs().sum((0, 1, 2))
    vertical[: len(horizontal)] += horizontal
    return vertical.cpu().double() + 1e-12


class Tile(NamedTuple):
    input: Window  # of the observation, with a halo
    crop: Window  # of the tile's result: all but the halo
    output: Window  # of the whole result


def restore_in_tiles(
    observation: Observation,
    restore_tile: Callable[[Observation], Result],
    device: torch.device,
) -> Result:
    """Restore each tile. Return the least converged tile's result, with the whole image."""
    y, op = observation.y, cast(Convolution, observation.op)  # see `select_training_sample`
    image, worst = y.new_empty(op.get_input_shape(y.shape)), None
    for tile in track_progress(split_into_tiles(y, op, device), "restoring"):
        with disable_progress():
            result = restore_tile(observation.select([tile.input]))
        if result.trust == 0:  # every tile would revert to interpolation
            return replace(result, image=op.interpolate(y))
        image[tile.output] = result.image[tile.crop].to(image)
        worst = max(worst or result, result, key=lambda r: r.diagnosis.get_severity())
    assert worst is not None
    return replace(worst, image=image)


def split_into_tiles(y: Tensor, op: Convolution, device: torch.device) -> list[Tile]:
    """Return tiles of the N x C x ... observation y, whose outputs partition the result."""
    halo = HALO + 3 * max(op.kernel.shape) // 2
    size = max(TILE_SIZE if device.type == "cpu" else GPU_TILE_SIZE, 3 * halo)
    axes = [_split_axis(length, op.scale, size, halo) for length in y.shape[2:]]
    return [
        Tile(*((..., *window) for window in zip(*spans, strict=True))) for spans in product(*axes)
    ]


def _split_axis(length: int, scale: int, size: int, halo: int) -> list[tuple[slice, slice, slice]]:
    """Every start is even, which keeps the phase of a mosaic."""
    count, halo = math.ceil(length * scale / size), 2 * math.ceil(halo / scale / 2)
    edges = [2 * (length * index // count // 2) for index in range(count)] + [length]
    spans = []
    for start, stop in pairwise(edges):
        first = max(0, start - halo)
        crop = slice((start - first) * scale, (stop - first) * scale)
        spans.append((slice(first, stop + halo), crop, slice(start * scale, stop * scale)))
    return spans
