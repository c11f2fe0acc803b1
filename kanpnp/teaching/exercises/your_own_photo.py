"""Checks for notebook 10."""

import torch
from torch import Tensor

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def misfit(answer: Answer) -> None:
    op, image = kp.Blur(kp.gaussian_kernel(1.0)), torch.rand(1, 3, 16, 16)
    errors = torch.zeros_like(image)
    errors[..., ::2, ::2] = 0.5
    actual = answer(image, op.A(image) + errors, op)
    expect(
        not is_close(actual, 0.0625),
        "That is the mean square. Take its root, to compare with noise.",
    )
    expect(not is_close(actual, 0.125), "Square the differences before taking their mean.")
    expect(
        is_close(actual, 0.25), "Apply op.A to the image, and take the mean over every number in y."
    )

    downsample = kp.SuperResolution(2)
    errors = torch.randn(1, 3, 8, 8) * torch.tensor([0.02, 0.1, 0.4]).view(3, 1, 1)
    expect(
        is_close(
            answer(image, downsample.A(image) + errors, downsample), errors.square().mean().sqrt()
        ),
        "Take one mean, over every number in y. It may have fewer numbers than the image.",
    )


@exercise
def symmetrised(answer: Answer) -> None:
    def denoise_asymmetrically(v: Tensor, sigma: float) -> Tensor:
        return v + sigma * v.roll(1, -1)

    symmetric_denoiser, v = answer(denoise_asymmetrically), torch.rand(1, 3, 6, 8)
    expect(callable(symmetric_denoiser), "Return a function of (v, sigma), not an image.")
    expect(
        is_close(symmetric_denoiser(v, 0.0), v),
        "Mirror the second result back, then average the two.",
    )
    expect(
        is_close(symmetric_denoiser(v.flip(-1), 0.3), symmetric_denoiser(v, 0.3).flip(-1)),
        "Left and right still differ. The width is the last axis.",
    )
    expect(
        is_close(symmetric_denoiser(v, 0.3).mean(), 1.3 * v.mean()), "Pass sigma on to both calls."
    )
    expect(
        is_close(symmetric_denoiser(v, 0.3), v + 0.15 * (v.roll(1, -1) + v.roll(-1, -1))),
        "Call the denoiser twice, on v and on its mirror image, and give both the same weight.",
    )


@exercise
def garrote(answer: Answer) -> None:
    c = torch.tensor([-4.0, -1.0, 0.5, 2.0, 8.0])
    actual = answer(c.clone(), 1.0)
    expect(
        not is_close(actual, c - c.clamp(-1, 1)), "That is the soft threshold. Shrink by t^2 / c."
    )
    expect(is_close(actual[1:3], [0, 0]), "Values no larger than t in size must become zero.")
    expect(
        is_close(actual, [-3.75, 0, 0, 1.5, 7.875]),
        "Move each large value towards zero by t^2 / c.",
    )
    expect(is_close(answer(3 * c, 3.0), 3 * actual), "Scaling c and t alike must scale the result.")
    expect(
        is_close(answer(torch.zeros(2, 3), 1.0), torch.zeros(2, 3)),
        "c = 0 must give 0, not NaN. Flat areas are full of it.",
    )
