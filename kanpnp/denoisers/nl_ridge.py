"""NL-Ridge (Herbreteau and Kervrann 2022): a non-local refinement of a denoiser's output.

Similar patches of the noisy image form a group, and each is replaced by a linear combination of
them all. A ridge regression on the denoiser's output, the pilot estimate, gives the coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.utils.colour import from_opponent, to_opponent
from kanpnp.utils.padding import pad_symmetric


@dataclass(frozen=True)
class BlockMatching:
    """Reference patches `stride` pixels apart each find `group_size` matches in their block."""

    group_size: int
    stride: int
    block_size: int


def apply_nl_ridge(
    denoiser: Denoiser,
    first_call: int,
    weight: float,
    patch_sizes: Sequence[int],
    matching: BlockMatching,
) -> Denoiser:
    """Return a denoiser that blends in NL-Ridge's estimate with `weight`, from `first_call` on.

    The patch size and the offset of the blocks change at each call.
    """
    call_indices = count()

    def denoise(v: Tensor, sigma: float) -> Tensor:
        pilot, index = denoiser(v, sigma), next(call_indices)
        if index < first_call:
            return pilot
        size, offset = patch_sizes[index % len(patch_sizes)], 13 * index % matching.block_size
        return pilot.lerp(denoise_nl_ridge(v, pilot, sigma, size, offset, matching), weight)

    return denoise


def regress_group(V: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
    """Denoise the patches in the rows of V, by the matrix M that is optimal if X is the truth:

        M = argmin |M X - X|^2 + |M|^2 = I - (I + X X^T)^-1.

    The unit is such that a patch's noise has a norm of 1. Each patch keeps its own mean.

    Returns:
        M V, and each row's aggregation weight: the inverse of its remaining noise variance,
        |M + 1/rows|^2. The 1/rows keeps a flat patch's weight finite.
    """
    means, X = V.mean(-1, keepdim=True), X - X.mean(-1, keepdim=True)
    identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device)
    M = identity - torch.linalg.inv_ex(identity + X @ X.mT).inverse
    return means + M @ (V - means), 1 / (M + 1 / len(identity)).square().sum(-1, keepdim=True)


def denoise_nl_ridge(
    noisy: Tensor, pilot: Tensor, sigma: float, size: int, offset: int, matching: BlockMatching
) -> Tensor:
    """Return each pixel's weighted mean over all groups of `size` x `size` patches.

    `noisy` and `pilot` are N x C x H x W. The grid of blocks starts `offset` pixels before them.
    """
    (height, width), unit, block = noisy.shape[-2:], size * sigma, matching.block_size
    bottom, right = (-(offset + length) % block + size - 1 for length in (height, width))

    def to_channels_first(image: Tensor) -> Tensor:
        padded = pad_symmetric(image / unit, offset, bottom, offset, right)
        return to_opponent(padded).transpose(0, 1).contiguous()

    def gather_groups(image: Tensor, indices: Tensor) -> Tensor:
        values = image.flatten(1).gather(1, indices.expand(len(image), -1))
        return values.unflatten(1, (-1, matching.group_size, size**2))

    v, x = to_channels_first(noisy), to_channels_first(pilot)
    pixel_indices = torch.arange(x[0].numel(), device=x.device).view(x[0].shape)
    total, weight = 1e-3 * x, torch.full_like(x, 1e-3)  # a pixel in no group keeps the pilot
    for top in range(0, offset + height, block):  # one row of blocks at a time bounds the memory
        rows = slice(top, top + block + size - 1)
        corners = _match_patches(x[0, :, rows], pixel_indices[:, rows], size, matching)
        indices = (corners[:, None] + pixel_indices[0, :size, :size].flatten()).flatten()
        patches, weights = regress_group(gather_groups(v, indices), gather_groups(x, indices))
        _accumulate(total.flatten(1), indices, weights * patches)
        _accumulate(weight.flatten(1), indices, weights.expand_as(patches))
    mean = (unit * total / weight).transpose(0, 1)
    return from_opponent(mean[..., offset : offset + height, offset : offset + width])


def _match_patches(luma: Tensor, indices: Tensor, size: int, matching: BlockMatching) -> Tensor:
    """Return the top left `indices` of each reference patch's nearest neighbours in its block."""
    block, grid = matching.block_size, slice(matching.stride // 2, None, matching.stride)

    def unfold_blocks(image: Tensor) -> Tensor:
        """Return N x blocks x block x block x size x size: the patch at each position."""
        windows = image.unfold(1, size, 1).unfold(2, size, 1)
        return windows.unflatten(2, (-1, block)).transpose(1, 2)

    patches = unfold_blocks(luma).flatten(4).flatten(0, 1)
    p, q = patches[:, grid, grid].flatten(1, 2), patches.flatten(1, 2)
    distance = q.square().sum(2)[:, None] - 2 * p @ q.mT  # |p - q|^2, less the constant |p|^2
    nearest = distance.topk(matching.group_size, largest=False, sorted=False).indices
    corners = unfold_blocks(indices)[..., 0, 0].reshape(-1, block**2)
    return corners.gather(1, nearest.flatten(1)).flatten()


def _accumulate(sums: Tensor, indices: Tensor, values: Tensor) -> None:
    """`scatter_add_` is deterministic only on the CPU, and `index_put_` only on CUDA."""
    if sums.is_cpu:
        sums.scatter_add_(1, indices.expand(len(sums), -1), values.flatten(1))
    else:
        sums.T.index_put_((indices,), values.flatten(1).T, accumulate=True)
