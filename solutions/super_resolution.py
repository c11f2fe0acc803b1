"""Solutions for notebook 06."""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

import kanpnp as kp


def lowest_alias(frequency: float, scale: int) -> float:
    """The distance to the nearest multiple of 1 / scale."""
    return abs(frequency - round(frequency * scale) / scale)


def interlaced_step(v: Tensor, y: Tensor, K: Tensor, mu: float) -> Tensor:
    """Only vertical frequencies alias, so we fold and tile along the rows alone."""
    scale = v.shape[-2] // y.shape[-2]

    def fold(spectrum: Tensor) -> Tensor:
        return spectrum.unflatten(-2, (scale, -1)).mean(-3)

    residual = fft2(y) - fold(K * fft2(v))
    w = residual / (fold(K.abs().square()) + mu / 2)
    return v + ifft2(K.conj() * w.tile(scale, 1)).real


def make_consistent(x: Tensor, y: Tensor, op: kp.SuperResolution) -> Tensor:
    """Iterative back-projection: upsample the residual, and add it."""
    for _ in range(50):
        x = x + op.interpolate(y - op.A(x))
    return x


def benchmark_psnr(image: Tensor, truth: Tensor, scale: int) -> float:
    """The offset of 16 cancels in the difference."""
    weights = torch.tensor([65.481, 128.553, 24.966]).view(3, 1, 1) / 255
    error = (weights * (image - truth)).sum(1)[..., scale:-scale, scale:-scale]
    return -10 * error.square().mean().log10().item()


def _solve_normal_equations(v: Tensor, y: Tensor, K: Tensor, mu: float) -> Tensor:
    impulses = torch.eye(v[0, 0].numel()).to(v).view(-1, 1, *v.shape[-2:])
    A = ifft2(K * fft2(impulses)).real[..., :: v.shape[-2] // y.shape[-2], :].flatten(1).T
    target = A.T @ y[0].flatten(1).T + mu / 2 * v[0].flatten(1).T
    return torch.linalg.solve(A.T @ A + mu / 2 * impulses.flatten(1), target).T.reshape(v.shape)


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (lowest_alias, lambda f, s: f % (1 / s), "above the Nyquist limit"),
    (lowest_alias, lambda f, s: f - round(f * s) / s, "positive"),
    (lowest_alias, lambda f, s: s * lowest_alias(f, s), "other samples"),
    (make_consistent, lambda x, y, op: x + op.interpolate(y - op.A(x)), "repeat"),
    (make_consistent, lambda x, y, op: x + op.interpolate(op.A(x) - y), "sign"),
    (make_consistent, lambda x, y, op: make_consistent(0 * x, y, op), "fine detail"),
    (benchmark_psnr, lambda a, b, s: kp.psnr(a, b, border=s), "luma first"),
    (benchmark_psnr, lambda a, b, s: kp.psnr(a, b, luma=True), "Now shave"),
    (benchmark_psnr, lambda a, b, s: benchmark_psnr(a * 255 / 219, b * 255 / 219, s), "sum to 1"),
    (benchmark_psnr, lambda a, b, s: benchmark_psnr(255 * a, 255 * b, s), "divide luma"),
    (benchmark_psnr, lambda a, b, s: benchmark_psnr(a.flip(1), b.flip(1), s), "order"),
    (interlaced_step, lambda v, y, K, mu: interlaced_step(v, y, K, 2 * mu), "factor of 2"),
    (interlaced_step, lambda v, y, K, mu: interlaced_step(v, y, K.abs(), mu), "conjugate"),
    (interlaced_step, lambda v, y, K, mu: interlaced_step(0 * v, y, K, mu), "not zero"),
    (interlaced_step, lambda v, y, K, mu: interlaced_step(v, y, K, mu) + 0j, "complex"),
    (make_consistent, lambda x, y, op: x, "no better"),
    (lowest_alias, lambda f, s: min(f, 0.5 / s), "other samples"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (lowest_alias, lambda f, s: min(f % (1 / s), -f % (1 / s))),
    (lowest_alias, lambda f, s: torch.tensor(2 * torch.pi * f * s).cos().acos() / 2 / torch.pi / s),
    (interlaced_step, _solve_normal_equations),
    (interlaced_step, lambda v, y, K, mu: interlaced_step(v.float(), y.float(), K.cfloat(), mu)),
    (make_consistent, lambda x, y, op: op.prox_l2(x, y, 1e8)),
    (make_consistent, lambda x, y, op: x.add_(make_consistent(0 * x, y.sub_(op.A(x)), op))),
    (benchmark_psnr, lambda a, b, s: torch.tensor(benchmark_psnr(a, b, s))),
    (benchmark_psnr, lambda a, b, s: benchmark_psnr(a.sub_(b), b.zero_(), s)),
]
