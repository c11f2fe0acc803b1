"""Reading and writing of blur kernels: "gaussian:SIGMA", .npy files, images and text tables."""

import math
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from kanpnp.io.atomic_write import check_destination, write_atomically
from kanpnp.io.decoders import NPY_HEADER_ERRORS
from kanpnp.io.image_data import ImageData
from kanpnp.io.reading import read_samples
from kanpnp.io.tables import parse_table
from kanpnp.io.writing import FORMATS, PNG, TIFF, write_image_data
from kanpnp.operators.kernels import KernelLike, as_kernel, compute_centroid, gaussian_kernel

TABLE_DELIMITERS = {".txt": " ", ".csv": ",", ".tsv": "\t"}
OUTPUT_SUFFIXES = (".npy", *TABLE_DELIMITERS, ".tif", ".tiff", ".png")


def load_kernel(source: str | Path) -> Tensor:
    """Load a blur kernel and normalise it.

    Args:
        source: "gaussian:SIGMA", or the path of a .npy file, an image or a text table.

    Returns:
        An H x W float64 tensor that sums to 1.

    >>> load_kernel("gaussian:1.6").shape
    torch.Size([15, 15])
    """
    try:
        if str(source).lower().startswith("gaussian:"):
            kernel = gaussian_kernel(float(str(source).partition(":")[2]))
        else:
            kernel = _subtract_background(_read_kernel(Path(source)))
        if kernel.sum() <= 1e-6 * kernel.abs().sum():
            raise ValueError(f"the weights must have a positive sum, not {kernel.sum():g}")
    except FileNotFoundError as error:
        raise FileNotFoundError(f"kernel {source}: not a file, nor gaussian:SIGMA") from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"kernel {source}: not UTF-8 text, a .npy file, or a PNG, JPEG, TIFF or WebP image"
        ) from error
    except ValueError as error:
        raise ValueError(f"kernel {source}: {error}") from error
    return kernel / kernel.sum()


def save_kernel(path: str | Path, kernel: KernelLike, *, overwrite: bool = False) -> None:
    """Write a kernel that `load_kernel` can read.

    Args:
        path: the output file: .npy, .txt, .csv, .tsv, .tif (float) or .png (16-bit).
        kernel: H x W weights. For a PNG they must be non-negative.
        overwrite: whether to replace an existing file.
    """
    check_kernel_destination(path, overwrite)
    weights, suffix = as_kernel(kernel), Path(path).suffix.lower()
    if FORMATS.get(suffix) is TIFF:
        write_image_data(ImageData(weights[None, None], bits=32), path, overwrite)
    elif FORMATS.get(suffix) is PNG:
        if weights.min() < -weights.max() / 2**16:
            raise ValueError(f"{path} cannot store negative weights; use .npy or .tif")
        write_image_data(ImageData(weights[None, None] / weights.max(), bits=16), path, overwrite)
    else:
        with write_atomically(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
            if suffix == ".npy":
                np.save(file, weights.numpy())
            else:
                np.savetxt(file, weights.numpy(), delimiter=TABLE_DELIMITERS[suffix])


def check_kernel_destination(path: str | Path, overwrite: bool) -> None:
    """Raise the error that `save_kernel` would raise for `path`, before any computation."""
    if Path(path).suffix.lower() not in OUTPUT_SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    check_destination(path, overwrite)


def centre_on_blocks(kernel: Tensor, scale: int) -> Tensor:
    """Return `kernel` shifted so that `SuperResolution(scale, ...)` samples block centres."""
    shifts = [-(scale - 1) / 2 - shift for shift in compute_centroid(kernel)]
    # The cubic spline of a subpixel shift widens the support by 2 pixels.
    padding = [(math.ceil(abs(shift)) + 2,) * 2 for shift in shifts]
    shifted = ndimage.shift(np.pad(kernel.numpy(), padding), shifts, mode="grid-constant")
    return torch.from_numpy(shifted / shifted.sum())


def _read_kernel(path: Path) -> Tensor:
    if path.suffix.lower() == ".npy":
        return _read_npy_kernel(path)
    if path.suffix.lower() in (*FORMATS, ".bmp", ".pgm"):
        return _read_image_kernel(path)
    return as_kernel(parse_table(path.read_text(encoding="utf-8-sig")))


def _read_npy_kernel(path: Path) -> Tensor:
    try:  # memory mapping unpickles nothing, and allocates nothing for a corrupt shape
        array = np.lib.format.open_memmap(path, mode="r")
    except NPY_HEADER_ERRORS as error:
        raise ValueError("damaged, or not a numeric NumPy array") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the array must contain real numbers, not {array.dtype}")
    return as_kernel(array)


def _read_image_kernel(path: Path) -> Tensor:
    image_data = read_samples(path)
    alpha = 1 if image_data.alpha is None else image_data.alpha
    kernel = as_kernel((image_data.pixels * alpha).mean(1))
    if kernel.min() < kernel.max() / 2 < kernel[[0, 0, -1, -1], [0, -1, 0, -1]].min():
        raise ValueError("the image is dark on light; invert it")
    return kernel


def _subtract_background(kernel: Tensor) -> Tensor:
    """Remove the sensor offset of a measured PSF, which would act as a very wide blur.

    A PSF keeps decaying towards the corners, whereas an offset is constant there.
    """
    if min(kernel.shape) < 7:  # too few border pixels for an estimate
        return kernel
    rows, columns = (torch.linspace(-1, 1, length).to(kernel) for length in kernel.shape)
    outermost_first = torch.hypot(rows[:, None], columns).flatten().argsort().flip(0)
    decile_size = kernel.numel() // 10
    border = kernel.flatten()[outermost_first[: 4 * decile_size]]
    radial_change = (border[2 * decile_size :].median() - border[:decile_size].median()).abs()
    offset = border.quantile(0.5)
    if radial_change >= min(0.2 * offset.abs(), 0.02 * (kernel.max() - offset)):
        return kernel
    # Threshold the background noise too: each nonzero weight adds a shifted copy of the image.
    sigma = 1.48 * (border - offset).abs().median()
    return torch.where((kernel - offset).abs() > 3 * sigma, kernel - offset, 0)
