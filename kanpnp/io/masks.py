"""Reading of inpainting masks. They are held in 8 bits, which limits the memory use."""

import re
from pathlib import Path

import numpy as np
import pyvips
import torch
from torch import Tensor

from kanpnp.io.interrupts import run_interruptibly
from kanpnp.io.reading import open_image, read_size

LOSSY_SIGNATURE = rb"(?s)\xff\xd8|RIFF.{4}WEBP(?!.*VP8L)"  # JPEG, or WebP that is not lossless
MAX_RINGING = 50  # of lossy compression around a stroke, in 8-bit levels
COPY_ADVICE = "paint the strokes on a white or transparent layer, not on a copy of the photo"
CONVENTION = "black marks missing pixels, and white known ones"


def load_mask(path: str | Path) -> Tensor:
    """Return the H x W boolean mask of known pixels: those that are white or transparent."""
    levels = _read_levels(path, normalise=True)  # a label image has only the levels 0 and 1
    is_bright = levels > 127
    if levels.min() == levels.max():
        raise ValueError(f"mask {path} is uniform, or has no white; {CONVENTION}")
    if _is_inverted(is_bright):
        raise ValueError(f"mask {path} is mostly black, but {CONVENTION}; invert it")
    # The background is the most frequent bright level. Antialiasing only darkens it slightly at
    # the edge of a stroke, but those pixels are damaged too.
    counts = torch.from_numpy(levels[is_bright]).bincount()
    is_lossy = re.match(LOSSY_SIGNATURE, Path(path).read_bytes())
    known = levels >= int(counts.argmax()) - (MAX_RINGING if is_lossy else 0)
    if known.all():
        raise ValueError(f"mask {path} marks no pixel; {CONVENTION}")
    if np.count_nonzero(~known & (levels > 32)) > levels.size / 2:
        raise ValueError(f"mask {path} is mostly neither black nor white; {COPY_ADVICE}")
    return torch.from_numpy(known)


def check_mask_is_not_copy(path: str | Path, source: str | Path, known: Tensor) -> None:
    """Reject a mask that was painted on a copy of `source`, whose content would count as damage.

    Args:
        path: the mask's file.
        source: the image to inpaint.
        known: the result of `load_mask(path)`.
    """
    if read_size(source) != known.shape:  # `restore_file` reports that
        return
    is_missing = ~known.numpy()
    marked = _read_levels(path)[is_missing].astype(np.int16)
    is_midtone = marked > 50
    if not is_midtone.any():
        return
    difference = np.abs(marked - _read_levels(source)[is_missing])
    if (difference[is_midtone] <= 8).mean() > 0.8 and difference.max() > 32:
        raise ValueError(f"mask {path} repeats the content of {source}; {COPY_ADVICE}")


def _read_levels(path: str | Path, normalise: bool = False) -> np.ndarray:
    """Return the H x W minimum over the channels, in 8 bits: any saturated colour is black."""
    with open_image(path) as (image, metadata):
        white_level = {"uchar": 255, "ushort": 65535}.get(image.format, 1)
        colour = image[: 1 if image.bands < 3 else 3]
        levels: pyvips.Image = colour[0].bandrank(colour.bandsplit()[1:], index=0) / white_level
        levels = 1 - levels if metadata.white_is_zero else levels
        if image.bands in (2, 4):
            levels = 1 + (levels - 1) * image[image.bands - 1] / white_level
        peak = run_interruptibly(levels.max, levels) if normalise else 1
        levels = (levels * (255 / (peak or 1))).rint().cast("uchar")
        return run_interruptibly(levels.numpy, levels).reshape(image.height, image.width)


def _is_inverted(is_bright: np.ndarray) -> bool:
    """Many programs mark damage in white. Strokes are connected, and random samples are not."""
    bright_count = np.count_nonzero(is_bright)
    density = bright_count / is_bright.size
    neighbour_pairs = (
        (is_bright[1:], is_bright[:-1]),
        (is_bright[:, 1:], is_bright[:, :-1]),
        (is_bright[1:, 1:], is_bright[:-1, :-1]),
        (is_bright[1:, :-1], is_bright[:-1, 1:]),
    )
    pair_count = sum(np.count_nonzero(first & second) for first, second in neighbour_pairs)
    # Per bright pixel, random samples have 4 * density pairs, and the thinnest line 1 more.
    is_connected = pair_count / bright_count > 4 * density + 0.35
    return bool(density < 0.01 or (density < 0.25 and is_connected))  # under 1% is dust
