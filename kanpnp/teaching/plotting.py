"""Plot images side by side, with their PSNRs."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from torch import Tensor

from kanpnp.utils.metrics import psnr

PANEL_INCHES = 2.4


def draw(ax: Axes, image: Tensor, title: str = "") -> None:
    """Draw a 1 x C x H x W `image` on `ax` under `title`, clipped to [0, 1]."""
    pixels = image[0].detach().cpu().float().clamp(0, 1).permute(1, 2, 0).squeeze(2)
    ax.imshow(pixels.numpy(), cmap="gray", vmin=0, vmax=1)
    ax.set_title(title, fontsize=10, parse_math=False)
    ax.axis("off")


def show(
    images: Mapping[str, Tensor],
    truth: Tensor | None = None,
    zoom: tuple[int, int, int] | None = None,
) -> None:
    """Plot a row of images in a new pyplot figure.

    Args:
        images: 1 x C x H x W images, by title.
        truth: The ground truth, drawn last. Images of its shape get their PSNR in the title.
        zoom: (top, left, size) of a square crop, in pixels of the largest image. A second row
            shows this region of each image.
    """
    panels = {}
    for name, image in images.items():
        if truth is not None and image.shape == truth.shape:
            name = f"{name}, {psnr(image, truth):.1f} dB"
        panels[name] = image
    if truth is not None:
        panels["truth"] = truth
    height, width = max(image.shape[-2:] for image in panels.values())
    heights = [min(height / width, 1.5), *[1] * (zoom is not None)]
    _, axes = plt.subplots(
        len(heights),
        len(panels),
        figsize=(PANEL_INCHES * len(panels), PANEL_INCHES * sum(heights) + 0.25),
        height_ratios=heights,
        squeeze=False,
    )
    plt.subplots_adjust(0.005, 0.005, 0.995, 1 - 0.25 / plt.gcf().get_figheight(), 0.03, 0.03)
    for column, (title, image) in zip(axes.T, panels.items(), strict=True):
        draw(column[0], image, title)
        if zoom is not None:
            top, left, size = (round(n * image.shape[-1] / width) for n in zoom)
            column[0].add_patch(Rectangle((left - 0.5, top - 0.5), size, size, ec="y", fill=False))
            draw(column[1], image[..., top : top + size, left : left + size])
