"""Checks for notebook 08."""

import torch
from torch import Tensor

from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def counterexample(answer: Answer) -> None:
    for h in (-0.5, 2.0, -4.0, 30.0, -0.01, 1.01):
        gain, mu = (float(number) for number in answer(h))
        expect(mu > abs(h), f"For h = {h} your mu is {mu:g}, but the theorem needs mu > |h|.")
        rate = (1 + (2 * h - 1) * (mu - 2 * gain**2) / (mu + 2 * gain**2)) / 2
        expect(
            abs(rate) > 1,
            f"For h = {h} the rate is {rate:.4g}, so the loop does not diverge. On this side of "
            "the band, is the red at the top of the map or at the bottom? The height is "
            "mu / gain^2.",
        )


@exercise
def douglas_rachford(answer: Answer) -> None:
    start, y = torch.randn(2, 3, 4, dtype=torch.float64)

    def denoise(v: Tensor) -> Tensor:
        return v - v.clamp(-0.3, 0.3)

    def apply_prox(w: Tensor) -> Tensor:
        return (2 * w + y) / 3

    # The reference is eq. 17 itself, where w is x + u.
    z = apply_prox(start)
    u, w, images, lengths = start - z, start, [], []
    for _ in range(40):
        x = denoise(z - u)
        images.append(x)
        lengths.append((x + u - w).norm().item())
        w = x + u
        z = apply_prox(w)
        u = w - z

    cases = [
        (0.0, 1, 1, "Reflect in P first and then in H, and go halfway there."),
        (0.0, 5, 5, "The first step is right. Each step starts where the last one ended."),
        ((lengths[6] + lengths[7]) / 2, 40, 8, "Stop after the first step that is short enough."),
    ]
    for tolerance, max_steps, steps, hint in cases:
        actual = answer(denoise, apply_prox, start.clone(), tolerance, max_steps)
        expect(isinstance(actual, tuple | list) and len(actual) == 2, "Return (x, lengths).")
        actual_lengths = [float(length) for length in actual[1]]
        expect(
            len(actual_lengths) == steps,
            f"You list {len(actual_lengths)} steps, and there should be {steps}. Stop at "
            "`max_steps`, or just after the first step within `tolerance`, and list that one too.",
        )
        expect(
            is_close(actual_lengths, lengths[:steps]),
            f"The Euclidean lengths are not right. {hint}",
        )
        expect(
            is_close(actual[0], images[steps - 1]),
            "The image is H(v) in the last step, not w or z.",
        )


@exercise
def is_firm(answer: Answer) -> None:
    cases = [
        ([[0.5, 0.2], [0.2, 0.5]], True, "It is symmetric, with eigenvalues 0.3 and 0.7."),
        ([[1.5, 0.0], [0.0, 0.5]], False, "It stretches the first axis."),
        ([[-0.5, 0.0], [0.0, 0.5]], False, "It is nonexpansive, but its reflection is not."),
        ([[1.0, 0.0], [0.0, 0.0]], True, "The band includes its edges. Use the spectral norm."),
        ([[0.5, 0.8], [0.0, 0.5]], False, "Without symmetry, eigenvalues do not give the norm."),
        ([[0.5, -0.4], [0.4, 0.5]], True, "Its reflection rotates and shrinks."),
        ([[0.8, 0.3], [0.3, 0.2]], True, "Use the largest singular value, not a sum of entries."),
        ([[0.9, 0.4], [0.4, 0.9]], False, "Its entries are small, but it stretches (1, 1)."),
        ([[0.0, -0.9], [0.9, 0.0]], False, "It shrinks, but it turns too far: test 2J - I."),
        ([[1.001, 0.0], [0.0, 0.5]], False, "It is only just outside. Allow 1e-6, and no more."),
        ([[1.0000001, 0.0], [0.0, 0.5]], True, "That is within the 1e-6 allowed for rounding."),
        ([[0.5, 0, 0], [0, 0.5, 0], [0, 0, -0.1]], False, "Its last axis has a negative slope."),
        ([[0.5, 0, 0], [0, 1, 0], [0, 0, 0.1]], True, "Each axis has a slope from 0 to 1."),
    ]
    for rows, firm, reason in cases:
        expect(
            bool(answer(torch.tensor(rows, dtype=torch.float64))) == firm,
            f"{rows} is {'' if firm else 'not '}firmly nonexpansive. {reason}",
        )


@exercise
def largest_firm_step(answer: Answer) -> None:
    for shape, max_slope in (((6, 4), 1.0), ((3, 5), 2.5), ((4, 4), 0.3)):
        W = torch.randn(shape, dtype=torch.float64)
        t = float(answer(W.clone(), max_slope))
        expect(0 < t < float("inf"), f"t is a positive number, not {t}.")
        worst_case_jacobian = torch.eye(shape[1]) - t * max_slope * W.T @ W
        min_eigenvalue = torch.linalg.eigvalsh(worst_case_jacobian).min().item()
        expect(
            abs(min_eigenvalue + 1) > 1e-4,
            "That makes H nonexpansive, with eigenvalues down to -1. Firm needs more.",
        )
        expect(
            min_eigenvalue > -1e-4,
            f"Too large: the Jacobian can have an eigenvalue of {min_eigenvalue:.3g}. It holds W "
            "twice, and the slope once.",
        )
        expect(
            min_eigenvalue < 1e-4,
            "That is safe, but not the largest. Which norm of W is its largest singular value?",
        )
