"""`restore_file`: `restore` from file to file, preserving bit depth, alpha and metadata."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kanpnp.cli.alpha import restore_with_alpha
from kanpnp.cli.dropped_metadata import describe_dropped_metadata
from kanpnp.cli.no_data import (
    check_target_stores_holes,
    estimate_weak_noise,
    exclude_no_data,
    find_no_data,
    mark_no_data,
)
from kanpnp.cli.output_range import check_range, fit_range, is_unbounded
from kanpnp.cli.raw_pipeline import develop_raw
from kanpnp.io.image_data import ImageData
from kanpnp.io.location import remove_location
from kanpnp.io.raw import read_raw
from kanpnp.io.reading import RAW_SUFFIXES, read_image_data, read_size
from kanpnp.io.writing import (
    check_image_destination,
    get_format,
    get_output_profile,
    write_image_data,
)
from kanpnp.operators.convolution import BlurMosaic, Convolution, Denoising
from kanpnp.operators.inpainting import Inpainting
from kanpnp.optim.result import Result
from kanpnp.restoration import restore
from kanpnp.utils.validation import check_size

type Options = dict[str, Any]  # keyword arguments of `restore`


def restore_file(
    source: str | Path,
    target: str | Path,
    op: Convolution,
    *,
    overwrite: bool = False,
    strip_tags: bool = False,
    keep_location: bool = False,
    **options: Any,
) -> Result:
    """Restore an image file.

    Bit depth, value range, channel count, alpha, colour profile, print size and tags are preserved
    where the output format supports them. `target` gets no permission that `source` lacks.

    Args:
        source: a PNG, JPEG, TIFF, WebP, BMP, PGM, .npy or camera RAW file.
        target: the output file, whose suffix selects the format.
        op: the forward operator. Camera RAW requires a `BlurMosaic`, whose pattern is ignored.
        overwrite: whether to replace an existing `target`.
        strip_tags: whether to drop the date, author, location and other descriptive tags.
        keep_location: whether to copy GPS coordinates, addresses and vendor tags.
        **options: keyword arguments of `restore`.

    Returns:
        The result of `restore`. Its `image` has no alpha, and is in the colour space of `source`,
        or in sRGB for camera RAW. Its `findings` also list what `target` could not store.
    """
    process_image = partial(_process_image, source, target, overwrite, options)
    if isinstance(op, Inpainting):
        result, image_data = process_image(partial(_inpaint_image_data, op), op)
    elif not isinstance(op, Convolution):
        raise TypeError(f"op must be one of kanpnp's operators, such as Blur(), not {op!r:.60}")
    elif not isinstance(op, BlurMosaic):
        result, image_data = process_image(partial(_deconvolve_image_data, op), op)
    elif Path(source).suffix.lower() in RAW_SUFFIXES:
        result, image_data = _process_raw(source, target, overwrite, options, op)
    else:
        result, image_data = process_image(partial(_demosaic_image_data, op, source), op)
    metadata = image_data.metadata.strip_tags() if strip_tags else image_data.metadata
    copied = metadata if keep_location else remove_location(metadata)
    image_data = replace(image_data, metadata=copied.scale_resolution(op.scale))
    write_image_data(image_data, target, overwrite, source)
    findings = describe_dropped_metadata(image_data, target)
    if copied != metadata:
        findings.append("Tags that may contain a location were removed; see --keep-location.")
    return replace(result, findings=(*result.findings, *findings))


def _process_raw(
    source: str | Path, target: str | Path, overwrite: bool, options: Options, op: Convolution
) -> tuple[Result, ImageData]:
    raw = read_raw(source)
    check_image_destination(target, (raw.mosaic.shape[2], raw.mosaic.shape[3]), overwrite)
    result = develop_raw(raw, op, options)
    bits = min(16, get_format(target).max_bits)
    return result, ImageData(result.image, bits=bits, metadata=raw.metadata)


def _process_image(
    source: str | Path,
    target: str | Path,
    overwrite: bool,
    options: Options,
    restore_image_data: Callable[[ImageData, Options], tuple[Result, ImageData]],
    op: Convolution,
) -> tuple[Result, ImageData]:
    height, width = (op.scale * length for length in read_size(source))
    check_size(f"the result for {source}", height, width)
    if isinstance(op, Inpainting) and op.known.shape != (height, width):
        mask_size = f"{op.known.shape[1]} x {op.known.shape[0]}"
        raise ValueError(f"the mask has {mask_size} pixels, but {source} has {width} x {height}")
    check_image_destination(target, (height, width), overwrite)
    image_data = original = read_image_data(source)
    if original.alpha is not None and not original.alpha.sum().isfinite():
        raise ValueError(f"{source} has NaN or infinity in its alpha channel")
    holes = None
    if (is_missing := find_no_data(original)) is not None:
        weighted, holes = exclude_no_data(op, is_missing, source)
        if holes.any():
            check_target_stores_holes(original, target)
        # The range checks below must see no sentinel value.
        image_data = replace(original, pixels=weighted.interpolate(original.pixels))
        restore_image_data = partial(_inpaint_image_data, weighted)
    check_range(image_data, source, target)
    get_output_profile(image_data, get_format(target))  # rejects unsupported HDR before training
    options = {"clip": not is_unbounded(image_data)} | options
    if holes is not None and options.get("noise") is None and not isinstance(op, Inpainting):
        options |= estimate_weak_noise(image_data.pixels, ~holes, options["clip"])
    result, restored = restore_image_data(image_data, options)
    restored, findings = fit_range(restored, image_data, target, not isinstance(op, Denoising))
    restored = mark_no_data(restored, original, holes)
    return replace(result, findings=(*result.findings, *findings)), restored


def _deconvolve_image_data(
    op: Convolution, image_data: ImageData, options: Options
) -> tuple[Result, ImageData]:
    alpha = image_data.alpha
    if alpha is not None and alpha.min() < alpha.max():
        result, alpha = restore_with_alpha(image_data, op, options)
    else:
        result = restore(image_data.pixels, op, **options)
        alpha = None if alpha is None else alpha[..., :1, :1].expand_as(result.image[:, :1])
    if result.trust == 0 and result.image.shape == image_data.pixels.shape:
        # Return the input exactly: compositing and interpolation both round.
        return replace(result, image=image_data.pixels), image_data
    return result, replace(image_data, pixels=result.image, alpha=alpha)


def _inpaint_image_data(
    op: Inpainting, image_data: ImageData, options: Options
) -> tuple[Result, ImageData]:
    result, alpha = restore(image_data.pixels, op, **options), image_data.alpha
    if alpha is not None:  # the missing pixels may have been erased to transparency
        alpha = alpha.where(op.known, restore(alpha, op, prior="none", noise=0).image)
    return result, replace(image_data, pixels=result.image, alpha=alpha)


def _demosaic_image_data(
    op: BlurMosaic, source: str | Path, image_data: ImageData, options: Options
) -> tuple[Result, ImageData]:
    """A mosaic is stored as grey, as three equal channels, or with the missing samples zero."""
    pixels = image_data.pixels
    if (pixels == pixels[:, :1]).all():
        y = pixels[:, :1]
    elif (pixels * (1 - op.masks(pixels))).any():
        raise ValueError(f"{source} is in full colour, or a mosaic of another pattern")
    else:
        y = pixels.sum(1, keepdim=True)
    result = restore(y, op, **options)
    profile = (
        image_data.profile if pixels.shape[1] == 3 else None
    )  # a grey profile is invalid for RGB
    return result, replace(image_data, pixels=result.image, profile=profile)
