"""Checks for notebook 01."""

import torch
from torch.fft import fft2
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def block_mean_adjoint(answer: Answer) -> None:
    x, w = torch.randn(2, 3, 8, 12, requires_grad=True), torch.randn(2, 3, 4, 6)
    (expected,) = torch.autograd.grad((F.avg_pool2d(x, 2) * w).sum(), x)
    actual = torch.as_tensor(answer(w.clone()))
    expect_same_shape(actual, x)
    expect(
        not is_close(F.avg_pool2d(actual, 2), w),
        "Averaging your result gives w back, so you wrote an inverse. The adjoint hands each "
        "value back with the weight that the pixel had in the mean.",
    )
    expect(
        is_close(actual, expected),
        "It fails the dot-product test. Which four pixels went into each mean, with what weight?",
    )


@exercise
def truncated_inverse(answer: Answer) -> None:
    y, cutoff = torch.rand(1, 1, 8, 8, dtype=torch.float64), 0.3
    K = fft2(y.new_tensor([[[[0.3, 0.3], [0.2, 0.2]]]]), s=(8, 8))  # complex, with zeros
    actual = torch.as_tensor(answer(y.clone(), K.clone(), cutoff))
    expect(not actual.is_complex(), "The result is complex. Return the real part of `ifft2`.")
    expect(actual.isfinite().all(), "The result has NaN: 0 times infinity is not 0. Try `where`.")
    expect_same_shape(actual, y)
    reblurred, passband = K * fft2(actual), K.abs() > cutoff
    expect(
        (reblurred - fft2(y))[passband].abs().max() < 1e-4,
        "Blurring your result must give y back at every frequency where |K| is above the cutoff. "
        "Compare the cutoff with |K|, but divide by K itself.",
    )
    expect(
        fft2(actual)[~passband].abs().max() < 1e-4,
        "Some frequencies with |K| below the cutoff are still there. They must be zero.",
    )


@exercise
def discrepancy_weight(answer: Answer) -> None:
    op = kp.Blur(kp.gaussian_kernel(1.2), boundary="periodic")
    truth = kp.sample_image("camera")[..., 64:128, 128:192].double()
    impulse = torch.zeros_like(truth)
    impulse[..., 0, 0] = 1
    K = fft2(op.A(impulse))
    for noise in (0.001, 0.03):
        y = op.A(truth) + noise * torch.randn_like(truth)
        weight = float(answer(y.clone(), K.clone(), noise))
        expect(1e-8 <= weight <= 1, f"The weight must be between 1e-8 and 1, not {weight:.2g}.")
        estimate = op.prox_l2(torch.zeros_like(y), y, 1 / weight)
        residual_rms = (op.A(estimate) - y).square().mean().sqrt().item()
        expect(
            abs(residual_rms / noise - 1) <= 0.02,
            f"For noise {noise} your weight leaves a misfit of {residual_rms:.3g}, so it is too "
            f"{'large' if residual_rms > noise else 'small'}. Use the y and K that you are given, "
            "take the root of the mean square over pixels, and bisect the weight's logarithm.",
        )
