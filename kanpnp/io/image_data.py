"""The decoded contents of an image file."""

from dataclasses import dataclass, field

from torch import Tensor

from kanpnp.io.metadata import Metadata


@dataclass(frozen=True)
class ImageData:
    """Pixels with their alpha channel, bit depth, colour profile and metadata."""

    pixels: Tensor  # 1 x C x H x W, grey or RGB, not premultiplied, with white level 1
    alpha: Tensor | None = None  # 1 x 1 x H x W
    bits: int = 8  # per sample: 8, 16, or 32 for floats
    profile: bytes | None = None  # ICC; None means sRGB
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def white_level(self) -> int:
        """The stored sample value that `pixels` has as 1."""
        return 1 if self.bits == 32 else 2**self.bits - 1

    def composite_over_white(self) -> Tensor:
        """Return the 1 x C x H x W pixels, alpha-blended with a white background."""
        if self.alpha is None:
            return self.pixels
        return (self.pixels - 1).mul_(self.alpha).add_(1)
