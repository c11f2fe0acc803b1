"""Checks for notebook 14."""

import math
from functools import cache
from itertools import product
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fft import fft2
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.teaching.exercises import (
    Answer,
    WrongAnswerError,
    exercise,
    expect,
    expect_same_shape,
    is_close,
)
from kanpnp.utils.filters import make_dct_filters

OPERATOR, NOISE = kp.SuperResolution(2, kp.gaussian_kernel(1.2), boundary="periodic"), 0.01
CASES = [("astronaut", 0), ("coffee", 1)]  # (sample image, seed of the noise and of the training)
PSNR_TOLERANCE_DB = 0.5


@exercise
def data_step(answer: Answer) -> None:
    kernel = torch.rand(3, 3, dtype=torch.float64) / 4
    op = kp.SuperResolution(2, kernel, boundary="periodic")
    v, y = torch.rand(1, 3, 8, 12).double(), torch.rand(1, 3, 4, 6).double()
    for mu in (0.02, 0.6):
        z = torch.as_tensor(answer(v.clone(), y.clone(), _compute_otf(kernel, v), mu))
        expect(not z.is_complex(), "The result is complex. Return the real part of `ifft2`.")
        expect(not is_close(z, op.prox_l2(v, y, 1 / mu)), "The penalty is mu/2, not mu.")
        expect(
            is_close(z, op.prox_l2(v, y, 2 / mu)),
            "That is not the minimiser. Fold by a mean over four blocks, come back with the "
            "conjugate of K, and add the correction to v.",
        )


@exercise
def admm(answer: Answer) -> None:
    op = kp.Blur([[0.6, 0.3, 0.1]], boundary="periodic")
    y, start = torch.rand(2, 1, 3, 6, 6)
    schedule = [(0.9, 0.2), (0.5, 1.0), (0.2, 3.0)]

    def denoise(v: Tensor, sigma: float) -> Tensor:
        return (v / (1 + sigma)).tanh()

    def apply_prox(v: Tensor, mu: float) -> Tensor:
        return op.prox_l2(v, y, 2 / mu)

    hints = [
        "The first x should be denoise(start, sigma): z begins at `start`, and u at zero.",
        "The first x is right, and the second is not. Check the sign of u in all three lines.",
        "Two steps are right, and the third is not. Does u keep its sum, and does fit get x + u?",
    ]
    for steps, (x, z, _) in enumerate(kp.admm(y, op, denoise, schedule, start), 1):
        actual = answer(denoise, apply_prox, schedule[:steps], start.clone())
        expect(not is_close(actual, z), "That is z. Return the denoiser's image, x.")
        expect(is_close(actual, x), hints[steps - 1])


@exercise
def colour_bank(answer: Answer) -> None:
    bank = torch.as_tensor(answer())
    expect(len(bank) != 108, "Leave out the three flat filters.")
    expect_same_shape(bank, torch.zeros(105, 3, 6, 6))
    rows = bank.flatten(1).float()
    expect(is_close(rows.norm(dim=1), torch.ones(105)), "Each filter must have length 1.")
    expect(is_close(rows @ rows.T, torch.eye(105)), "The filters are not orthogonal.")
    expect(
        is_close(bank.sum((2, 3)), torch.zeros(105, 3)),
        "Some filters respond to a flat colour. Drop the flat pattern on each of the three axes.",
    )
    # The filters may have any order and sign.
    matches = (make_dct_filters(3, 6, 105).flatten(1) @ rows.T).abs().amax(1)
    expect(
        is_close(matches, torch.ones(105)),
        "They are orthonormal, but not the cosines times the three colour axes.",
    )


@exercise
def kan_layer(answer: Answer) -> None:
    layer = kp.KAN([5, 4], grid=2, degree=1).get_submodule("layers.0").requires_grad_(False)
    base, coefficients = (nn.init.normal_(weights) for weights in layer.parameters())
    x = 6 * torch.rand(40, 5) - 3
    expect(
        is_close(answer(x.clone(), base.clone(), 0 * coefficients), F.silu(x) @ base.T),
        "With all coefficients zero, only the sum of base * silu(x) should remain.",
    )
    expect(
        is_close(answer(x / 3, base.clone(), coefficients.clone()), layer(x / 3)),
        "The SiLU part is right. The hats are centred on -1, 0 and 1, in that order, and "
        "coefficients is outputs x hats x inputs.",
    )
    expect(
        is_close(answer(x.clone(), base.clone(), coefficients.clone()), layer(x)),
        "It is right on [-1, 1]. Beyond it the outer hats fall to zero, so do not clip x.",
    )
    leaves = [tensor.clone().requires_grad_() for tensor in (x, base, coefficients)]
    _expect_gradients(answer(*leaves), leaves)


@exercise
def gated_shrinkage(answer: Answer) -> None:
    v, mixing_matrix = torch.rand(2, 3, 8, 12), torch.randn(7, 7)
    bank, sigma = torch.randn(7, 3, 6, 6) / 10, torch.tensor([0.05, 0.2]).view(2, 1, 1, 1)
    centred = bank - bank.mean((2, 3), keepdim=True)

    def apply_network(features: Tensor) -> Tensor:
        expect(features.ndim == 2 and features.shape[1] == 7, "`network` takes places x filters.")
        return features @ mixing_matrix

    def denoise_by_patches(sigma: float | Tensor, gated: bool) -> Tensor:
        padded = F.pad(v, [4] * 4, mode="reflect")
        noise = torch.zeros_like(padded)
        for top, left in product(range(0, 11, 2), range(0, 15, 2)):
            patch = (..., slice(top, top + 6), slice(left, left + 6))
            c = (padded[patch] / (2.5 * sigma)).flatten(1) @ centred.flatten(1).T
            gates = 1 + gated * apply_network(c / (2 + 4 * c.square().mean(1, keepdim=True)).sqrt())
            noise[patch] += torch.tensordot(c.clamp(-1, 1) * gates, centred, 1)
        return v - 2.5 * sigma / 9 * noise[..., 4:-4, 4:-4]

    def apply_zero_network(features: Tensor) -> Tensor:
        return 0 * apply_network(features)

    expect(
        is_close(
            answer(v.clone(), 0.1, centred.clone(), apply_zero_network),
            denoise_by_patches(0.1, gated=False),
        ),
        "With a network that returns 0, this should be plain shrinkage. Check the mirrored "
        "margin, the 1 in the gates, t = 2.5 sigma on the way in and out, and the division by 9.",
    )
    expect(
        is_close(
            answer(v.clone(), 0.1, bank.clone(), apply_zero_network),
            denoise_by_patches(0.1, gated=False),
        ),
        "Subtract from each channel of each filter its mean, before you use the bank.",
    )
    expect(
        is_close(
            answer(v.clone(), sigma.clone(), bank.clone(), apply_network),
            denoise_by_patches(sigma, True),
        ),
        "The shrinkage is right, and the gates are not. The pattern's mean is over the filters at "
        "one place. Move that axis last before you reshape, and move it back afterwards.",
    )
    leaves = [bank.requires_grad_(), mixing_matrix.requires_grad_()]
    _expect_gradients(answer(v.clone(), sigma.clone(), bank, apply_network), leaves)


@exercise
def new_denoiser(answer: Answer) -> None:
    denoiser, v = answer(), torch.rand(2, 3, 12, 12)
    expect(isinstance(denoiser, nn.Module), "Return an instance of an nn.Module.")
    weights = list(denoiser.parameters())
    count, expected_count = sum(w.numel() for w in weights), 105 * 108 + 2 * 4 * 32 * 105
    expect(
        count == expected_count,
        f"It has {count} weights, not {expected_count}. Is each an nn.Parameter?",
    )

    bank = make_dct_filters(3, 6, 105)
    c = F.conv2d(F.pad(v, [4] * 4, mode="reflect"), bank, stride=2)
    expected = v - F.conv_transpose2d(c.clamp(-0.25, 0.25), bank, stride=2, padding=4) / 9
    expect(
        is_close(denoiser(v, 0.1), expected), "Untrained, it should shrink: zero the last layer."
    )

    initial_weights = [w.detach().clone() for w in weights]
    optimiser = torch.optim.Adam(weights, lr=0.01)
    for _ in range(2):  # the first layer's gradient is zero while the last layer is zero
        optimiser.zero_grad()
        denoiser(v, 0.1).square().sum().backward()
        optimiser.step()
    expect(
        not any(map(torch.equal, weights, initial_weights)),
        "Some weights never learn. The first layer's base must start at random, not at zero.",
    )
    expect(
        not {w.data_ptr() for w in weights} & {w.data_ptr() for w in answer().parameters()},
        "Two denoisers share their weights. Make new ones at each call.",
    )


class _RecordingDenoiser(nn.Module):
    """A one-parameter denoiser that records its inputs. On constant images, the optimum is 1."""

    def __init__(self) -> None:
        super().__init__()
        self.blend_weight = nn.Parameter(torch.zeros(()))
        self.blend_weight.register_hook(self.check_gradient_cleared)
        self.batch_statistics: list[Tensor] = []

    def check_gradient_cleared(self, _gradient: Tensor) -> None:
        expect(not self.blend_weight.grad, "Gradients pile up. Call zero_grad at each step.")

    def forward(self, v: Tensor, sigma: Tensor) -> Tensor:
        expect(v.shape[1:] == (3, 32, 32), f"A batch has shape {tuple(v.shape)}. Crop 32 x 32.")
        sigmas = torch.as_tensor(sigma).flatten().expand(len(v))
        self.batch_statistics.append(
            torch.stack([v.mean((1, 2, 3)), v.std((1, 2, 3)), sigmas], 1).detach()
        )
        return v.lerp(v.mean((1, 2, 3), keepdim=True), self.blend_weight)


@exercise
def train(answer: Answer) -> None:
    denoiser_spy, images = (
        _RecordingDenoiser(),
        [torch.zeros(1, 3, 40, 50), torch.ones(1, 3, 70, 36)],
    )
    expect(
        answer(denoiser_spy, images, 0.01, 0.16, 100) is denoiser_spy, "Return the same denoiser."
    )
    expect(denoiser_spy.batch_statistics, "The denoiser was never called.")
    means, stds, sigma = torch.cat(denoiser_spy.batch_statistics).T
    expect(0.15 < means.mean() < 0.85, "Take crops from all of the images.")
    expect(is_close(stds / sigma, sigma**0, 0.05), "Add noise of the sigma that you pass on.")
    expect(sigma.min() > 0.0099 and sigma.max() < 0.161, "Keep sigma between low and high.")
    expect(
        0.3 < (sigma < 0.03).float().mean() < 0.55,
        "Spread sigma evenly in its logarithm, with a new draw for each crop.",
    )
    expect(
        denoiser_spy.blend_weight > 0.1,
        "It hardly learned. Compare with the clean crop, step Adam, and print the learning rate.",
    )
    expect(
        denoiser_spy.blend_weight.requires_grad,
        "The weights are frozen, but round two must train them.",
    )


@exercise
def changing_views(answer: Answer) -> None:
    v, inputs = torch.rand(1, 3, 6, 8), []

    def denoise(image: Tensor, sigma: float) -> Tensor:
        inputs.append(tuple(image.flatten().tolist()))
        return image * sigma - 0.5

    wrapped = answer(denoise)
    expect(callable(wrapped), "Return a function of v and sigma.")
    for _ in range(8):
        x = wrapped(v.clone(), 2.0)
        expect(not is_close(x, 2 * v - 0.5), "Clip the answer to [0, 1].")
        expect(is_close(x, (2 * v - 0.5).clamp(0, 1)), "Undo the turn and the margin.")
    expect(len(inputs) == 8, "Call the denoiser once for each call of yours.")
    expect(len(set(inputs)) == 8, f"Eight calls showed {len(set(inputs))} different views, not 8.")
    expect(len(set(map(len, inputs))) == 2, "Half of the views should have the mirrored margin.")


@exercise
def kan_pnp(answer: Answer) -> None:
    for name, seed in CASES:
        truth, y = _simulate_observation(name, seed)
        torch.default_generator.manual_seed(seed)
        with mock.patch.object(
            kp, "restore", side_effect=WrongAnswerError("Do it without kp.restore.")
        ):
            image = answer(y.clone(), _compute_otf(OPERATOR.kernel, truth), NOISE)
        expect_same_shape(image, truth)
        score = kp.psnr(image, truth)
        expect(not math.isnan(score), "The result has NaN. Is the learning rate too high?")
        baseline_psnr = _compute_reference_psnr("none", name, seed)
        expect(
            score > baseline_psnr,
            f"On {name}, {score:.2f} dB is below the control's {baseline_psnr:.2f}.",
        )
        reference_psnr = _compute_reference_psnr("kan", name, seed)
        expect(
            score >= reference_psnr - PSNR_TOLERANCE_DB,
            f"On {name} you score {score:.2f} dB, which is {reference_psnr - score:.2f} behind "
            "kp.restore. Are both rounds there, each on shrunk copies of the latest estimate?",
        )


def _simulate_observation(name: str, seed: int) -> tuple[Tensor, Tensor]:
    truth = kp.sample_image(name)
    y = OPERATOR.A(truth)
    return truth, y + NOISE * torch.randn(y.shape, generator=torch.Generator().manual_seed(seed))


@cache
def _compute_reference_psnr(prior: str, name: str, seed: int) -> float:
    truth, y = _simulate_observation(name, seed)
    return kp.psnr(kp.restore(y, OPERATOR, prior=prior, noise=NOISE, seed=seed).image, truth)


def _compute_otf(kernel: Tensor, like: Tensor) -> Tensor:
    impulse = torch.zeros_like(like[:, :1])
    impulse[..., 0, 0] = 1
    return fft2(kp.Blur(kernel, boundary="periodic").A(impulse))


def _expect_gradients(output: Tensor, leaves: list[Tensor]) -> None:
    hint = "The values are right, but training needs gradients. Stay in torch, and do not detach."
    expect(getattr(output, "requires_grad", False), hint)
    gradients = torch.autograd.grad(output.square().sum(), leaves, allow_unused=True)
    expect(all(gradient is not None for gradient in gradients), hint)
