"""Fit the Wiener baseline's image model through any operator, by simulation."""

from functools import partial

import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.denoisers.wiener import make_wiener_denoiser, sample_model_image
from kanpnp.operators.base import LinearOperator
from kanpnp.operators.fidelity import DataFidelity
from kanpnp.operators.value_range import estimate_image_rms
from kanpnp.optim.admm import admm, log_schedule
from kanpnp.optim.iterates import Iterate, Schedule
from kanpnp.optim.wiener_model import AMPLITUDE_FACTOR

MAX_CG_STEPS = 500


class WienerSimulator:
    """Compares the measurements y with simulated ones.

    `is_measured` is 1 where a measurement has noise, and 0 elsewhere. `weights` are the fidelity's.
    """

    def __init__(
        self, op: LinearOperator, y: Tensor, is_measured: Tensor, weights: Tensor | None
    ) -> None:
        self.op, self.y, self.is_measured = op, y, is_measured
        self.fidelity = DataFidelity(op, weights=weights)
        generator = torch.Generator().manual_seed(0)
        self.draw_normal = partial(torch.randn, generator=generator, dtype=torch.float32)
        self.unit_noise = self.draw_normal(y.shape).to(y) * is_measured

    def solve_wiener(self, y: Tensor, noise_to_signal: float) -> Tensor:
        """Return the Wiener estimate. Sigma starts very high, to fill wide gaps quickly."""
        ones = y.new_ones(self.op.get_input_shape(y.shape))
        response = self.is_measured * self.op.A(ones)
        brightness = (response * y).sum() / (response.square().sum() + 1e-6 * response.numel())
        schedule = log_schedule(30, 0.4, 9, noise_to_signal)
        return self.run_admm(y, make_wiener_denoiser(1.0), schedule, brightness * ones).x

    def fit_image_model(self, noise_to_signal: float) -> tuple[Tensor, float, float]:
        """Return y's Wiener estimate, the model's amplitude, and that estimate's expected error.

        At that amplitude, the estimate of a sample of the model has the same gradient as y's.
        """
        estimate = self.solve_wiener(self.y, noise_to_signal)
        image = sample_model_image(1.0, self.draw_normal(estimate.shape)).to(estimate)
        y = self.op.A(image) + noise_to_signal * self.unit_noise
        simulated = self.solve_wiener(y, noise_to_signal)
        amplitude = AMPLITUDE_FACTOR * measure_gradient(estimate) / measure_gradient(simulated)
        # Weighting by the squared error gives the error of the regions that need restoration.
        squares = (simulated - image).square() + 1e-12
        error = (squares.square().mean() / squares.mean() / 3).sqrt().item()
        return estimate, amplitude, amplitude * error

    def run_admm(self, y: Tensor, denoiser: Denoiser, schedule: Schedule, start: Tensor) -> Iterate:
        """Return the last iterate, with a loose tolerance in the data step."""
        atol = 2e-3 * estimate_image_rms(self.op, y)
        fidelity = self.fidelity.with_tolerance(atol, max_steps=MAX_CG_STEPS)
        for iterate in admm(y, fidelity, denoiser, schedule, start):
            last = iterate
        return last


def measure_gradient(image: Tensor) -> float:
    """Return the RMS difference between neighbouring pixels."""
    return max(sum(image.diff(dim=d).square().mean().item() / 2 for d in (2, 3)) ** 0.5, 1e-6)
