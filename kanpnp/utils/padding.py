"""Symmetric and periodic padding, and its adjoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import EllipsisType

import torch
from torch import Tensor

type Size = tuple[int, ...]  # one length for each spatial axis
type Window = tuple[EllipsisType | slice, ...]  # an index: `...`, and a slice for each spatial axis


@dataclass(frozen=True)
class Padding:
    """The linear map that pads the last axes of a tensor from `size` to `padded_size`.

    The input starts at `offset`. The rest is filled symmetrically (... 1 0 | 0 1 ...), or
    periodically if `wrap` is set. A margin may be wider than the input.
    """

    size: Size
    offset: Size
    padded_size: Size
    wrap: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        for axis in self._list_padded_axes():
            segments = self._list_segments(axis)
            x = torch.cat([_flip(x.narrow(axis, *span), axis, f) for *span, f in segments], axis)
        return x

    def apply_adjoint(self, x: Tensor) -> Tensor:
        """Add each element of x onto the element that it was copied from."""
        for axis in self._list_padded_axes():
            total = x.new_zeros(x.narrow(axis, 0, self.size[axis]).shape)
            segments = [*self._list_segments(axis)]
            parts = x.split([length for _, length, _ in segments], axis)
            for (start, length, is_flipped), part in zip(segments, parts, strict=True):
                total.narrow(axis, start, length).add_(_flip(part, axis, is_flipped))
            x = total
        return x

    def crop(self, x: Tensor) -> Tensor:
        """Return the view of x without its margins."""
        spans = zip(self.offset, self.size, strict=True)
        window: Window = (..., *(slice(start, start + length) for start, length in spans))
        return x[window]

    def _list_padded_axes(self) -> list[int]:
        return [a for a in range(-len(self.size), 0) if self.padded_size[a] != self.size[a]]

    def _list_segments(self, axis: int) -> Iterator[tuple[int, int, bool]]:
        """Yield (start in the input, length, is_flipped) for each segment of the output.

        Indexing would be shorter, but its adjoint is not deterministic on CUDA.
        """
        size, position = self.size[axis], -self.offset[axis]
        while (remaining := self.padded_size[axis] - self.offset[axis] - position) > 0:
            period, start = divmod(position, size)
            length, is_flipped = min(size - start, remaining), period % 2 == 1 and not self.wrap
            yield size - start - length if is_flipped else start, length, is_flipped
            position += length


def _flip(x: Tensor, axis: int, is_flipped: bool) -> Tensor:
    return x.flip(axis) if is_flipped and x.shape[axis] > 1 else x


def pad_symmetric(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad the last two axes of x by mirroring, with margins of any width."""
    height, width = x.shape[-2:]
    return Padding((height, width), (top, left), (top + height + bottom, left + width + right))(x)
