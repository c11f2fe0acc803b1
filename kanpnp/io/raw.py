"""Reading of camera RAW files, with LibRaw (rawpy) as the decoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanpnp.io.dead_pixels import fill_dead_pixels, find_declared_pixels
from kanpnp.io.metadata import Metadata, extract_raw_metadata
from kanpnp.io.tiff_tags import Tags, read_sensor_tags, read_tags
from kanpnp.operators.convolution import PATTERNS
from kanpnp.utils.validation import check_size


@dataclass(frozen=True)
class RawImage:
    mosaic: Tensor  # 1 x 1 x H x W: oriented and linear, with black level 0 and white level 1
    pattern: str
    white_balance: Tensor  # R, G and B gains, with minimum 1
    to_srgb: Tensor  # 3 x 3, from white-balanced camera RGB to linear sRGB
    metadata: Metadata


def read_raw(path: str | Path) -> RawImage:
    """Decode the Bayer RAW file at `path`. Other sensor types raise ValueError."""
    try:
        import rawpy
    except ImportError as error:
        raise ImportError(f"{path} is camera RAW, which needs rawpy: pip install rawpy") from error
    try:
        with open(path, "rb") as file, rawpy.imread(file) as raw:
            check_size(str(path), raw.sizes.height, raw.sizes.width)
            colour_indices = _get_bayer_indices(raw, path)
            tags = read_sensor_tags(path)
            is_dead = find_declared_pixels(tags, raw.raw_image, raw.tone_curve)
            height, width = colour_indices.shape
            is_dead = is_dead[raw.sizes.top_margin :, raw.sizes.left_margin :][:height, :width]
            mosaic = _normalise_levels(raw, colour_indices)
            fill_dead_pixels(mosaic, is_dead)
            crop = _get_default_crop(tags, raw.sizes)
            mosaic = _apply_orientation(mosaic[crop], raw.sizes.flip)
            return RawImage(
                torch.from_numpy(mosaic.copy())[None, None],
                _get_pattern(raw, _apply_orientation(colour_indices[crop], raw.sizes.flip)),
                _get_white_balance(raw),
                _measure_colour_matrix(raw),  # last, since it overwrites the samples
                extract_raw_metadata(read_tags(path)),
            )
    except rawpy.LibRawFileUnsupportedError as error:
        raise ValueError(f"{path} is not in a RAW format that LibRaw can read") from error
    except rawpy.LibRawError as error:
        raise ValueError(f"{path} is damaged, or a RAW format that LibRaw cannot read") from error


def _get_bayer_indices(raw: Any, path: str | Path) -> np.ndarray:
    """Return the LibRaw colour index of each photosite."""
    if raw.raw_pattern is not None and raw.raw_pattern.shape == (2, 2):
        colour_indices, sizes = raw.raw_colors_visible, raw.sizes
        # Fujifilm's Super CCD is rotated by 45 degrees, so its array differs from the image size.
        is_square_grid = (
            colour_indices.shape == (sizes.height, sizes.width) and sizes.pixel_aspect == 1
        )
        if is_square_grid and _get_pattern(raw, colour_indices) in PATTERNS:
            return colour_indices
    raise ValueError(
        f"{path} is not a Bayer mosaic (it may be X-Trans, Foveon, monochrome or already "
        "demosaiced); develop it in another program, and denoise the result"
    )


def _get_pattern(raw: Any, colour_indices: np.ndarray) -> str:
    return "".join(chr(raw.color_desc[index]) for index in colour_indices[:2, :2].flat)


def _normalise_levels(raw: Any, colour_indices: np.ndarray) -> np.ndarray:
    """Noise below the black level is not clipped, since that would bias the shadows."""
    black_levels = np.array(raw.black_level_per_channel, np.float32)
    white_level = raw.white_level - black_levels.min()
    peak = raw.raw_image_visible.max() - black_levels.min()
    # Many sensors saturate below their nominal white level. Like LibRaw, use a peak close to it.
    white_level = peak if 0.75 * white_level < peak < white_level else white_level
    mosaic = (raw.raw_image_visible - black_levels[colour_indices]) / max(white_level, 1)
    return mosaic.clip(max=1)


def _get_white_balance(raw: Any) -> Tensor:
    """Return the as-shot gains, or else the daylight gains."""
    candidates = raw.camera_whitebalance[:3], raw.daylight_whitebalance[:3], [1.0] * 3
    gains = next(gains for gains in candidates if min(gains) > 0)
    return torch.tensor(gains, dtype=torch.float32) / min(gains)


def _measure_colour_matrix(raw: Any) -> Tensor:
    """Regress LibRaw's sRGB output on its camera RGB output, for random samples.

    rawpy exposes the matrices of DNG files and of LibRaw's camera table, but not the one in use,
    which for some cameras is neither.
    """
    import rawpy

    black_level, counts = max(raw.black_level_per_channel), raw.raw_image_visible
    # The colours are close to grey, so that no matrix takes them out of gamut.
    row = np.random.default_rng(0).uniform(0.3, 0.4, (2, counts.shape[1]))
    counts[0::2], counts[1::2] = black_level + row * (raw.white_level - black_level)
    linear = {"gamma": (1, 1), "no_auto_bright": True, "output_bps": 16, "user_wb": [1] * 4}
    camera, srgb = (
        raw.postprocess(output_color=space, half_size=True, user_flip=0, **linear)[1].astype(float)
        for space in (rawpy.ColorSpace.raw, rawpy.ColorSpace.sRGB)
    )
    return torch.tensor(np.linalg.lstsq(camera, srgb)[0].T, dtype=torch.float32)


def _get_default_crop(tags: Tags, sizes: Any) -> tuple[slice, slice]:
    """Return a DNG's default crop within the visible area. LibRaw rounds it to even numbers."""
    if "DefaultCropSize" not in tags:
        return np.s_[:, :]
    origin, size = (
        np.divide(values[::2], values[1::2]) if len(values) == 4 else np.array(values)  # rationals
        for values in (tags.get("DefaultCropOrigin", (0, 0)), tags["DefaultCropSize"])
    )
    active_top, active_left, *_ = tags.get("ActiveArea", (0, 0))
    origin = np.add(origin, (active_left - sizes.left_margin, active_top - sizes.top_margin))
    corners = np.nan_to_num([origin, origin + size]).clip(0, (sizes.width, sizes.height))
    (left, top), (right, bottom) = corners.round().astype(int)
    return np.s_[top:bottom, left:right] if top < bottom and left < right else np.s_[:, :]


def _apply_orientation(array: np.ndarray, flip: int) -> np.ndarray:
    """The bits of LibRaw's `flip` mirror the columns, mirror the rows, and transpose."""
    array = array[:: -1 if flip & 2 else 1, :: -1 if flip & 1 else 1]
    return array.T if flip & 4 else array
