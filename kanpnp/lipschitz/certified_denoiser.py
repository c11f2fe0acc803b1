"""A spline denoiser that is firmly nonexpansive whatever its weights.

It follows the convex ridge idea of Goujon, Neumayer, Unser and colleagues (arXiv:2211.12461).
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.denoisers.base import Denoiser, Prior, choose_band_height
from kanpnp.optim.admm import admm, log_schedule, select_output
from kanpnp.optim.diagnostics import choose_tolerance
from kanpnp.optim.iterates import with_residuals
from kanpnp.optim.problem import Problem, Solution
from kanpnp.optim.wiener import solve_wiener
from kanpnp.settings import Settings
from kanpnp.utils.filters import make_dct_filters
from kanpnp.utils.padding import Padding
from kanpnp.utils.progress import track_progress

MAX_ADMM_STEPS = 1000
KNOTS = (1 / 9, 1 / 3, 1.0)
NORM_MARGIN = 0.999  # keeps rounding from lifting a norm of 1 above 1


class RidgeDenoiser(Prior):
    """H(v, sigma) = v - sigma W^T phi(W v / sigma): a Kolmogorov-Arnold layer on filters.

    W takes every 3 x 3 patch of the mirrored image, applies orthonormal zero-mean filters and
    divides by 3. Every pixel is in exactly 9 patches, even at a border, so |W| <= 1. Each filter
    has its own odd linear spline phi, whose slope is in [0, 1] and which is constant past its last
    knot. The Jacobian I - W^T phi' W is then symmetric with eigenvalues in [0, 1].
    """

    def __init__(self, channels: int = 3) -> None:
        super().__init__(channels)
        self.filters = nn.Parameter(make_dct_filters(channels, size=3, count=8 * channels))
        self.log_widths = nn.Parameter(torch.zeros(len(self.filters), 1, 1))  # of each grid
        self.share_logits = nn.Parameter(torch.zeros(len(KNOTS), len(self.filters), 1, 1))
        self.log_weight = nn.Parameter(torch.zeros(()))  # sets mu; learned with the rest

    def get_filters(self) -> Tensor:
        """Return W's filters."""
        centred = self.filters - self.filters.mean((2, 3), keepdim=True)
        orthonormal = torch.linalg.qr(centred.flatten(1).T).Q.T
        return orthonormal.reshape(self.filters.shape) * (NORM_MARGIN / 3)

    def get_mixture_weights(self) -> Tensor:
        """Return w, where phi(c) = sum_k w[k] clip(c, -KNOTS[k], KNOTS[k]) in grid widths."""
        return self.share_logits.softmax(0)

    @torch.no_grad()
    def certificate(self) -> tuple[float, float]:
        """Return bounds on the eigenvalues of H's Jacobian, for any input and sigma."""
        norm = 3 * torch.linalg.matrix_norm(self.get_filters().double().flatten(1), 2).item()
        slopes = (
            self.get_mixture_weights().double().flip(0).cumsum(0)
        )  # between one knot and the next
        # Past the last knot the slope is 0.
        least, greatest = min(slopes.min().item(), 0), max(slopes.max().item(), 0)
        return 1 - norm**2 * greatest, 1 - norm**2 * least

    def is_firmly_nonexpansive(self) -> bool:
        low, high = self.certificate()
        return 0 <= low <= high <= 1

    def compute_parameters(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the first three arguments of `apply_ridge_denoiser`, and a factor for mu."""
        unit = self.log_widths.exp()[..., None] / 3
        return self.get_filters(), self.get_mixture_weights(), unit, self.log_weight.exp()

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        return apply_ridge_denoiser(*self.compute_parameters()[:3], x, sigma)

    @torch.no_grad()
    def solve(self, problem: Problem, settings: Settings) -> Solution:
        """Run eq. 17 to convergence, with the constant sigma and mu that the proof requires."""
        filters, mixture, unit, weight = self.compute_parameters()
        is_compatible = problem.channels == self.channels and filters.dtype == problem.start.dtype
        denoiser: Denoiser = (
            partial(apply_ridge_denoiser, filters, mixture, unit) if is_compatible else self
        )  # one QR a run
        (sigma, mu), tolerance = choose_constant_step(problem), choose_tolerance(problem)
        schedule = [(sigma, mu * weight.item())] * MAX_ADMM_STEPS
        # The proof assumes an exact data step.
        fidelity = problem.fidelity.with_tolerance(tolerance / 50, max_steps=settings.cg_steps)
        # With z and u as a data step leaves them, the residual falls from the very first step.
        y, linear = problem.y, solve_wiener(problem, settings).image
        z = fidelity.prox_l2(linear, y, 2 / schedule[0][1])
        iterates = admm(y, fidelity, denoiser, track_progress(schedule, "restoring"), z, linear - z)
        history = []
        for iterate, step in with_residuals(iterates, schedule, z):
            history.append(step)
            image = select_output(problem, iterate, settings)
            if step.is_within(tolerance):
                break
        return Solution(image, self, history, fidelity.converged)


def apply_ridge_denoiser(
    filters: Tensor, mixture: Tensor, unit: Tensor, x: Tensor, sigma: float | Tensor
) -> Tensor:
    """Return `RidgeDenoiser`'s H(x, sigma) for N x C x H x W, given its parameters."""
    height, width = x.shape[-2:]
    padding = Padding((height, width), (1, 1), (height + 2, width + 2))
    padded = padding(x / sigma)
    noise, rows = torch.zeros_like(padded), choose_band_height(x)
    for top in range(0, height, rows):
        band = (..., slice(top, top + rows + 2), slice(None))
        c = F.conv2d(padded[band].contiguous(memory_format=torch.channels_last), filters / unit)
        phi = mixture[0] * F.hardtanh(c, -KNOTS[0], KNOTS[0])
        for weight, knot in zip(mixture[1:], KNOTS[1:], strict=True):
            phi.addcmul_(weight, F.hardtanh(c, -knot, knot))
        noise[band] += F.conv_transpose2d(phi, filters * unit)
    return x - sigma * padding.apply_adjoint(noise)


def choose_constant_step(problem: Problem) -> tuple[float, float]:
    """Return sigma, and mu before its learned factor."""
    sigma = max(0.15 * problem.statistics.std, problem.fidelity.sigma)
    return log_schedule(sigma, sigma, 1, problem.fidelity.sigma)[0]
