"""Conversion between tensors and image files."""

from pathlib import Path

from torch import Tensor

from kanpnp.io.image_data import ImageData
from kanpnp.io.reading import read_image_data
from kanpnp.io.writing import write_image_data
from kanpnp.utils.validation import check_shape


def load_image(path: str | Path) -> Tensor:
    """Read an image for display: oriented by its tags, in grey or sRGB, composited over white.

    Args:
        path: a PNG, JPEG, TIFF, WebP, BMP, PGM or .npy file.

    Returns:
        A 1 x C x H x W float32 tensor in [0, 1], with C = 1 or 3.
    """
    return read_image_data(path, srgb=True).composite_over_white()


def save_image(image: Tensor, path: str | Path, *, bits: int = 8, overwrite: bool = False) -> None:
    """Write an image atomically.

    Args:
        image: 1 x C x H x W, with C = 1 or 3. Values are clipped to [0, 1].
        path: the output file, whose suffix selects the format.
        bits: the bit depth: 8, 16, or 32 for floats. It is limited to the format's maximum.
        overwrite: whether to replace an existing file.
    """
    check_shape("image", image, [1, 3])
    if len(image) != 1:
        raise ValueError(f"image must have batch size 1, not {len(image)}")
    if not (image.min().isfinite() and image.max().isfinite()):
        raise ValueError("image contains NaN or infinity")
    if bits not in (8, 16, 32):
        raise ValueError(f"bits must be 8, 16 or 32, not {bits!r}")
    write_image_data(
        ImageData(image.clamp(0, 1) if bits == 32 else image, bits=bits), path, overwrite
    )
