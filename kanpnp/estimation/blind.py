"""Blind kernel estimation by coarse-to-fine alternating minimisation.

A sharp image has sparse gradients, and blur replaces each with a copy of the kernel. So the
estimator alternates between the latent gradients and the kernel. The joint MAP estimate favours
no blur (Levin et al. 2009), so both steps include the gradients' posterior variance.
"""

import math

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn import functional as F

from kanpnp.operators.convolution import Blur
from kanpnp.operators.kernels import compute_centroid, compute_support_radius
from kanpnp.operators.padded_convolution import compute_otf
from kanpnp.optim.admm import admm
from kanpnp.utils.filters import blur_gaussian, downsample

MAX_KERNEL_SIZE, COARSEST_KERNEL_SIZE, PYRAMID_RATIO = 101, 7, 2**0.5
# The rest were tuned on photographs with simulated shake: docs/blind.md has the method.
# Each start is (the shorter side over the largest kernel, the exponent of contrast equalisation).
STARTS, EQUALISATION_SIGMA = ((5, 0.0), (6, 0.45)), 6
# Residual sigmas over the RMS gradient. They far exceed the noise, so only salient edges count.
RESIDUAL_SIGMAS, FINAL_SIGMAS = np.geomspace(0.68, 0.56, 8).tolist(), [0.37] * 4
SIGMA_GROWTH, NOISE_WEIGHT = 1.075, 0.63  # per coarser level; of the noise in the residual
INITIAL_VARIANCE, ADMM_PENALTY, VARIANCE_WEIGHT = 3.3, 2.6, 1.3
ISOLATION_PENALTY, RADIUS_PENALTY, MIN_DENSITY = 0.12, 0.03, 0.075
FINAL_PENALTY_FACTOR = 0.4  # scales those three in the last iterations, to keep faint tails
INTRINSIC_BLUR_SIGMA = 0.45  # pixels: the Gaussian blur of the edges in a sharp photograph


def estimate_kernel(y: Tensor, valid: Tensor, sigma: float, start: tuple[int, float]) -> Tensor:
    """Return a centred, non-negative k with a sum of 1, such that y = k * x + noise of `sigma`.

    y holds grey patches, N x 1 x H x W, and `valid` is zero where they are saturated.
    """
    kernel, max_size = torch.ones(1, 1), min(MAX_KERNEL_SIZE, min(y.shape[-2:]) // start[0])
    coarsest_level = round(math.log(max(1, max_size / COARSEST_KERNEL_SIZE), PYRAMID_RATIO))
    for level in range(coarsest_level, -1, -1):
        factor, radius = PYRAMID_RATIO**level, compute_support_radius(kernel)
        gradients, mask, rms = _compute_gradients(y, valid, factor, radius, start[1])
        # The support adapts: each level allows slightly more than the upsampled previous one.
        kernel = _upsample_kernel(kernel, round(min(1.5 * radius + 3, max_size / factor / 2)))
        posterior = GradientPosterior(gradients, mask, len(kernel))
        noise_sigma = NOISE_WEIGHT * sigma / factor / rms
        for residual_sigma in RESIDUAL_SIGMAS + FINAL_SIGMAS * (level == 0):
            penalty = FINAL_PENALTY_FACTOR if residual_sigma in FINAL_SIGMAS else 1
            total = math.hypot(SIGMA_GROWTH**level * residual_sigma, noise_sigma)
            # A wide kernel has a low |k|^2, and leaves weaker gradients.
            posterior.update(kernel, total**2 * (20 * kernel.square().sum().item()) ** (1 / 3))
            kernel = _fit_kernel(posterior, kernel, penalty)
        kernel = F.normalize(kernel * (_compute_density(kernel) > penalty * MIN_DENSITY), 1, (0, 1))
    return _remove_intrinsic_blur(kernel)


def is_plausible(kernel: Tensor, y: Tensor) -> bool:
    """Return whether `kernel` can be a blur, and not one cell or the lattice of a pattern in y.

    A blur is mostly connected, and leaves little for itself to remove: var(k * y) > var(y) / 2.
    """
    labels, _ = ndimage.label((kernel > 0.02 * kernel.max()).numpy(), np.ones((3, 3)))
    connected_weight = np.bincount(labels.ravel(), kernel.numpy().ravel())[1:].max()
    return bool(connected_weight > 0.5 and Blur(kernel).A(y).var() > y.var() / 2)


class GradientPosterior:
    """A diagonal Gaussian posterior of the latent gradients x, given y = k * x + residual.

    Each gradient has a prior N(0, v) with its own v, as in sparse Bayesian learning. The `mask`
    of `gradients`, N x 2 x H x W, is zero where they are unknown. X and Y are spectra.
    """

    def __init__(self, gradients: Tensor, mask: Tensor, kernel_size: int) -> None:
        height, width = gradients.shape[-2:]
        rows, columns = (next_fast_len(length + kernel_size, True) for length in (height, width))
        padding, self.size = (0, columns - width, 0, rows - height), (rows, columns)
        self.observed, self.mask = F.pad(gradients, padding), F.pad(mask, padding)
        self.z, self.u, self.X = self.observed, 0 * self.observed, rfft2(self.observed)
        self.prior_variance, self.step_count = torch.full_like(self.z, INITIAL_VARIANCE), 6
        # The spectrum of an image's gradients is a multiple of this unit vector.
        grids = fftfreq(rows)[:, None], rfftfreq(columns)
        d = torch.stack(torch.broadcast_tensors(*(1 - (-2j * math.pi * f).exp() for f in grids)))
        self.direction = d * ((d * d.conj()).real.sum(0) + 1e-9).rsqrt()

    def update(self, kernel: Tensor, residual_variance: float) -> None:
        """Update the mean by ADMM, whose denoiser is x = v / (v + sigma^2) z. Then update v."""
        K, energy = compute_otf(kernel, self.size), kernel.square().sum().item()
        self.Y = rfft2(irfft2(K * self.X, self.size).lerp_(self.observed, self.mask))
        mu, v = ADMM_PENALTY * energy, self.prior_variance
        self.gain = self.direction * (1 + 2 / mu * (K * K.conj()).real).reciprocal()
        shrinkage = v / (v + 2 * residual_variance / mu)
        back_projection, schedule = K.conj() * self._project(self.Y), [(1.0, mu)] * self.step_count
        steps = admm(back_projection, self, lambda z, _: shrinkage * z, schedule, self.z, self.u)
        *_, (x, self.z, self.u) = steps
        self.X, self.step_count = rfft2(x), 2  # later updates have a warm start
        self.variance, power = v / (1 + energy / residual_variance * v), x * x
        self.prior_variance = (power + (power[:, :1] + power[:, 1:]) / 2 + self.variance) / 2 + 1e-6

    def prox_l2(self, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        """Return the gradient field (Z + gamma y) / (1 + gamma |K|^2), for y = conj(K) Y."""
        return irfft2(self._project(rfft2(z)).add_(y, alpha=gamma) * self.gain, self.size)

    def _project(self, spectrum: Tensor) -> Tensor:
        return torch.add(*(spectrum * self.direction.conj()).split(1, 1))


def _fit_kernel(posterior: GradientPosterior, kernel: Tensor, penalty: float) -> Tensor:
    """Minimise |k * x - y|^2 + sum(variance) |k|^2 + 2 <w, k> over k >= 0, starting at `kernel`."""
    size, X = len(kernel), posterior.X

    def correlate(spectrum: Tensor, length: int) -> Tensor:
        lags = torch.arange(length) - length // 2
        return irfft2(spectrum, posterior.size)[lags][:, lags]

    # Blur along a straight edge is not identifiable, so w penalises isolated and distant weights.
    squares = (torch.arange(size) - size // 2) ** 2.0
    squares = squares[:, None] + squares
    w = ISOLATION_PENALTY / (1 + _compute_density(kernel) / 0.03)
    w += RADIUS_PENALTY * squares / ((squares * kernel).sum() + 3.5)
    power = (X * X.conj()).real.sum((0, 1))
    rhs = correlate((posterior.Y * X.conj()).sum((0, 1)), size)
    rhs -= penalty * power.mean() * kernel.square().sum() * w
    power += VARIANCE_WEIGHT * (posterior.variance * posterior.mask).sum()
    fft_size = (next_fast_len(2 * size - 1, True),) * 2
    gram = compute_otf(correlate(power, 2 * size - 1), fft_size).real
    step_size, extrapolated = 1 / (gram.max() + 1e-9), kernel
    contraction, rhs = (1 - step_size * gram).to(torch.complex64), step_size * rhs
    for index in range(16):  # projected gradient descent with Nesterov momentum
        descended = irfft2(contraction * rfft2(extrapolated, fft_size), fft_size)[:size, :size]
        kernel, previous = (descended + rhs).relu_(), kernel
        extrapolated = kernel.lerp(previous, -index / (index + 3))
    kernel[size // 2, size // 2] += 1e-9  # an all-zero solution becomes the identity
    return kernel / kernel.sum()


def _compute_gradients(
    y: Tensor, valid: Tensor, factor: float, kernel_radius: float, equalisation: float
) -> tuple[Tensor, Tensor, float]:
    """Return g / (1 + local mean of g^2)^equalisation at an RMS of 1, its mask, and g's RMS."""
    y, mask = downsample(y, factor), (downsample(valid, factor)[..., 1:, 1:] > 0.98).float()
    # Saturated light streaks have sharp edges, so exclude their neighbourhood if 30% remains.
    eroded = ndimage.minimum_filter(mask.numpy(), 2 * round(kernel_radius) + 5, axes=(2, 3))
    mask = torch.from_numpy(eroded) if eroded.mean() > 0.3 else mask
    g = mask * torch.cat([y.diff(dim=2)[..., 1:], y.diff(dim=3)[..., 1:, :]], 1)
    rms = g.std().item() + 1e-9
    g *= (1 + blur_gaussian((g / rms).square().mean(1, True), EQUALISATION_SIGMA)) ** -equalisation
    return g / (g.std() + 1e-9), mask, rms


def _compute_density(kernel: Tensor) -> Tensor:
    """Return the mean of each 3 x 3 neighbourhood, as a fraction of the largest mean."""
    means = F.avg_pool2d(F.pad(kernel, [1] * 4)[None], 3, 1)[0]
    return means / means.max()


def _upsample_kernel(kernel: Tensor, radius: int) -> Tensor:
    """Interpolate `kernel` bilinearly to the next level, with its centroid at the centre pixel."""
    source, target = torch.arange(len(kernel)) - len(kernel) // 2, torch.arange(-radius, radius + 1)
    positions = (target[:, None] + round(PYRAMID_RATIO * c) for c in compute_centroid(kernel))
    rows, columns = ((1 - (p / PYRAMID_RATIO - source).abs()).relu() for p in positions)
    return F.normalize(rows @ kernel @ columns.T + 1e-12, 1, (0, 1))


def _remove_intrinsic_blur(kernel: Tensor) -> Tensor:
    """Deconvolve by Richardson-Lucy, k <- k G(k0 / G k). Then centre and crop the kernel."""
    estimate = observed = np.pad(kernel.double().numpy(), len(kernel) // 2 + 2)
    for _ in range(15):
        ratio = observed / (ndimage.gaussian_filter(estimate, INTRINSIC_BLUR_SIGMA) + 1e-12)
        estimate = estimate * ndimage.gaussian_filter(ratio, INTRINSIC_BLUR_SIGMA)
    for _ in range(2):  # removing the ringing of spline interpolation moves the centroid again
        estimate = ndimage.shift(estimate, np.negative(compute_centroid(torch.tensor(estimate))))
        estimate[estimate < 1e-3 * estimate.max()] = 0
    kernel = torch.from_numpy(estimate / estimate.sum())
    radius = int((kernel.nonzero() - len(kernel) // 2).abs().max())
    return F.pad(kernel, [radius - len(kernel) // 2] * 4)
