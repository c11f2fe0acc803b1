"""Estimation by simulation, for a user's operator or for missing pixels.

No formula says how such an operator passes on an image or noise, so both are simulated.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.baselines.classical import denoise_tv
from kanpnp.estimation.noise import MAX_TEXTURE_SIGMA, estimate_noise
from kanpnp.estimation.parameters import Parameters
from kanpnp.operators.adapter import OperatorAdapter
from kanpnp.operators.convolution import Convolution, Denoising, SuperResolution
from kanpnp.operators.noise_model import NoiseModel
from kanpnp.operators.observations import Observation
from kanpnp.operators.value_range import choose_limits
from kanpnp.optim.admm import log_schedule
from kanpnp.optim.problem import Statistics
from kanpnp.optim.tiling import SAMPLE_PIXELS, choose_patches
from kanpnp.optim.wiener_simulator import WienerSimulator, measure_gradient
from kanpnp.utils.colour import to_opponent

MIN_SIGMA = 0.004  # in standard deviations of the image: less needs a data step in float64
BLOCK_SIZE, FLAT_FRACTION = 12, 0.1  # the noise is measured in the flattest blocks
SELECTION_FACTOR = 1.15  # that selection biases the estimate down
OVERSHOOT = 0.3  # of a linear estimate, as a fraction of the image's range
INTACT_SIZE, MIN_INTACT_PATCHES = 32, 8  # so many squares with no missing pixel show a spectrum


def estimate_by_simulation(observation: Observation) -> Parameters:
    """Return the parameters of an observation that has a mask or an `OperatorAdapter`."""
    op, y, mask = observation.op, observation.y, observation.mask
    if isinstance(op, OperatorAdapter):
        simulator = WienerSimulator(op, y, op.is_measured.to(y), weights=None)
    else:  # the identity, on the patches where the most is missing
        assert mask is not None
        sample = observation.select(choose_patches(mask, 128, 2 * SAMPLE_PIXELS))
        assert sample.mask is not None
        patches, weights = sample.y.float(), sample.mask.float()
        identity = Denoising().to_periodic().to_latent(patches)
        simulator = WienerSimulator(identity, patches, weights, weights)

    rough = simulator.solve_wiener(simulator.y, noise_to_signal=0.1)
    std = max(rough.std().item(), 1e-4)
    noise, findings = NoiseModel.from_sigma(observation.sigma or 0), []
    if observation.sigma is None:
        noise = NoiseModel.from_sigma(_estimate_sigma(simulator, rough))
        if mask is not None:  # the known pixels of a clean photo stay as they are
            is_clean = noise.level < MAX_TEXTURE_SIGMA
            noise = NoiseModel.from_sigma(0) if is_clean else _refine_noise_model(noise, y, mask)
        if noise.level:
            findings.append(f"Found {noise.describe(observation.noise_unit)}.")
    noise = noise.with_white_floor(MIN_SIGMA * std)
    estimate, amplitude, error = simulator.fit_image_model(noise.level / measure_gradient(rough))

    if isinstance(op, OperatorAdapter):
        limits = choose_limits(estimate, observation.clip, OVERSHOOT)
        limits = (-math.inf, math.inf) if op.is_stack else limits
    else:
        limits = (0.0, 1.0) if observation.clip else choose_limits(y, clip=False)
    return Parameters(
        y,
        op,
        torch.ones(1, 1, dtype=torch.float64),
        noise,
        Statistics(std, amplitude, max(error, noise.level)),
        limits,
        crop_operator=SuperResolution(2, boundary="periodic"),  # A itself cannot observe a crop
        findings=tuple(findings),
        initial_image=None if isinstance(op, Convolution) else estimate,
    )


def _refine_noise_model(white: NoiseModel, y: Tensor, mask: Tensor) -> NoiseModel:
    """Return the model that the squares with no missing pixel show, unless it is white too.

    `white` is then more precise, since it is estimated from every known pixel.
    """
    if min(y.shape[2:]) < INTACT_SIZE:
        return white
    squares, masks = (
        t[0].unfold(1, *[INTACT_SIZE] * 2).unfold(2, *[INTACT_SIZE] * 2) for t in (y, mask)
    )
    corners = masks.all((0, 3, 4)).nonzero()
    if len(corners) < MIN_INTACT_PATCHES:
        return white
    rows, columns = corners[:: math.ceil(len(corners) * INTACT_SIZE**2 / SAMPLE_PIXELS)].T
    patches = squares[:, rows, columns].transpose(0, 1).cpu().float()
    model = estimate_noise(patches, is_denoising=True)
    return white if model.is_white and model.gain is None else model


def _estimate_sigma(simulator: WienerSimulator, estimate: Tensor) -> float:
    """Return the level of white noise, given a rough `estimate` of the image.

    The residual of a total variation (TV) reconstruction holds only texture and noise. It is not
    an image, so sigma^2 = |D A^T residual|^2 / |D A^T n|^2 in flat blocks, for unit noise n and
    the mixed derivative D.
    """
    op, y, sigma = simulator.op, simulator.y, measure_gradient(estimate)
    schedule = log_schedule(2 * sigma, sigma, 6, sigma / 50)
    smooth = denoise_tv(simulator.run_admm(y, denoise_tv, schedule, estimate).z, sigma)
    residual = simulator.is_measured * (y - op.A(smooth))
    powers = []
    for measurements in residual, simulator.unit_noise:
        power = to_opponent(op.A_adjoint(measurements)).diff(dim=2).diff(dim=3).square() + 1e-20
        rows, columns = (max(1, length // BLOCK_SIZE) for length in power.shape[-2:])
        powers.append(F.adaptive_avg_pool2d(power, (rows, columns)).transpose(0, 1))
    # Texture is weakest in one of the opponent channels, and noise is equal in all.
    ratios = [(a / b)[b > 0.1 * b.mean()] for a, b in zip(*powers, strict=True)]
    variance = min(r.kthvalue(math.ceil(FLAT_FRACTION * len(r))).values.item() for r in ratios)
    return SELECTION_FACTOR * variance**0.5
