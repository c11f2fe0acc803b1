"""Checks for notebook 02."""

import torch
from torch import Tensor

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def fit_known_pixels(answer: Answer) -> None:
    v, truth = torch.rand(2, 1, 1, 8, 8)
    mask = (torch.rand_like(v) < 0.5).float()
    y = mask * truth
    for mu in (0.5, 3.0):
        z = answer(v.clone(), y.clone(), mask.clone(), mu)
        expect_same_shape(z, v)
        expect(
            is_close(z[mask == 0], v[mask == 0]),
            "The data say nothing about a missing pixel. Which value is cheapest there?",
        )
        fidelity_gradient, penalty_gradient = 2 * mask * (z - y), mu * (z - v)
        expect(
            not is_close(fidelity_gradient, -2 * penalty_gradient),
            "A factor of 2 is off: the penalty is mu/2, not mu.",
        )
        expect(
            is_close(fidelity_gradient, -penalty_gradient),
            "The slope is not zero at the known pixels. The answer there lies between y and v.",
        )


@exercise
def gradient_then_denoise(answer: Answer) -> None:
    op = kp.Blur([[0.6, 0.3, 0.1]], boundary="periodic")
    x, y = torch.rand(2, 1, 1, 8, 8)
    sigma, rate = 0.2, 0.3
    point = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad((op.A(point) - y).square().sum(), point)

    def denoise(v: Tensor, sigma: float) -> Tensor:
        return (v / (1 + sigma)).tanh()

    actual = answer(x.clone(), y.clone(), op, denoise, sigma, rate)

    def is_step_of(multiple: float) -> bool:
        return is_close(actual, denoise(x - multiple * rate * gradient, sigma))

    expect(not is_step_of(-1), "That goes uphill. Subtract the gradient.")
    expect(not is_step_of(0.5), "The step is half as long as it should be: f has no factor of 1/2.")
    expect(
        is_step_of(1),
        "Move x against the gradient of f, then denoise with sigma. The gradient takes the "
        "misfit back to the image through the adjoint, which is not A for this blur.",
    )


@exercise
def shrink_vector(answer: Answer) -> None:
    t = 1.5
    for v in (torch.tensor([3.0, -4.0]), torch.tensor([1.2, 1.0, -1.3])):
        x = answer(v.clone(), t)
        expect_same_shape(x, v)
        direction = v / v.norm()
        expect(
            x.norm() > 0 and is_close(x / x.norm(), direction),
            "Of all vectors of one length, the nearest to v points the same way as v. "
            "Thresholding each entry by itself turns the vector.",
        )
        expect(
            is_close(t * direction + x, v),
            "The direction is right. The length solves the problem for a single number.",
        )
    for v in (torch.tensor([0.3, -0.4]), torch.zeros(2)):
        x = answer(v.clone(), t)
        expect(x.isfinite().all(), "It gives NaN for v = 0. Avoid dividing by a length of zero.")
        expect(is_close(x, 0 * v), "Long vectors are right. What happens to one shorter than t?")
