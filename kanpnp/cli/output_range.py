"""The value range of output files. Deblurring can raise a point source above the white level."""

from dataclasses import replace
from pathlib import Path

from kanpnp.estimation.saturation import SATURATION_THRESHOLD, is_dark_field
from kanpnp.io.image_data import ImageData
from kanpnp.io.reading import MAX_OVERSHOOT
from kanpnp.io.writing import get_format

# By bit depth. Counts that span fewer levels are restored to a fraction of one level.
LOW_COUNT_RANGE = {8: 32, 16: 128}


def has_low_counts(image_data: ImageData) -> bool:
    """Return whether the pixels are so few photons that rounding would undo the restoration."""
    pixels, bits = image_data.pixels, image_data.bits
    is_photo = image_data.profile or (bits == 8 and pixels.shape[1] == 3)
    if bits == 32 or is_photo or pixels.min() == pixels.max():
        return False
    stride = int(pixels.numel() ** 0.5 / 1000) | 1
    sample = pixels[..., ::stride, ::stride] * image_data.white_level
    # Quantiles ignore hot pixels. Only a 16-bit camera adds an offset to its counts.
    offset = sample.quantile(0.001) if bits == 16 else 0
    return bool(sample.quantile(0.999) - offset < LOW_COUNT_RANGE[bits])


def is_unbounded(image_data: ImageData) -> bool:
    """Return whether the pixels are floats or detector counts, which need `clip=False`."""
    pixels = image_data.pixels
    if has_low_counts(image_data):
        return True
    if image_data.bits != 16 or image_data.profile or image_data.metadata.colour_chunks:
        return image_data.bits == 32
    return is_dark_field(pixels) or (
        pixels.shape[1] == 1 and bool(pixels.max() < SATURATION_THRESHOLD)
    )


def check_range(image_data: ImageData, source: str | Path, target: str | Path) -> None:
    """Raise ValueError if the format of `target` would clip `image_data`, read from `source`."""
    minimum, maximum = (extreme.item() for extreme in image_data.pixels.aminmax())
    is_out_of_range = minimum < -MAX_OVERSHOOT or maximum > 1 + MAX_OVERSHOOT
    if is_out_of_range and get_format(target).max_bits < 32:
        raise ValueError(
            f"{source} has values from {minimum:g} to {maximum:g}, which {target} would clip to "
            "[0, 1]; write a TIFF"
        )


def fit_range(
    restored: ImageData, original: ImageData, target: str | Path, is_deblurred: bool
) -> tuple[ImageData, list[str]]:
    """Convert to floats if integers would clip peaks or round low counts, and `target` has floats.

    Args:
        restored: the restored image.
        original: the input image.
        target: the output file.
        is_deblurred: False after denoising or inpainting, which raise no peak.

    Returns:
        The image to write, and the findings about converted, rounded or clipped values.
    """
    peak, bits = restored.pixels.max().item(), restored.bits
    white_level = restored.white_level
    supports_floats, findings = get_format(target).max_bits == 32, []
    if has_low_counts(original):
        if supports_floats:
            finding = "The counts are too low to round, so the file has floats, in the same unit."
            return replace(restored, pixels=restored.pixels * white_level, bits=32), [finding]
        findings.append("Low counts were rounded to whole levels; to avoid that, write a TIFF.")
    if peak < 1 or (peak <= 1.001 and not is_deblurred):
        return restored, findings
    is_dark = is_dark_field(original.pixels)
    # A photo with a small edge overshoot stays integer: viewers show float counts as all white.
    needs_floats = bits == 32 or peak > 1 + MAX_OVERSHOOT or (peak > 1 and is_dark)
    if needs_floats and supports_floats:
        finding = f"Peaks reach {peak * white_level:g}, so the file has floats, in the same unit."
        converted = replace(restored, pixels=restored.pixels * white_level, bits=32)
        return converted, [] if bits == 32 else [finding]
    if peak > 1.001 or (is_dark and original.pixels.max() < SATURATION_THRESHOLD):
        hint = "write a TIFF" if needs_floats else "restore a float TIFF"
        findings.append(f"Peaks above {white_level} were clipped; to keep them, {hint}.")
    return restored, findings
