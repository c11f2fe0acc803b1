"""C4 equivariance: rotating the denoiser's input by 90 degrees rotates its output.

The filters come in four blocks, each a rotation of the previous one, and so do the network's nodes.
Rotating the image then only permutes the blocks. Tying the weights in this way leaves a quarter as
many to learn, and each crop trains all four orientations.
"""

from torch import Tensor


def rotate_weights(weights: Tensor, rotations: int) -> Tensor:
    """Return the weights that act in the same way on an image rotated by `rotations` * 90 deg."""
    weights = weights.roll(rotations * len(weights) // 4, 0)  # the outputs
    if weights.ndim == 4:  # filters, whose inputs are pixels
        return weights.rot90(rotations, (2, 3))
    return weights.roll(rotations * weights.shape[-1] // 4, -1) if weights.ndim > 1 else weights


def symmetrise_weights(weights: Tensor) -> Tensor:
    """Return the mean over the four rotations. Applied to each gradient, it keeps weights tied."""
    pair = weights + rotate_weights(weights, 2)
    return (pair + rotate_weights(pair, 1)) / 4
