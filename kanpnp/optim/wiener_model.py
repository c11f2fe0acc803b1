"""Fit the Wiener baseline's image model to the output of a convolution."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.fft import irfft2

from kanpnp.denoisers.wiener import (
    CHROMA_AMPLITUDE,
    compute_precision,
    make_wiener_denoiser,
    sample_model_image,
)
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.fidelity import build_fidelity
from kanpnp.operators.noise_model import FREQUENCIES, NoiseModel
from kanpnp.operators.padded_convolution import compute_otf
from kanpnp.optim.admm import admm
from kanpnp.optim.problem import Statistics
from kanpnp.optim.wiener import WIENER_STEPS, build_wiener_schedule

MIN_FREQUENCY = 0.02  # cycles per pixel; a kernel's error vanishes at zero, where its gain is 1
AMPLITUDE_FACTOR = 0.85  # edges raise a photo's gradient energy above that of its typical area


def fit_statistics(y: Tensor, op: Convolution, noise: NoiseModel) -> Statistics:
    """Return the statistics of N x C x H x W patches `y` of an observation."""
    std, gradient_energy = measure_std_and_gradient_energy(y, op.lag)
    channels = op.get_input_shape(y.shape)[1]
    amplitude = fit_amplitude(op, gradient_energy, noise, channels)
    error = simulate_wiener_error(op.to_periodic(), amplitude, noise, channels)
    return Statistics(std, amplitude, max(error, noise.level))


def measure_std_and_gradient_energy(y: Tensor, lag: int) -> tuple[float, float]:
    """Return y's standard deviation, and its mean squared difference at `lag`, over both axes."""
    sites = [y[..., row::lag, column::lag] for row in range(lag) for column in range(lag)]
    variance = sum(site.var((0, 2, 3), correction=0).mean().item() for site in sites) / len(sites)
    differences = y[..., lag:, :] - y[..., :-lag, :], y[..., lag:] - y[..., :-lag]
    energy = sum(difference.square().mean().nan_to_num().item() for difference in differences)
    return max(variance**0.5, 1e-4), energy


def fit_amplitude(
    op: Convolution, gradient_energy: float, noise: NoiseModel, channels: int
) -> float:
    """Return the amplitude at which the model, seen through A and noise, has `gradient_energy`."""
    autocovariance = irfft2(noise.evaluate_psd((64, 64)).mean(0))
    noise_energy = _compute_gradient_energy(autocovariance, op.lag)
    signal = max(gradient_energy - noise_energy, gradient_energy / 20, 1e-12)
    size = op.get_padding((256, 256)).padded_size
    power = compute_otf(op.kernel, size).abs().square() / compute_precision(size, op.kernel)
    power[0, 0] = 0
    expected = _compute_gradient_energy(irfft2(power, size), op.period)
    return AMPLITUDE_FACTOR * math.sqrt(signal / max(expected / channels, 1e-6))  # they share luma


def _compute_gradient_energy(autocovariance: Tensor, lag: int) -> float:
    """E (y(0) - y(d))^2 = 2 (R(0) - R(d)), summed over d = `lag` along each axis."""
    return 2 * (2 * autocovariance[0, 0] - autocovariance[lag, 0] - autocovariance[0, lag]).item()


def tabulate_model_psd(amplitude: float, channels: int) -> Tensor:
    """Return the model's PSD as that of a `NoiseModel`, constant below `MIN_FREQUENCY`."""
    frequency = torch.tensor(FREQUENCIES, dtype=torch.float64, device="cpu")
    power = amplitude**2 / (2 * math.pi) ** 3 / (frequency**3 + MIN_FREQUENCY**3)
    return power.new_tensor([1, CHROMA_AMPLITUDE**2, CHROMA_AMPLITUDE**2])[:channels, None] * power


def simulate_wiener_error(
    op: Convolution, amplitude: float, noise: NoiseModel, channels: int
) -> float:
    """Return the Wiener estimate's RMS error on a small sample of the model. `op` is periodic."""
    size = max(64, 2 * max(op.kernel.shape)) // op.period * op.period
    generator = torch.Generator().manual_seed(0)
    draw_normal = partial(torch.randn, generator=generator, dtype=torch.float64, device="cpu")
    image = sample_model_image(amplitude, draw_normal(1, channels, size, size))
    y = op.A(image)
    y += noise.correlate(draw_normal(y.shape))
    fidelity, denoiser = (
        build_fidelity(op, y, noise),
        make_wiener_denoiser(amplitude),
    )
    schedule = build_wiener_schedule(amplitude, noise.level, WIENER_STEPS)
    *_, last = admm(y, fidelity, denoiser, schedule, op.interpolate(y))
    return (last.x - image).std().item()
