"""`estimate_parameters`: the one entry point of estimation."""

import math
from dataclasses import replace

from torch import Tensor

from kanpnp.estimation.kernel_selection import KernelHypothesis, select_kernel
from kanpnp.estimation.monte_carlo import estimate_by_simulation
from kanpnp.estimation.noise import MAX_TEXTURE_SIGMA, estimate_noise, measure_peak
from kanpnp.estimation.parameters import Parameters
from kanpnp.estimation.saturation import estimate_white_level, is_dark_field, remove_hot_pixels
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.noise_model import FREQUENCIES, NoiseModel
from kanpnp.operators.observations import Observation
from kanpnp.operators.stabilisation import Stabiliser
from kanpnp.operators.value_range import choose_limits
from kanpnp.optim.tiling import SAMPLE_PIXELS, sample_patches
from kanpnp.optim.wiener_model import (
    fit_amplitude,
    fit_statistics,
    measure_std_and_gradient_energy,
    tabulate_model_psd,
)
from kanpnp.utils.torch_state import use_float32

PATCH_SIZE = 64  # pixels, of the squares that represent a large image
# The least noise that is assumed in a bright image. With an open boundary, less would stall CG.
MIN_SIGMA = {"periodic": 1e-6, "open": 3e-4}
MODEL_ERROR = 0.02  # as a fraction of y's standard deviation: no real blur is exactly a convolution
GRAIN_SIGMA = 0.002  # about twice the quantisation noise of 8 bits
MAX_NOISE_FRACTION = 0.8  # of y's standard deviation; a uniform texture mimics about 1
RELATIVE_ERROR = 0.03  # of a source's brightness: the error that is assumed in a PSF
DARK_FIELD_MARGIN = 1.6  # on the PSD: a prior that has learnt stars makes stars of noise peaks
# Factors on a correlated PSD in luminance and in chrominance, the frequency above which they fade,
# and a floor in noise levels. They are tuned on captured and simulated noise: see docs/noise.md.
MARGIN, JPEG_MARGIN = (1.5, 5.0, 0.17, 0.55), (2.0, 5.0, 0.17, 0.3)
JPEG_DEBLURRING_MARGIN = (1.0, 2.0, math.inf, 1.6)  # the error lies at edges, and is amplified


@use_float32()
def estimate_parameters(observation: Observation) -> Parameters:
    """Estimate the noise, the kernel and the image's statistics from `observation` alone.

    If its `sigma` is given, the noise is white and a given kernel is exact.
    """
    y, op, sigma = observation.y, observation.op, observation.sigma
    if not isinstance(op, Convolution) or observation.mask is not None:
        return estimate_by_simulation(observation)
    y, hot_count = remove_hot_pixels(y, op.lag) if op.has_open_boundary else (y, 0)
    findings = [f"Replaced {hot_count} hot pixel{'s' * (hot_count > 1)}."] * (hot_count > 0)
    white_level = estimate_white_level(y, observation.clip)
    sample = sample_patches(y, PATCH_SIZE, 4 * SAMPLE_PIXELS).cpu().float()
    if y.element_size() < 4:  # half precision perturbs 8-bit levels
        sample = (255 * sample).round() / 255

    noise, hypothesis = NoiseModel.from_sigma(sigma or 0), KernelHypothesis(op.kernel)
    if sigma is None:
        noise = estimate_noise(op.split_mosaic(sample), op.is_identity and not op.is_blind)
        if op.mosaic is not None:  # raw noise is white
            noise = replace(noise, psd=NoiseModel.from_sigma(noise.level).psd)
        if op.scale > 1 and _is_likely_texture(noise, sample):
            noise = NoiseModel.from_sigma(GRAIN_SIGMA * noise.peak)
        noise = noise if observation.clip else replace(noise, bias=None)
        findings.append(f"Found {noise.describe(observation.noise_unit)}.")
    if sigma is None or op.is_blind:
        hypothesis = select_kernel(y, op, noise.level, white_level)
        op = op.with_kernel(hypothesis.kernel) if hypothesis.replaces_kernel else op
        noise = _add_margin(noise, op)
        noise = _add_kernel_error(noise, sample, op, hypothesis.kernel_error)
    brightness = (2 * sample.square().mean().sqrt()).clamp(1e-3, 1).item()
    noise = noise.with_white_floor(MIN_SIGMA[op.boundary] * brightness)
    noise = noise if op.is_builtin else NoiseModel.from_sigma(noise.level)  # for a user's prox

    # Weights suit any operator. But if A is the identity, a VST also adapts the denoiser's sigma.
    stabiliser = Stabiliser(noise) if op.is_identity and noise.gain is not None else None
    sample = stabiliser.apply(sample) if stabiliser else sample
    is_unchanged = hypothesis.trust == 0 and op.scale == 1  # so not even the kernel's shift applies
    return Parameters(
        y,
        op.with_kernel([[1.0]]) if is_unchanged else op,
        op.kernel,
        noise,
        fit_statistics(sample, op, stabiliser.noise if stabiliser else noise),
        limits=(0.0, 1.0) if observation.clip else choose_limits(y, clip=False),
        crop_operator=op.to_periodic(),
        findings=(*findings, *hypothesis.findings),
        stretch=hypothesis.stretch,
        trust=hypothesis.trust,
        white_level=white_level,
        allows_float64=op.boundary == "periodic" and op.is_builtin,
        checks_residual=op.has_open_boundary,
        stabiliser=stabiliser,
    )


def _is_likely_texture(noise: NoiseModel, y: Tensor) -> bool:
    """Return whether correlated noise is as faint as grain, or is nearly all of the image."""
    upper_bound = MAX_NOISE_FRACTION * y.std((2, 3)).mean()
    is_plausible = MAX_TEXTURE_SIGMA * noise.peak < noise.level < upper_bound
    return not (noise.is_white or is_plausible)


def _add_margin(noise: NoiseModel, op: Convolution) -> NoiseModel:
    """Return max(PSD * (1 + (factor - 1) * lowpass), floor), for correlated noise.

    Coarse noise survives downsampling, so the prior trains on it, and partly keeps it as detail.
    """
    if noise.is_white or (op.scale > 1 and not op.is_ill_conditioned):
        return noise
    jpeg_margin = JPEG_DEBLURRING_MARGIN if op.is_ill_conditioned else JPEG_MARGIN
    luma, chroma, cutoff, floor = jpeg_margin if noise.has_jpeg_error else MARGIN
    factors = noise.psd.new_tensor([luma, chroma, chroma])[: len(noise.psd), None]
    lowpass = 1 / (1 + (factors.new_tensor(FREQUENCIES) / cutoff) ** 2)
    psd = noise.psd * (1 + (factors - 1) * lowpass)
    return replace(noise, psd=psd).with_white_floor(floor * noise.level)


def _add_kernel_error(noise: NoiseModel, y: Tensor, op: Convolution, error: float) -> NoiseModel:
    """An RMS `error` of the OTF adds noise with error^2 times the PSD of the image."""
    std, gradient_energy = measure_std_and_gradient_energy(y, op.lag)
    if op.has_open_boundary and op.is_ill_conditioned:
        noise = noise.with_white_floor(MODEL_ERROR * std)
        if is_dark_field(y):  # the error lies in the few bright sources, far above y's deviation
            noise = replace(noise, psd=DARK_FIELD_MARGIN * noise.psd, peak=measure_peak(y))
            noise = noise.with_relative_error(RELATIVE_ERROR)
    if not error:
        return noise
    amplitude = fit_amplitude(op, gradient_energy, noise, op.get_input_shape(y.shape)[1])
    return replace(noise, psd=noise.psd + tabulate_model_psd(error * amplitude, y.shape[1]))
