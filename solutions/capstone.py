"""Solutions for notebook 14: KAN-PnP from its equations."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fft import fft2, ifft2
from torch.nn import functional as F

import kanpnp as kp

type Step = Callable[[Tensor, float], Tensor]
type Schedule = Iterable[tuple[float, float]]


def data_step(v: Tensor, y: Tensor, K: Tensor, mu: float) -> Tensor:
    scale = v.shape[-1] // y.shape[-1]
    residual = y - ifft2(K * fft2(v)).real[..., ::scale, ::scale]
    aliased_power = fft2(ifft2(K.abs().square())[..., ::scale, ::scale]).real
    correction = fft2(residual) / (aliased_power + mu / 2)
    return v + ifft2(K.conj() * correction.tile(scale, scale)).real


def admm(denoise: Step, fit: Step, schedule: Schedule, start: Tensor) -> Tensor:
    z, u = start, torch.zeros_like(start)
    for sigma, mu in schedule:
        x = denoise(z - u, sigma)
        z = fit(x + u, mu)
        u = u + x - z
    return x


def changing_views(denoise: Step) -> Step:
    calls = count()

    def apply_cycle_spinning(v: Tensor, sigma: float) -> Tensor:
        shift, rotation_count = divmod(next(calls) % 8, 4)
        transformed = F.pad(v, [shift] * 4, mode="reflect").rot90(rotation_count, (2, 3))
        x = denoise(transformed, sigma).rot90(-rotation_count, (2, 3))
        return F.pad(x, [-shift] * 4).clamp(0, 1)  # negative padding crops

    return apply_cycle_spinning


def colour_bank() -> Tensor:
    n = torch.arange(6)
    cosines = F.normalize(torch.cos(torch.pi * n[:, None] * (n + 0.5) / 6))
    axes = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
    filters = torch.einsum("iy,jx,ac->ijacyx", cosines, cosines, axes)
    return filters.reshape(108, 3, 6, 6)[3:]  # the first three are the DC filters


def kan_layer(x: Tensor, base: Tensor, coefficients: Tensor) -> Tensor:
    knots = x.new_tensor([[-1], [0], [1]])
    hats = (1 - (x[:, None] - knots).abs()).relu()
    return F.silu(x) @ base.T + hats.flatten(1) @ coefficients.flatten(1).T


def gated_shrinkage(
    v: Tensor, sigma: float | Tensor, bank: Tensor, network: Callable[[Tensor], Tensor]
) -> Tensor:
    bank = bank - bank.mean((2, 3), keepdim=True)
    c = F.conv2d(F.pad(v, [4] * 4, mode="reflect"), bank, stride=2) / (2.5 * sigma)
    pattern = (c / (2 + 4 * c.square().mean(1, keepdim=True)).sqrt()).movedim(1, -1)
    gates = 1 + network(pattern.flatten(0, 2)).view(pattern.shape).movedim(-1, 1)
    noise = F.conv_transpose2d(c.clamp(-1, 1) * gates, bank, stride=2, padding=4)
    return v - 2.5 * sigma * noise / 9


class Denoiser(nn.Module):
    def __init__(self, hidden: int = 32) -> None:
        super().__init__()
        self.bank = nn.Parameter(colour_bank())
        width = len(self.bank)
        self.base_in = nn.Parameter(torch.randn(hidden, width) / width**0.5)
        self.splines_in = nn.Parameter(torch.zeros(hidden, 3, width))
        self.base_out = nn.Parameter(torch.zeros(width, hidden))
        self.splines_out = nn.Parameter(torch.zeros(width, 3, hidden))

    def apply_kan(self, pattern: Tensor) -> Tensor:
        nodes = kan_layer(pattern, self.base_in, self.splines_in)
        return kan_layer(nodes, self.base_out, self.splines_out)

    def forward(self, v: Tensor, sigma: float | Tensor) -> Tensor:
        return gated_shrinkage(v, sigma, self.bank, self.apply_kan)


def new_denoiser() -> nn.Module:
    return Denoiser()


def sample_crop(images: Sequence[Tensor]) -> Tensor:
    image = images[int(torch.randint(len(images), ()))]
    top, left = (torch.randint(size - 31, ()) for size in image.shape[-2:])
    return image[..., top : top + 32, left : left + 32].rot90(int(torch.randint(4, ())), (2, 3))


def train(
    denoiser: nn.Module, images: Sequence[Tensor], low: float, high: float, steps: int
) -> nn.Module:
    optimiser = torch.optim.Adam(denoiser.parameters(), lr=0.007, betas=(0.8, 0.95))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda n: min(10 * n, steps - n) / steps
    )
    for _ in range(steps):
        clean = torch.cat([sample_crop(images) for _ in range(4)])
        sigma = low * (high / low) ** torch.rand(4, 1, 1, 1)
        error = denoiser(clean + sigma * torch.randn_like(clean), sigma) - clean
        optimiser.zero_grad()
        (error.square() / sigma).mean().backward()
        optimiser.step()
        scheduler.step()
    return denoiser


def kan_pnp(y: Tensor, K: Tensor, noise: float) -> Tensor:
    def apply_prox(v: Tensor, mu: float) -> Tensor:
        return data_step(v, y, K, mu)

    schedule = [(sigma, 2 * (noise / sigma) ** 2) for sigma in np.geomspace(0.2, 0.03, 20).tolist()]
    start = apply_prox(F.interpolate(y, scale_factor=2, mode="bicubic"), 0.02)
    denoiser, estimate = new_denoiser(), start
    for steps in (200, 800):
        downsampled = [
            F.interpolate(estimate, scale_factor=1 / factor, mode="bicubic", antialias=True)
            for factor in (1.5, 2, 3)
        ]
        train(denoiser, downsampled, 0.03, 0.25, steps)
        with torch.no_grad():
            estimate = admm(changing_views(denoiser), apply_prox, schedule, start)
    return estimate


# The method ends here. The rest is test data for the checks.


def patch_source(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    """Return a copy of `function`, with `old` replaced by `new` in its source code."""
    source, namespace = inspect.getsource(function), dict(function.__globals__)
    assert source.count(old) == 1, old
    exec(source.replace(old, new), namespace)
    return namespace[function.__name__]


def _make_denoiser(**values: float) -> nn.Module:
    denoiser = Denoiser()
    for name, value in values.items():
        nn.init.constant_(denoiser.get_parameter(name), value)
    return denoiser


def _make_fixed_bank_denoiser() -> nn.Module:
    denoiser = Denoiser()
    del denoiser.bank
    denoiser.register_buffer("bank", colour_bank())
    return denoiser


def _solve_normal_equations(v: Tensor, y: Tensor, K: Tensor, mu: float) -> Tensor:
    impulses = torch.eye(v[0, 0].numel()).to(v).view(-1, 1, *v.shape[-2:])
    A = ifft2(K * fft2(impulses)).real[..., ::2, ::2].flatten(1).T
    target = A.T @ y[0].flatten(1).T + mu / 2 * v[0].flatten(1).T
    return torch.linalg.solve(A.T @ A + mu / 2 * impulses.flatten(1), target).T.reshape(v.shape)


# (solution, old source text, new source text, a substring of the expected hint)
MUTATIONS: list[tuple[Callable[..., Any], str, str, str]] = [
    (data_step, "mu / 2", "mu", "mu/2"),
    (data_step, "K.conj()", "K", "conjugate"),
    (data_step, "aliased_power + mu", "4 * aliased_power + mu", "a mean"),
    (data_step, "return v + ", "return ", "add the correction"),
    (data_step, "scale)).real", "scale))", "complex"),
    (admm, "return x", "return z", "That is z"),
    (admm, "z - u", "z + u", "sign of u"),
    (admm, "u + x - z", "x - z", "keep its sum"),
    (admm, "fit(x + u", "fit(x", "x + u"),
    (admm, "torch.zeros_like(start)", "start", "u at zero"),
    (colour_bank, "[3:]", "", "Leave out"),
    (colour_bank, "[3:]", "[:105]", "flat colour"),
    (colour_bank, "axes = F.normalize", "axes = ", "length 1"),
    (colour_bank, "(n + 0.5)", "n", "not orthogonal"),
    (colour_bank, "cosines, axes)", "cosines, torch.eye(3))", "colour axes"),
    (kan_layer, "F.silu(x)", "x", "silu"),
    (kan_layer, "[[-1], [0], [1]]", "[[1], [0], [-1]]", "in that order"),
    (kan_layer, "coefficients.flatten", "coefficients.mT.flatten", "hats x inputs"),
    (kan_layer, "x[:, None]", "x[:, None].clamp(-1, 1)", "do not clip"),
    (kan_layer, "coefficients.flatten", "coefficients.detach().flatten", "gradients"),
    (gated_shrinkage, " / 9", "", "division by 9"),
    (gated_shrinkage, "reflect", "constant", "mirrored"),
    (gated_shrinkage, " - bank.mean((2, 3), keepdim=True)", "", "its mean"),
    (gated_shrinkage, ".mean(1, keepdim=True)", ".mean()", "over the filters"),
    (gated_shrinkage, "pattern.flatten(0, 2)", "c", "places x filters"),
    (gated_shrinkage, "* gates", "* gates.detach()", "gradients"),
    (train, "optimiser.zero_grad()", "", "zero_grad"),
    (train, "return denoiser", "return denoiser.requires_grad_(False)", "frozen"),
    (train, "sigma) - clean", "sigma) * 0", "hardly learned"),
    (train, "sample_crop(images)", "sample_crop(images[:1])", "all of the images"),
    (train, "sigma * torch.randn", "0.1 * torch.randn", "that you pass on"),
    (train, "low * (high / low) **", "low + (high - low) *", "logarithm"),
    (changing_views, ".clamp(0, 1)", "", "Clip"),
    (changing_views, "next(calls) % 8", "0", "1 different"),
    (changing_views, "% 8", "% 4", "4 different"),
    (changing_views, "rot90(-rotation_count", "rot90(rotation_count", "Undo"),
    (kan_pnp, "(200, 800)", "()", "below the control"),
    (kan_pnp, "(200, 800)", "(60,)", "behind kp.restore"),
]

# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    *((solution, patch_source(solution, old, new), hint) for solution, old, new, hint in MUTATIONS),
    (new_denoiser, lambda: Denoiser, "an instance"),
    (new_denoiser, _make_fixed_bank_denoiser, "nn.Parameter"),
    (new_denoiser, lambda: _make_denoiser(base_out=0.1), "zero the last layer"),
    (new_denoiser, lambda: _make_denoiser(base_in=0), "never learn"),
    (new_denoiser, cache(Denoiser), "share"),
    (kan_pnp, lambda y, K, noise: kp.restore(y, kp.SuperResolution(2)).image, "without"),
    (kan_pnp, lambda y, K, noise: y, "shape"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (data_step, _solve_normal_equations),
    (data_step, lambda v, y, K, mu: data_step(v, y, K, mu).float()),
    (admm, patch_source(admm, "u = u + x - z", "u += x - z")),
    (admm, patch_source(admm, "z = fit(x + u, mu)", "z.copy_(fit(x + u, mu))")),
    (colour_bank, lambda: -colour_bank().flip(0)),
    (colour_bank, lambda: colour_bank().mT.double()),
    (kan_layer, patch_source(kan_layer, ".relu()", ".clamp(min=0)")),
    (kan_layer, lambda x, b, c: torch.cat([kan_layer(row[None], b, c) for row in x])),
    (gated_shrinkage, lambda v, s, W, net: s * gated_shrinkage(v / s, 1.0, W, net)),
    (gated_shrinkage, lambda v, s, W, net: gated_shrinkage(v.mT, s, W.mT, net).mT),
    (new_denoiser, lambda: _make_denoiser(splines_in=0.01)),
    (new_denoiser, lambda: Denoiser().eval()),
    (train, patch_source(train, "torch.rand(4, 1, 1, 1)", "torch.rand(())")),
    (train, patch_source(train, "zero_grad()", "zero_grad(set_to_none=False)")),
    (train, patch_source(train, "optimiser.step()", "optimiser.step(); optimiser.zero_grad()")),
    (changing_views, patch_source(changing_views, "next(calls) % 8", "3 * next(calls) % 8")),
    (changing_views, patch_source(changing_views, "reflect", "replicate")),
]
