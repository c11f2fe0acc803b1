"""Apply the estimated parameters: build a tile's problem, and turn its solution into a result."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.estimation.parameters import Parameters
from kanpnp.estimation.saturation import (
    average_over_footprint,
    find_outliers,
    find_saturated_pixels,
    is_above_white_level,
)
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.fidelity import build_fidelity
from kanpnp.operators.observations import Observation
from kanpnp.optim.diagnostics import diagnose_solution
from kanpnp.optim.problem import Problem, Solution
from kanpnp.optim.result import Result
from kanpnp.optim.wiener import start_from_wiener
from kanpnp.settings import Settings

FLUX_CELL_SIZE = 8  # pixels; flux is conserved over about three cells
MAX_HIGHLIGHT_FRACTION = 0.05  # more samples near the white level than this are white surfaces


def build_problem(
    observation: Observation, parameters: Parameters, settings: Settings, device: torch.device
) -> Problem:
    """Return the problem on `device`: its weighted data fidelity, and its Wiener start."""
    y, op, noise = (
        observation.y.to(device, torch.float32, copy=True),
        observation.op,
        parameters.noise,
    )
    weights = None if observation.mask is None else observation.mask.to(y)
    if isinstance(op, Convolution):
        if stabiliser := parameters.stabiliser:
            y, noise = stabiliser.apply(y), stabiliser.noise
        image = op.interpolate(y)
        observed_image = y if op.is_builtin and op.mosaic is None else image
        if noise.gain is not None:
            gain = noise.evaluate_gain(_measure_local_brightness(y, op.lag))
            weights = gain.rsqrt() if weights is None else weights * gain.rsqrt()
    else:
        assert parameters.initial_image is not None
        image = observed_image = parameters.initial_image.to(y)
    fidelity = build_fidelity(op, y, noise, weights, parameters.allows_float64)
    problem = Problem(
        y,
        fidelity,
        fidelity.op.pad(image),
        parameters.statistics,
        parameters.limits,
        parameters.crop_operator,
        observed_image,
    )
    if isinstance(op, Convolution):
        return _start_without_outliers(problem, op, parameters, settings)
    return start_from_wiener(problem, settings, settings.initial_steps)


def _start_without_outliers(
    problem: Problem, op: Convolution, parameters: Parameters, settings: Settings
) -> Problem:
    """Give zero weight to outliers and to saturated pixels, and compute the Wiener start.

    A pixel at the white level may be a white surface, or saturated. It is saturated if an estimate
    that ignores it predicts more than the white level there.
    """
    white_level, unbounded = parameters.white_level, (problem.limits[0], math.inf)
    y = problem.y / white_level
    # A deblurred point light may be far above the white level. But if there are white surfaces, or
    # the kernel is uncertain, an overshoot is more likely to be ringing.
    has_few_highlights = (y > 0.9).float().mean() < MAX_HIGHLIGHT_FRACTION
    if op.is_open_deblurring and has_few_highlights and parameters.trust == 1:
        problem = replace(problem, limits=unbounded)
    outliers = find_outliers(y, op, problem.fidelity.sigma / white_level)
    if outliers is not None:
        problem = replace(problem, fidelity=problem.fidelity.exclude_measurements(outliers))
    if (saturated := find_saturated_pixels(y, op)) is None:
        return start_from_wiener(problem, settings, settings.initial_steps)

    fidelity = problem.fidelity.exclude_measurements(saturated)
    trial = replace(problem, fidelity=fidelity, limits=unbounded)
    trial = start_from_wiener(trial, settings, settings.initial_steps)
    has_point_lights = outliers is not None and bool((outliers * saturated).any())
    if has_point_lights or is_above_white_level(
        fidelity.op.A(trial.start) / white_level, saturated
    ):
        return trial
    return replace(problem, start=trial.start)


def _measure_local_brightness(y: Tensor, lag: int) -> Tensor:
    """Average each colour locally. Weights from a sample's own value would favour dark samples."""
    means = torch.empty_like(y)
    for row in range(lag):
        for column in range(lag):
            site = (..., slice(row, None, lag), slice(column, None, lag))
            means[site] = F.avg_pool2d(y[site], 5, 1, 2, count_include_pad=False)
    return means


def build_result(problem: Problem, solution: Solution, parameters: Parameters) -> Result:
    """Return the solution's field of view, within its limits, with a diagnosis of the run."""
    if not solution.image.isfinite().all():
        raise FloatingPointError("ADMM diverged: the prior returned NaN or infinity")
    noise, stabiliser = parameters.noise, parameters.stabiliser
    image = _blend_with_interpolation(problem, solution.image, parameters)
    image = stabiliser.invert(image) if stabiliser else image
    if noise.gain is not None:
        image = image + parameters.trust * _compute_lost_flux(problem, solution, image, parameters)
    if noise.bias is not None:
        image = image - parameters.trust * noise.evaluate_bias(image)
    return Result(
        image.clamp(*parameters.limits),
        solution.denoiser,
        solution.history,
        noise.level,
        diagnose_solution(problem, solution),
        parameters.kernel,
        stretch=parameters.stretch,
        findings=parameters.findings,
        trust=parameters.trust,
    )


def _compute_lost_flux(
    problem: Problem, solution: Solution, image: Tensor, parameters: Parameters
) -> Tensor:
    """Return g(x) <y - A x> / <g(x)>, where g is the noise level function and <> a local mean.

    Weights and a VST both favour dark measurements, so they lose flux. For photon noise, g(x) is
    proportional to x, and adding this is a smoothed step of Richardson-Lucy deconvolution.
    """
    op, fidelity, stabiliser = parameters.op, problem.fidelity, parameters.stabiliser
    assert isinstance(op, Convolution)
    y, predicted = problem.y, fidelity.op.A(solution.image).to(image)
    residual = stabiliser.invert(y) - stabiliser.invert(predicted) if stabiliser else y - predicted
    residual = residual if fidelity.weights is None else residual * fidelity.weights.sign()

    def average_locally(values: Tensor) -> Tensor:
        cells = F.avg_pool2d(values, FLUX_CELL_SIZE, ceil_mode=True)
        cells = F.avg_pool2d(F.pad(cells, [1] * 4, "replicate"), 3, 1)
        return F.interpolate(cells, values.shape[2:], mode="bilinear")

    gain = parameters.noise.evaluate_gain(image)
    return gain * average_locally(op.interpolate(residual)) / average_locally(gain)


def _blend_with_interpolation(problem: Problem, latent: Tensor, parameters: Parameters) -> Tensor:
    """Revert to interpolation where the residual A x - y is too large.

    The model is wrong there, as on a moving object, and ADMM has turned that error into ringing.
    """
    y, fidelity, op, trust = problem.y, problem.fidelity, parameters.op, parameters.trust
    image, weights = fidelity.op.crop(latent), fidelity.weights
    if not isinstance(op, Convolution):
        return image
    if not parameters.checks_residual:
        return image if trust == 1 else op.interpolate(y).lerp(image, trust)
    residual = fidelity.op.A(latent.clamp(*problem.limits)) - y
    residual = residual if weights is None else residual * weights.clamp(max=1)
    energy = average_over_footprint(residual.square().mean(1, keepdim=True).to(latent), op)
    variance = average_over_footprint(y**2, op) - average_over_footprint(y, op) ** 2
    local_std = variance.mean(1, keepdim=True).relu().sqrt()
    tolerance = 2 * fidelity.sigma + (0.1 * local_std).clamp(min=0.015 * problem.statistics.std)
    blend = (1 - tolerance**2 / energy).clamp(min=1 - trust)
    if weights is not None:  # outliers and saturated pixels keep their observed values
        blend = blend.maximum((weights == 0).to(blend))
    return (
        image.lerp(op.interpolate(y), op.interpolate(blend).clamp(0, 1)) if blend.any() else image
    )
