"""Checks for notebook 09."""

from itertools import pairwise, product

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

import kanpnp as kp
from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def blind_spot(answer: Answer) -> None:
    def denoise(image: Tensor) -> Tensor:  # its receptive field includes the same lattice
        return (image + image.roll((1, 2), (-2, -1)) / 2 + image.roll(6, -1) / 3).tanh()

    for shape, spacing in [((1, 1, 8, 10), 2), ((2, 3, 9, 12), 3)]:
        noisy = torch.rand(shape)
        noisy_copy, perturbed = noisy.clone(), noisy.clone()
        perturbed[..., 3, 4] += 1
        actual = torch.as_tensor(answer(denoise, noisy_copy, spacing))
        expect(is_close(noisy_copy, noisy), "You changed `noisy`. Hide the pixels in a copy of it.")
        expect(actual.shape == shape, f"Return an image of shape {shape}.")
        expect(
            is_close(answer(denoise, perturbed, spacing)[..., 3, 4], actual[..., 3, 4]),
            "A pixel's answer still depends on its own value. Keep each answer only where the "
            "pixels were hidden.",
        )
        neighbours = torch.stack([noisy.roll(*shift) for shift in product((1, -1), (-2, -1))]).mean(
            0
        )
        for top, left in product(range(spacing), repeat=2):
            lattice, masked = (
                (..., slice(top, None, spacing), slice(left, None, spacing)),
                noisy.clone(),
            )
            masked[lattice] = neighbours[lattice]
            expect(
                is_close(actual[lattice], denoise(masked)[lattice]),
                f"It is blind, but wrong on the lattice at ({top}, {left}) for spacing {spacing}. "
                "Hide one lattice at a time, with the mean of four neighbours, wrapping around.",
            )


@exercise
def equal_mlp(answer: Answer) -> None:
    # In the last two cases, a width meets the budget exactly, and exceeds it by one parameter.
    cases = [([80, 32, 80], 2, 1), ([4, 7, 3, 2], 6, 3), ([2, 5, 4, 6, 1], 5, 2)]
    cases += [([2, 2, 4], 3, 1), ([2, 2, 3], 3, 1)]
    for widths, grid, degree in cases:
        mlp, budget = (
            answer(list(widths), grid, degree),
            _count_parameters(kp.KAN(widths, grid, degree)),
        )
        expect(isinstance(mlp, nn.Module), "Return the network, an nn.Sequential.")
        layers = [
            module
            for _, module in mlp.named_modules(remove_duplicate=False)
            if not [*module.children()]
        ]
        layer_types = [nn.Linear, nn.ReLU] * (len(widths) - 2) + [nn.Linear]
        expect(
            len(layers) == len(layer_types) and all(map(isinstance, layers, layer_types)),
            f"Widths {widths} call for {len(widths) - 1} Linear layers, with a ReLU between each "
            "pair and none at the end.",
        )
        width = layers[0].out_features
        shapes = [(layer.in_features, layer.out_features) for layer in layers[::2]]
        expect(
            shapes == _list_layer_shapes(widths, width)
            and _count_parameters(mlp) == _count_mlp_parameters(widths, width),
            "Keep the KAN's inputs and outputs, give every hidden layer one width, and give every "
            "Linear its own weights and biases.",
        )
        case = f"kp.KAN({widths}, {grid}, {degree}) has {budget} weights, and width {width}"
        expect(
            _count_parameters(mlp) <= budget,
            f"{case} needs {_count_parameters(mlp)}. Count the biases too.",
        )
        expect(
            _count_mlp_parameters(widths, width + 1) > budget,
            f"{case} leaves room for more. Each edge also has the weight of its SiLU.",
        )


@exercise
def paired_gap(answer: Answer) -> None:
    for photo_count, true_gap in [(5, 0.3), (12, -0.4)]:
        b = 30 + 4 * torch.randn(photo_count).double()
        a = b + true_gap + 0.2 * torch.randn(photo_count)
        actual = answer(a.tolist(), b.tolist())
        expect(np.shape(actual) == (2,), "Return two numbers.")
        gap, error = map(float, actual)
        expect(is_close(gap, a.mean() - b.mean()), "The gap is the mean of A less the mean of B.")
        expected_error = gap / stats.ttest_rel(a.numpy(), b.numpy()).statistic
        expect(
            error < 5 * expected_error,
            "That error is far too large: it includes how much the photos differ. What can you "
            "compute for each photo that cancels its difficulty?",
        )
        expect(
            not is_close(error, expected_error * photo_count**0.5),
            "That is the spread of one photo's gap. A mean over n photos varies less.",
        )
        expect(
            is_close(error, expected_error),
            "Use the sample standard deviation, which divides by n - 1 as `stdev` does, and the "
            "square root of n.",
        )


def _count_parameters(module: nn.Module) -> int:
    return sum(weights.numel() for weights in module.parameters())


def _list_layer_shapes(widths: list[int], hidden: int) -> list[tuple[int, int]]:
    return list(pairwise([widths[0], *[hidden] * (len(widths) - 2), widths[-1]]))


def _count_mlp_parameters(widths: list[int], hidden: int) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in _list_layer_shapes(widths, hidden))
