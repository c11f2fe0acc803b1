"""Checks for notebook 11."""

import torch
from torch.fft import fft2, ifft2

from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def spectrum_from_pairs(answer: Answer) -> None:
    for size, level in [((8, 12), 0.05), ((10, 6), 0.02)]:
        smoothing = fft2(level * torch.tensor([[1.0, 0.4], [0.2, 0.1]]), s=size)
        noise = ifft2(smoothing * fft2(torch.randn(2, 2000, *size))).real
        first, second = noise + torch.rand(2000, *size)
        actual, expected = torch.as_tensor(answer(first, second)), smoothing.abs().square()
        expect(not actual.is_complex(), "A power is real: square the size of each coefficient.")
        expect_same_shape(actual, expected)
        ratio = actual / expected
        median_ratio = ratio.median().item()
        expect(
            ratio.max() < 1.3 * median_ratio and ratio.min() > 0.7 * median_ratio,
            "The spectrum has the wrong form. Cancel the scene, square the size of each FFT "
            "coefficient, and only then average over the pairs. Keep frequency zero in the corner.",
        )
        expect(
            abs(median_ratio - 2) > 0.2, "Twice too large: a difference holds both photos' noise."
        )
        expect(
            abs(median_ratio - 1) < 0.05,
            f"The form is right, but it is {median_ratio:.3g} times the true power. By default, "
            "fft2 multiplies a variance by the number of pixels.",
        )


@exercise
def stabilise(answer: Answer) -> None:
    y, step = torch.linspace(0.05, 1, 20, dtype=torch.float64), 0.002
    for a, b in [(0.01, 0.002), (0.002, 0.003), (0.0, 0.0004)]:
        above, below = (torch.as_tensor(answer(y + d, a, b)) for d in (step, -step))
        expect_same_shape(above, y)
        expect(above.isfinite().all(), f"For a = {a} the result is not finite. What is g then?")
        stabilised_std = (above - below) / (2 * step) * (a * y + b).sqrt()
        expect(stabilised_std.min() > 0, "g must rise with y.")
        expect(
            stabilised_std.max() < 1.01 * stabilised_std.min(),
            f"For a = {a} and b = {b}, the noise still depends on the brightness. The slope of g "
            "must be 1 / sqrt(a y + b), so integrate that.",
        )
        expect(
            is_close(stabilised_std.mean(), 1.0, 0.005),
            f"The noise is even, but its standard deviation is {stabilised_std.mean():.3g}, and "
            "not 1.",
        )


@exercise
def whitened_enlarging_step(answer: Answer) -> None:
    K = fft2(torch.rand(1, 1, 3, 4, dtype=torch.float64) / 6, s=(12, 18))
    for scale, mu in [(2, 0.3), (3, 0.05)]:
        v = torch.rand(1, 3, 12, 18, dtype=torch.float64)
        y = torch.rand_like(v[..., ::scale, ::scale])
        S = 0.2 + fft2(torch.rand(2, 2, dtype=torch.float64), s=y.shape[-2:]).abs().square()
        z = torch.as_tensor(answer(v.clone(), y.clone(), K.clone(), S.clone(), mu))
        expect(not z.is_complex(), "The result is complex. Return the real part of `ifft2`.")
        expect_same_shape(z, v)
        residual = fft2(ifft2(K * fft2(z.double())).real[..., ::scale, ::scale] - y)
        fidelity_gradients = {
            power: 2 * ifft2(K.conj() * (residual / S**power).tile(scale, scale)).real
            for power in (1, 0, -1, 0.5)
        }
        penalty_descent = mu * (v - z)
        expect(
            not is_close(fidelity_gradients[0], penalty_descent),
            "That is the step for white noise. Use S.",
        )
        expect(
            not is_close(fidelity_gradients[-1], penalty_descent),
            "That trusts the noisiest frequencies most.",
        )
        expect(
            not is_close(fidelity_gradients[0.5], penalty_descent),
            "The roots cancel: the step holds S itself.",
        )
        expect(
            not is_close(fidelity_gradients[1], 2 * penalty_descent),
            "A factor of 2 is off: the penalty is mu/2.",
        )
        expect(
            is_close(fidelity_gradients[1], penalty_descent),
            f"The gradient is not zero at your answer, for s = {scale}. Divide the small misfit "
            "by what A A^T + mu/2 C multiplies by, tile it, and come back with the conjugate of K.",
        )
