"""Checks for notebook 12."""

import torch
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def streak_length(answer: Answer) -> None:
    cases = [("camera", 9), ("astronaut", 14), ("coffee", 4), ("camera", 25), ("astronaut", 19)]
    for name, length in cases:
        sharp = kp.sample_image(name).mean(1, keepdim=True)[..., :200, :]
        y = torch.stack([sharp.roll(n, -1) for n in range(length)]).mean(0)
        actual = float(answer(y + 0.001 * torch.randn_like(y)))
        case = f"For a streak of {length} pixels you return {actual:g}."
        expect(
            abs(actual - length) != 1,
            f"{case} That is off by one. Which lag is your first? Did you take differences twice?",
        )
        expect(
            actual == length,
            f"{case} Take differences twice along the rows. The two ends of a ramp then have "
            "opposite signs, so look for the lag with the most negative correlation.",
        )


@exercise
def kernel_by_least_squares(answer: Answer) -> None:
    for shape, noise in [((3, 3), 0.0), ((3, 5), 0.0), ((4, 2), 0.1)]:
        x, kernel = torch.rand(1, 1, 14, 17).double(), torch.randn(shape).double()
        y = F.conv2d(x, kernel.flip(0, 1)[None, None])
        y += noise * torch.randn_like(y)
        actual = torch.as_tensor(answer(x.clone(), y.clone())).double()
        expect_same_shape(actual, kernel)
        expect(
            not is_close(actual.flip(0, 1), kernel, 1e-3),
            "The kernel is upside down and mirrored. A convolution flips it, and a patch does not.",
        )
        residual = F.conv2d(x, actual.flip(0, 1)[None, None]) - y
        expect(
            F.conv2d(x, residual).abs().max() < 5e-3,  # the gradient
            "Another kernel fits better. Use one equation for every pixel of y, and do not clip "
            "or rescale the weights.",
        )


@exercise
def nearest_kernel(answer: Answer) -> None:
    for k in (0.3 * torch.randn(5, 5), 0.02 * torch.randn(3, 7), 3 * torch.rand(4, 4) - 5):
        actual = torch.as_tensor(answer(k.clone())).float()
        expect_same_shape(actual, k)
        expect(actual.min() >= -1e-6, "Every weight must be a number, and none may be negative.")
        expect(
            is_close(actual.sum(), 1.0, 1e-3),
            f"The weights sum to {actual.sum():.3g}, where those of k sum to {k.sum():.3g}. Choose "
            "tau so that the sum is 1 after clipping. It may have to be negative.",
        )
        tau = (k - actual).flatten()[actual.argmax()]
        expect(
            is_close(actual, (k - tau).relu(), 1e-3),
            "That is a valid kernel, but not the nearest. Subtract the same tau from every weight, "
            "and do not divide by the sum.",
        )
