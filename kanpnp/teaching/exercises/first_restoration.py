"""Checks for notebook 00."""

import torch

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def psnr(answer: Answer) -> None:
    image, truth = torch.rand(2, 1, 3, 8, 8)
    actual, expected = answer(image.clone(), truth.clone()), kp.psnr(image, truth)
    expect(not is_close(actual, -expected), "The sign is wrong: a smaller error must score higher.")
    expect(
        not is_close(actual, 2 * expected),
        "20 goes with the root of the mean square, 10 without it.",
    )
    expect(
        is_close(actual, expected),
        "Square the errors, take their mean, then a logarithm to base 10.",
    )


@exercise
def twin(answer: Answer) -> None:
    x, op = torch.rand(1, 1, 32, 32), kp.SuperResolution(2, boundary="periodic")
    other = answer(x.clone())
    expect(
        not is_close(other, x, 0.01), "That is x, or nearly. Change some pixels by 0.05 or more."
    )
    expect(
        is_close(op.A(other), op.A(x)),
        "The two shrink to different images. A is linear, so A(x + p) = A(x) + A(p): look for a "
        "pattern p so fine that averaging neighbouring pixels cancels it. Do not clip the result.",
    )
