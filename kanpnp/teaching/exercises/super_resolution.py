"""Checks for notebook 06."""

import math

import torch
from torch.fft import fft2, ifft2

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def lowest_alias(answer: Answer) -> None:
    for frequency, scale in [(0.06, 4), (0.2, 4), (0.3, 4), (0.45, 2), (0.41, 8), (0.48, 3)]:
        alias, sample_indices = float(answer(frequency, scale)), scale * torch.arange(16.0).double()
        case = f"For frequency {frequency} at scale {scale} you return {alias:.3g}."
        expect(alias >= 0, f"{case} A cosine ignores the sign, so give the positive frequency.")
        expect(
            is_close(
                torch.cos(math.tau * alias * sample_indices),
                torch.cos(math.tau * frequency * sample_indices),
            ),
            f"{case} That wave has other samples. Aliases are whole multiples of 1 / scale apart, "
            "in cycles per pixel of the large image.",
        )
        expect(
            alias <= 0.5 / scale + 1e-6,
            f"{case} That is an alias, but above the Nyquist limit. Which multiple of 1 / scale "
            "is nearest? It may lie above the frequency.",
        )


@exercise
def interlaced_step(answer: Answer) -> None:
    K = fft2(torch.rand(1, 1, 3, 2, dtype=torch.float64) / 3, s=(12, 10))
    for scale, mu in [(2, 0.3), (3, 0.02)]:
        v = torch.rand(1, 3, 12, 10, dtype=torch.float64)
        y = torch.rand_like(v[..., ::scale, :])
        z = torch.as_tensor(answer(v.clone(), y.clone(), K.clone(), mu))
        expect(not z.is_complex(), "The result is complex. Return the real part of `ifft2`.")
        expect_same_shape(z, v)
        residual = torch.zeros_like(v)
        residual[..., ::scale, :] = ifft2(K * fft2(z.double())).real[..., ::scale, :] - y
        fidelity_gradient, penalty_gradient = (
            2 * ifft2(K.conj() * fft2(residual)).real,
            mu * (z - v),
        )
        expect(
            not is_close(fidelity_gradient, -2 * penalty_gradient),
            "A factor of 2 is off: the penalty is mu/2, not mu.",
        )
        expect(
            is_close(fidelity_gradient, -penalty_gradient),
            f"The gradient is not zero at your answer, for s = {scale}. Fold by a mean over s "
            "blocks of rows, tile along the rows alone, and come back with the conjugate of K.",
        )


@exercise
def make_consistent(answer: Answer) -> None:
    for scale in (2, 4):
        op = kp.SuperResolution(scale, boundary="periodic")
        x, truth = torch.rand(2, 1, 3, 32, 32)
        y, image = op.A(truth), answer(x.clone(), op.A(truth), op)
        expect(image.shape == x.shape, "Return an image of the same shape as x.")
        initial_residual, final_residual = ((op.A(v) - y).abs().max().item() for v in (x, image))
        expect(
            final_residual < initial_residual,
            "The result fits y no better than x did. Compare op.A(x) with y, enlarge the "
            "difference, and mind its sign.",
        )
        expect(
            final_residual < 1e-3,
            f"Closer: the largest misfit fell from {initial_residual:.2g} to {final_residual:.2g}. "
            "Interpolation does not undo A exactly, so repeat the correction, some 50 times. Do "
            "not clip.",
        )
        stripes = 0.1 * (-1) ** torch.arange(32)  # in the null space of A
        expect(
            is_close(answer(x + stripes, y, op), image + stripes, 0.01),
            "It shrinks to y, but the fine detail of x is gone. Start from x, and only add to it.",
        )


@exercise
def benchmark_psnr(answer: Answer) -> None:
    for scale in (2, 4):
        image, truth = torch.rand(2, 1, 3, 14, 18)
        actual = answer(image.clone(), truth.clone(), scale)
        expected = kp.psnr(image, truth, luma=True, border=scale)
        if is_close(actual, expected):
            continue
        expect(
            not is_close(actual, kp.psnr(image, truth, border=scale)),
            "That is the score on R, G and B. Convert both images to luma first.",
        )
        expect(
            not is_close(actual, kp.psnr(image, truth, luma=True)),
            "The luma is right. Now shave `scale` pixels from each of the four sides.",
        )
        expect(
            not is_close(actual + 20 * math.log10(255 / 219), expected, 1e-3),
            "That is 1.32 dB low: your weights sum to 1, and video luma's sum to 219 / 255.",
        )
        expect(actual > 0, "A negative score: divide luma by 255, so that the peak is 1.")
        expect(False, "Check the weights, in the order R, G, B, and shave all four sides.")
