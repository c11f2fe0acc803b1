"""Muon (Jordan et al. 2024): momentum, with each weight matrix's step made orthogonal.

Every direction then has the same step size, which suits a short training. torch.optim.Muon
works in bfloat16, which many CPUs and Colab's T4 only emulate, and on 2-D weights alone.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return `matrix` with singular values close to 1, by three Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon:
    """An optimiser for `weights`, whose steps have the size of Adam's at the same rate."""

    momentum = 0.8

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self.buffers = [torch.zeros_like(tensor) for tensor in self.weights]

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], rate: Tensor) -> None:
        """Update the weights in place, given one gradient for each and a scalar learning rate."""
        for weights, buffer, gradient in zip(self.weights, self.buffers, gradients, strict=True):
            buffer.lerp_(gradient, 1 - self.momentum)
            nesterov = gradient.lerp(buffer, self.momentum).reshape(len(weights), -1)
            size = 0.2 * max(nesterov.shape) ** 0.5
            weights.addcmul_(orthogonalise(nesterov).reshape(weights.shape), rate, value=-size)
