"""Files with missing measurements: NaN, infinity, or the value of a TIFF's no-data tag."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from kanpnp.io.image_data import ImageData
from kanpnp.io.writing import NPY, TIFF, get_format
from kanpnp.operators.convolution import Convolution, Denoising
from kanpnp.operators.inpainting import Inpainting
from kanpnp.restoration import restore

WEAK_NOISE = 0.03  # relative to the peak. `Inpainting` may take less for texture, and preserve it.
MIN_RADIUS, MAX_RADIUS = 24, 256  # of the square in which the noise is estimated


def find_no_data(image_data: ImageData) -> Tensor | None:
    """Return the H x W mask of the pixels with no measurement, or None if there are none."""
    pixels, no_data = image_data.pixels[0], image_data.metadata.no_data
    if image_data.bits == 32:
        is_missing = _is_invalid(pixels, no_data).any(0)
    elif no_data is not None:  # one channel of a valid colour may have that level
        is_missing = ((pixels * image_data.white_level).round_() == no_data).all(0)
    else:
        return None
    return is_missing if is_missing.any() else None


def exclude_no_data(
    op: Convolution, is_missing: Tensor, source: str | Path
) -> tuple[Inpainting, Tensor]:
    """Return `op` with a weight of zero at `is_missing`, and the holes that its result keeps."""
    if not isinstance(op, Denoising):
        raise ValueError(
            f"{source} has {int(is_missing.sum())} pixels with NaN or the no-data value, which "
            "only denoise and inpaint accept; fill them with inpaint first, or crop the image"
        )
    if is_missing.all():
        raise ValueError(f"{source} has only NaN or the no-data value")
    is_unmasked = op.known if isinstance(op, Inpainting) else torch.tensor(True)
    return Inpainting(is_unmasked & ~is_missing), is_unmasked & is_missing


def check_target_stores_holes(image_data: ImageData, target: str | Path) -> None:
    """Raise ValueError unless the format of `target` can mark a pixel as missing."""
    formats = (TIFF, NPY) if image_data.metadata.no_data is None else (TIFF,)
    if get_format(target) not in formats:
        raise ValueError(f"{target} cannot store NaN or a no-data value; write a TIFF")


def estimate_weak_noise(pixels: Tensor, known: Tensor, clip: bool) -> dict[str, Any]:
    """Return the `noise` option that makes `Inpainting` denoise weak noise too, if there is any.

    Args:
        pixels: 1 x C x H x W, with the missing pixels interpolated.
        known: H x W. Interpolated pixels have no noise, so the largest square without any is used.
        clip: the option of `restore`.
    """
    distances = ndimage.distance_transform_cdt(np.pad(known.numpy(), 1))[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    radius = min(distances.max() - 1, MAX_RADIUS)
    square = pixels[..., row - radius : row + radius, column - radius : column + radius]
    noise = restore(
        square if radius >= MIN_RADIUS else pixels, Denoising(), prior="none", clip=clip
    ).noise
    return {"noise": noise} if noise < WEAK_NOISE * (1 if clip else pixels.abs().max()) else {}


def mark_no_data(restored: ImageData, original: ImageData, holes: Tensor | None) -> ImageData:
    """Return `restored` with the no-data value, or else NaN, at `holes` and nowhere else."""
    no_data, pixels = restored.metadata.no_data, restored.pixels
    white_level = restored.white_level
    if no_data is not None and (is_collision := find_no_data(restored)) is not None:
        step = max(abs(no_data) * 1e-6, 1e-30) if restored.bits == 32 else 1
        neighbour = no_data - step if no_data > 0 else no_data + step
        is_collision = is_collision & (pixels == no_data if restored.bits == 32 else True)
        pixels = pixels.masked_fill(is_collision, neighbour / white_level)
    if holes is not None:
        marker = math.nan if no_data is None else no_data / white_level
        pixels = pixels.masked_fill(holes, marker)
        if original.bits == 32:  # the other channels of such a pixel may be valid
            is_valid = holes & ~_is_invalid(original.pixels, no_data)
            pixels = original.pixels.where(is_valid, pixels)
    return replace(restored, pixels=pixels)


def _is_invalid(samples: Tensor, no_data: float | None) -> Tensor:
    return ~samples.isfinite() | (samples == (math.nan if no_data is None else no_data))
