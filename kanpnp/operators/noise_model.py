"""The noise: its power spectral density (PSD), its noise level function, and its bias."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from kanpnp.utils.colour import from_opponent, to_opponent
from kanpnp.utils.filters import compute_frequency_grid
from kanpnp.utils.padding import Size

# The PSD is tabulated at these radial frequencies, in cycles per pixel.
FREQUENCIES = (0.015, 0.04, 0.075, 0.115, 0.165, 0.22, 0.285, 0.355, 0.43, 0.51, 0.6)
# The other two are tabulated at these fractions of the peak brightness, densely in the shadows.
BRIGHTNESSES = (0.0, 0.01, 0.03, 0.08, 0.17, 0.32, 0.6, 1.0)
MIN_GAIN = 0.1  # of the noise level function: overweighting a measurement is the worse error


@dataclass(frozen=True)
class NoiseModel:
    """y = A x + bias(b) + sqrt(gain(b)) n, at local brightness b. The noise n has the PSD `psd`."""

    psd: Tensor  # (1 or C opponent channels) x len(FREQUENCIES)
    gain: Tensor | None = None  # the noise level function at BRIGHTNESSES; None means 1
    bias: Tensor | None = None  # which clipping and a tone curve cause; None means 0
    peak: float = 1.0  # the unit of BRIGHTNESSES
    has_jpeg_error: bool = False  # which the PSD includes

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        """Return white noise of standard deviation `sigma`."""
        return cls(torch.full((1, len(FREQUENCIES)), sigma**2, dtype=torch.float64, device="cpu"))

    @property
    def is_white(self) -> bool:
        """Whether the PSD is the same at every frequency and in every channel."""
        return bool(self.psd.min() == self.psd.max())

    @property
    def level(self) -> float:
        """The standard deviation at a pixel where the gain is 1."""
        return self.compute_variances().mean().sqrt().item()

    def compute_variances(self) -> Tensor:
        """Return the variance of each opponent channel: the mean of its PSD."""
        return self.psd @ _compute_band_areas()

    def with_white_floor(self, sigma: float) -> Self:
        """Return this noise, with at least the power of white noise of `sigma` everywhere."""
        return replace(self, psd=self.psd.clamp(min=sigma**2))

    def with_relative_error(self, fraction: float) -> Self:
        """Return this noise, plus an independent error of `fraction` times the brightness."""
        brightness = self.peak * self.psd.new_tensor(BRIGHTNESSES)
        gain = self.evaluate_gain(brightness) + (fraction * brightness / self.level) ** 2
        return replace(self, gain=gain)

    def evaluate_psd(self, size: Size) -> Tensor:
        """Return the PSD of each channel, on the grid of rfft2 at `size`."""
        frequency = torch.hypot(*compute_frequency_grid(size))
        return torch.stack([interpolate_table(FREQUENCIES, row, frequency) for row in self.psd])

    def evaluate_gain(self, brightness: Tensor) -> Tensor:
        """Return the noise level function: the variance at each `brightness`, over level^2."""
        if self.gain is None:
            return torch.ones_like(brightness)
        return interpolate_table(BRIGHTNESSES, self.gain, brightness / self.peak).clamp(
            min=MIN_GAIN
        )

    def evaluate_bias(self, brightness: Tensor) -> Tensor:
        """Return the mean of the noise where y, bias included, has a local mean of `brightness`."""
        assert self.bias is not None
        knots = accumulate(
            (self.bias.new_tensor(BRIGHTNESSES) + self.bias / self.peak).tolist(), max
        )
        return interpolate_table(tuple(knots), self.bias, brightness / self.peak)

    def correlate(self, white_noise: Tensor) -> Tensor:
        """Filter N x C x H x W white noise of variance 1, to give it this PSD."""
        size = white_noise.shape[2:]
        gain = self.evaluate_psd(size).sqrt().to(white_noise)
        return from_opponent(irfft2(rfft2(to_opponent(white_noise)) * gain, size))

    def describe(self, unit: float = 1.0) -> str:
        """Return a phrase for `Result.findings`, with the level multiplied by `unit`."""
        variances, facts = self.compute_variances(), []
        if (length := (self.psd[:, 1].sum() / variances.sum()).sqrt()) > 1.4:
            facts.append(f"correlated over about {length.clamp(min=2):.0f} pixels")
        if len(variances) > 1 and not 1 / 2 <= (ratio := variances[0] / variances[1:].mean()) <= 3:
            facts.append(f"mostly in {'luminance' if ratio > 3 else 'chrominance'}")
        dark, bright = self.evaluate_gain(self.peak * variances.new_tensor([0.2, 0.7])).tolist()
        if not 1 / 1.5 < bright / dark < 1.5:
            facts.append(f"stronger in the {'highlights' if bright > dark else 'shadows'}")
        if self.has_jpeg_error:
            facts.append("with JPEG artefacts")
        level = float(f"{unit * self.level:.2g}")  # 530, and not 5.3e+02
        is_white = self.is_white and not facts
        return ", ".join([f"{'white noise' if is_white else 'noise'} of {level:g}", *facts])


def interpolate_table(knots: tuple[float, ...], values: Tensor, x: Tensor) -> Tensor:
    """Interpolate linearly between `values` at `knots`. The function is constant beyond them."""
    positions, values = x.new_tensor(knots), values.to(x)
    index = torch.bucketize(x.contiguous(), positions[1:-1])
    fraction = (x - positions[index]) / positions.diff().clamp(min=1e-6)[index]
    return values[index].lerp(values[index + 1], fraction.clamp(0, 1))


@cache
def _compute_band_areas() -> Tensor:
    """Return the weight of each of FREQUENCIES in the mean of a PSD."""
    tables = torch.eye(len(FREQUENCIES), dtype=torch.float64, device="cpu")
    return irfft2(NoiseModel(tables).evaluate_psd((128, 128)))[:, 0, 0]
