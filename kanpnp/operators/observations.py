"""Validate the arguments of `restore`, and normalise y into independent observations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import torch
from torch import Tensor

from kanpnp.operators.adapter import OperatorAdapter
from kanpnp.operators.base import HasAdjoint, LinearOperator, require_operator
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.value_range import check_unit_range, choose_unit, estimate_image_rms
from kanpnp.utils.padding import Window
from kanpnp.utils.validation import MAX_UNTILED_PIXELS, check_shape, check_size


@dataclass(frozen=True)
class Observation:
    """The measurements of one image, scaled so that its values are at most about 1."""

    y: Tensor
    op: LinearOperator
    mask: Tensor | None  # false at missing measurements, where y holds interpolated values
    sigma: float | None  # the noise level, if the caller gave one
    clip: bool  # whether the image may have a white level of 1
    noise_unit: float  # multiplies a noise level, to give the caller's
    denormalise: Callable[[Tensor], Tensor]  # gives an image the caller's unit, shape and dtype

    def select(self, windows: Sequence[Window]) -> Self:
        """Return these windows of y, which have one size, as a batch."""

        def gather(tensor: Tensor) -> Tensor:
            return torch.cat([tensor[window] for window in windows])

        return replace(
            self, y=gather(self.y), mask=None if self.mask is None else gather(self.mask)
        )


def prepare_observations(
    y: Tensor, op: object, noise: float | None, clip: bool, accepts_grey: bool = True
) -> Iterator[Observation]:
    """Validate `restore`'s arguments of the same names, and yield one observation per image.

    If the prior `accepts_grey`, an image with three equal channels is reduced to one.
    """
    op = require_operator(op)
    if isinstance(op, Convolution):
        return _prepare_images(y, op, noise, clip, accepts_grey)
    return _prepare_measurements(y, op, noise, clip)


def _prepare_images(
    y: Tensor, op: Convolution, noise: float | None, clip: bool, accepts_grey: bool
) -> Iterator[Observation]:
    _check_geometry(y, op)
    y, op, mask = op.split_missing(y.detach())
    _check_values(y, noise, is_unit_range=clip)
    channel_count = op.get_input_shape(y.shape)[1]
    for image in y.split(1):
        # Equal channels have equal noise, which a colour prior would preserve as detail.
        if accepts_grey and all(torch.equal(image[0, 0], channel) for channel in image[0, 1:]):
            image = image[:, :1]
        unit = 1.0 if clip else choose_unit(max(image.max().item(), -image.min().item()))

        def denormalise(x: Tensor, unit: float = unit) -> Tensor:
            return x.to(y).mul_(unit).expand(-1, channel_count, *x.shape[2:]).contiguous()

        sigma = None if noise is None else float(noise) / unit
        image = image if unit == 1 else image / unit
        yield Observation(image, op, mask, sigma, clip, unit, denormalise)


def _prepare_measurements(
    y: Tensor, op: HasAdjoint, noise: float | None, clip: bool
) -> Iterator[Observation]:
    """A user's operator may couple the images of a batch, so y is one observation."""
    if not isinstance(y, Tensor):
        raise TypeError(f"y must be a torch tensor, not {type(y).__name__}")
    if not (y.is_floating_point() or y.is_complex()) or y.numel() == 0:
        raise ValueError(f"y must hold floats or complex numbers, not {y.numel()} of {y.dtype}")
    _check_values(y.abs(), noise, is_unit_range=False)
    adapter = OperatorAdapter(op, y.detach())
    y = adapter.flatten_measurements(y.detach()).where(adapter.is_measured, 0)
    rms = estimate_image_rms(adapter, y)
    unit = 1.0 if clip and 0.01 < rms < 1.1 else choose_unit(2 * rms)
    noise_unit = unit * adapter.noise_gain
    sigma = None if noise is None else float(noise) / noise_unit

    def denormalise(x: Tensor) -> Tensor:
        return adapter.to_wrapped_image(x) * unit

    yield Observation(y / unit, adapter, None, sigma, clip and unit == 1, noise_unit, denormalise)


def _check_geometry(y: Tensor, op: Convolution) -> None:
    check_shape("y", y, op.output_channels or [1, 3])
    size = op.get_image_size(y)
    check_size("the result", *size)
    if not op.has_open_boundary:
        check_size("a result that cannot be tiled", size[0], size[1], MAX_UNTILED_PIXELS)
    if abs(op.kernel.sum() - 1) > 0.01:
        raise ValueError(f"kernel must sum to 1, not {op.kernel.sum():g}; divide it by its sum")
    # A tiny image may be upscaled, although the bicubic kernel is wider than it.
    limits = (max(length, 5 * op.scale * (op.scale > 1)) for length in size)
    if any(length > limit for length, limit in zip(op.kernel.shape, limits, strict=True)):
        raise ValueError(f"kernel is {tuple(op.kernel.shape)}, larger than the image, {size}")
    if min(y.shape[2:]) < op.lag:
        raise ValueError(f"y must be at least 2 x 2 to hold every colour, not {tuple(y.shape[2:])}")


def _check_values(y: Tensor, noise: object, is_unit_range: bool) -> None:
    minimum, maximum = (extreme.item() for extreme in y.aminmax())  # with no copy of a large y
    if not math.isfinite(maximum - minimum):
        raise ValueError("y contains NaN or infinity")
    if is_unit_range:
        check_unit_range(y, minimum, maximum)
    limit = 1 if is_unit_range else max(1, maximum, -minimum)
    if noise is not None and not (isinstance(noise, Real | Tensor) and 0 <= float(noise) <= limit):
        advice = " (divide 8-bit levels by 255)" * is_unit_range
        raise ValueError(f"noise must be from 0 to {limit:g}{advice}, not {noise!r}")
