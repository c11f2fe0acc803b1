"""Detection and interpolation of the dead photosites of a Bayer sensor."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np
import torch
from scipy import ndimage

from kanpnp.io.tiff_tags import TIFF_ERRORS, Tags
from kanpnp.operators.inpainting import Inpainting

FIX_BAD_PIXELS_CONSTANT, FIX_BAD_PIXELS_LIST = 4, 5  # DNG opcodes, which LibRaw does not apply
BRIGHT_LEVEL = 0.02  # above the black level, with white level 1


def find_declared_pixels(tags: Tags, counts: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Return the mask of the photosites that a DNG declares as defective.

    Args:
        tags: the TIFF tags of the mosaic.
        counts: its samples, with the sensor's margins.
        curve: the linearisation table that LibRaw has applied to `counts`.
    """
    is_dead = np.zeros(counts.shape, bool)
    with suppress(*TIFF_ERRORS):  # a malformed list does not invalidate the samples
        for opcode, parameters in _parse_opcodes(tags.get("OpcodeList1", b"")):
            if opcode == FIX_BAD_PIXELS_CONSTANT:
                is_dead |= counts == curve[int.from_bytes(parameters[:4])]
            elif opcode == FIX_BAD_PIXELS_LIST:
                _, point_count, _, *coordinates = np.frombuffer(parameters, ">u4").tolist()
                for row, column in np.reshape(coordinates[: 2 * point_count], (-1, 2)):
                    is_dead[row : row + 1, column : column + 1] = True
                for top, left, bottom, right in np.reshape(coordinates[2 * point_count :], (-1, 4)):
                    is_dead[top:bottom, left:right] = True
    return is_dead


def fill_dead_pixels(mosaic: np.ndarray, is_declared: np.ndarray) -> None:
    """Interpolate each dead photosite of the H x W `mosaic` from its own colour, in place.

    A photosite is dead if `is_declared`, or if it is black although 7 of the 8 neighbours of its
    colour are bright: a lens cannot resolve such a detail.
    """
    for row, column in product((0, 1), repeat=2):
        plane = mosaic[row::2, column::2]
        is_bright = (plane > BRIGHT_LEVEL).astype(np.uint8)
        bright_count = ndimage.correlate(is_bright, np.ones((3, 3)), mode="mirror")
        is_dead = is_declared[row::2, column::2] | ((plane < 0.001) & (bright_count >= 7))
        if is_dead.any():
            op = Inpainting(torch.from_numpy(~is_dead))
            plane[...] = op.interpolate(torch.from_numpy(plane)[None, None])[0, 0].numpy()


def _parse_opcodes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each (opcode, parameters) of a DNG opcode list."""
    offset = 4  # after the opcode count
    while offset < len(data):
        opcode, _version, _flags, length = struct.unpack_from(">4I", data, offset)
        yield opcode, data[offset + 16 : offset + 16 + length]
        offset += 16 + length
