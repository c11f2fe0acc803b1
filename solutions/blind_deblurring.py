"""Solutions for notebook 12."""

import torch
from torch import Tensor
from torch.fft import fft, ifft
from torch.nn import functional as F


def streak_length(y: Tensor) -> int:
    """A ramp's second difference is two spikes of opposite sign, L pixels apart."""
    return _find_most_negative_lag(y.diff(n=2))


def _find_most_negative_lag(d: Tensor) -> int:
    return min(range(4, 26), key=lambda lag: (d * d.roll(lag, -1)).mean().item())


def kernel_by_least_squares(x: Tensor, y: Tensor) -> Tensor:
    shape = x.shape[2] - y.shape[2] + 1, x.shape[3] - y.shape[3] + 1
    patches = F.unfold(x, shape)[0].T  # a row for each pixel of y
    return torch.linalg.lstsq(patches, y.reshape(-1, 1)).solution.view(shape).flip(0, 1)


def nearest_kernel(k: Tensor) -> Tensor:
    """Projection onto the simplex: tau is the maximum over n of (top-n sum - 1) / n."""
    sums = k.flatten().sort(descending=True).values.cumsum(0)
    tau = ((sums - 1) / torch.arange(1, k.numel() + 1)).max()
    return (k - tau).relu()


def _estimate_length_by_cepstrum(y: Tensor) -> Tensor:
    power = fft(y).abs().square().mean((0, 1, 2))
    return 4 + ifft(power.log()).real[4:26].argmin()


def _fit_kernel_by_jacobian(x: Tensor, y: Tensor) -> Tensor:
    k = x.new_zeros(x.shape[2] - y.shape[2] + 1, x.shape[3] - y.shape[3] + 1)
    matrix = torch.func.jacrev(lambda k: F.conv2d(x, k.flip(0, 1)[None, None]).flatten())(k)
    return (torch.linalg.pinv(matrix.flatten(1)) @ y.flatten()).view(k.shape)


def _project_by_bisection(k: Tensor) -> Tensor:
    low, high = k.min() - 1, k.max()
    for _ in range(30):
        tau = (low + high) / 2
        low, high = (tau, high) if (k - tau).relu().sum() > 1 else (low, tau)
    return (k - tau).relu()


_fit_kernel = kernel_by_least_squares

# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (streak_length, lambda y: streak_length(y) - 1, "off by one"),
    (streak_length, lambda y: streak_length(y.mT), "along the rows"),
    (streak_length, lambda y: _find_most_negative_lag(y.diff()), "twice"),
    (streak_length, lambda y: 9, "14 pixels"),
    (_fit_kernel, lambda x, y: _fit_kernel(x, y).flip(0, 1), "flips"),
    (_fit_kernel, lambda x, y: _fit_kernel(x, y).relu(), "do not clip"),
    (_fit_kernel, lambda x, y: _fit_kernel(x[..., 4:, :], y[..., 4:, :]), "every pixel"),
    (_fit_kernel, lambda x, y: _fit_kernel(x, y).flatten(), "shape"),
    (nearest_kernel, lambda k: k.relu() / k.relu().sum(), "not the nearest"),
    (nearest_kernel, lambda k: k - (k.sum() - 1) / k.numel(), "negative"),
    (nearest_kernel, lambda k: (k - (k.sum() - 1) / k.numel()).relu(), "after clipping"),
    (nearest_kernel, lambda k: nearest_kernel(k).minimum(k.relu()), "may have to be negative"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (streak_length, _estimate_length_by_cepstrum),
    (streak_length, lambda y: float(streak_length(y.diff(dim=2)))),
    (_fit_kernel, _fit_kernel_by_jacobian),
    (_fit_kernel, lambda x, y: _fit_kernel(x.float(), y.float()).numpy()),
    (nearest_kernel, _project_by_bisection),
    (nearest_kernel, lambda k: nearest_kernel(k.sub_(k.max()).double())),
]
