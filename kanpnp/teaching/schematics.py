"""Block diagrams for the notebooks. Each `draw_` function without `ax` opens a pyplot figure."""

from collections.abc import Mapping
from itertools import pairwise

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyBboxPatch
from torch import Tensor

from kanpnp.teaching.plotting import draw

type Point = tuple[float, float]

PRIOR_COLOUR, DATA_COLOUR, NEUTRAL_COLOUR = "#fde3c0", "#cfe4f7", "#eeeeee"
BOX_HEIGHT, IMAGE_SIZE = 0.7, 1.3  # inches


def draw_image_pipeline(stages: Mapping[str, Tensor], steps: list[str]) -> None:
    """Draw images from left to right, joined by labelled arrows.

    Args:
        stages: 1 x C x H x W images, by title.
        steps: The label of each arrow, so one fewer than `stages`.
    """
    pitch = 2.6
    ax = create_axes(pitch * len(steps) + IMAGE_SIZE + 0.6, 1.9)
    centres = [0.3 + IMAGE_SIZE / 2 + pitch * n for n in range(len(stages))]
    for centre, (title, image) in zip(centres, stages.items(), strict=True):
        corner = (centre - IMAGE_SIZE / 2, 0.1)
        draw(ax.inset_axes((*corner, IMAGE_SIZE, IMAGE_SIZE), transform=ax.transData), image, title)
    gap = IMAGE_SIZE / 2 + 0.05
    for (left, right), step in zip(pairwise(centres), steps, strict=True):
        draw_arrow(ax, (left + gap, 0.75), (right - gap, 0.75), label=step)


def draw_single_shot_method() -> None:
    """Draw the whole method, which uses the observation both to train and to restore."""
    ax = create_axes(9.2, 2.2)
    draw_box(ax, (0.9, 0.5), "observation $y$,\noperator $A$", DATA_COLOUR)
    draw_box(ax, (0.9, 1.7), "a rough\nrestoration", NEUTRAL_COLOUR)
    draw_box(ax, (3.4, 1.7), "shrunk copies,\nwith noise added", NEUTRAL_COLOUR)
    draw_box(ax, (5.9, 1.7), "a denoiser\n$H_\\sigma$", PRIOR_COLOUR)
    draw_box(ax, (5.9, 0.5), "the ADMM\nloop", NEUTRAL_COLOUR)
    draw_box(ax, (8.3, 0.5), "the restored\nimage", NEUTRAL_COLOUR)
    draw_arrow(ax, (0.9, 0.85), (0.9, 1.35))
    draw_arrow(ax, (1.7, 1.7), (2.6, 1.7))
    draw_arrow(ax, (4.2, 1.7), (5.1, 1.7), label="train")
    draw_arrow(ax, (5.9, 1.35), (5.9, 0.85))
    draw_arrow(ax, (1.7, 0.5), (5.1, 0.5), label="what was measured")
    draw_arrow(ax, (6.7, 0.5), (7.5, 0.5))
    ax.text(6.0, 1.1, "what photos look like", va="center")


def draw_admm_loop() -> None:
    """Draw one ADMM iteration (eq. 17 of the paper)."""
    ax = create_axes(8.4, 2.0)
    draw_box(ax, (1.9, 0.9), "denoiser\n$x = H_\\sigma(z - u)$", PRIOR_COLOUR)
    draw_box(ax, (4.4, 0.9), "data step\n$z$ near $x + u$", DATA_COLOUR)
    draw_box(ax, (6.9, 0.9), "dual update\n$u + x - z$", NEUTRAL_COLOUR)
    draw_arrow(ax, (0.1, 0.9), (1.1, 0.9), label="start")
    draw_arrow(ax, (2.7, 0.9), (3.6, 0.9), label="$x$")
    draw_arrow(ax, (5.2, 0.9), (6.1, 0.9), label="$x, z$")
    draw_arrow(ax, (6.9, 0.55), (6.9, 0.15), (1.9, 0.15), (1.9, 0.55))
    ax.text(4.4, 0.2, "$z, u$", ha="center", va="bottom")
    for centre, inputs in [(1.9, "the prior, and $\\sigma$"), (4.4, "$A$, $y$ and $\\mu$")]:
        draw_arrow(ax, (centre, 1.65), (centre, 1.25))
        ax.text(centre, 1.7, inputs, ha="center", va="bottom")


def draw_gated_shrinkage() -> None:
    """Draw the denoiser, which estimates the noise from filter responses and subtracts it."""
    ax = create_axes(10.0, 2.6)
    draw_box(ax, (1.6, 1.6), "filters $W$:\nresponses $c$", NEUTRAL_COLOUR)
    draw_box(ax, (4.0, 1.6), "clip: the small\npart of each", NEUTRAL_COLOUR)
    draw_box(ax, (4.0, 0.5), "KAN: looks at\nall of them", PRIOR_COLOUR)
    draw_box(ax, (7.0, 1.6), "$W^T$: back to\nan image", NEUTRAL_COLOUR)
    _draw_junction(ax, (5.5, 1.6), "$\\times$")
    _draw_junction(ax, (8.8, 1.6), "$-$")
    draw_arrow(ax, (0.05, 1.6), (0.8, 1.6))
    ax.text(0.1, 1.65, "$v$", va="bottom")
    draw_arrow(ax, (2.4, 1.6), (3.2, 1.6))
    draw_arrow(ax, (2.7, 1.6), (2.7, 0.5), (3.2, 0.5))
    draw_arrow(ax, (4.8, 1.6), (5.3, 1.6))
    draw_arrow(ax, (4.8, 0.5), (5.5, 0.5), (5.5, 1.4))
    ax.text(5.6, 0.8, "gates $g$")
    draw_arrow(ax, (5.7, 1.6), (6.2, 1.6))
    draw_arrow(ax, (7.8, 1.6), (8.6, 1.6), label="noise")
    draw_arrow(ax, (0.4, 1.6), (0.4, 2.4), (8.8, 2.4), (8.8, 1.8))
    draw_arrow(ax, (9.0, 1.6), (9.9, 1.6), label="$H_\\sigma(v)$")


def draw_woodbury_step() -> None:
    """Draw the data-fidelity prox in Woodbury form, which solves a system of the size of y."""
    ax = create_axes(10.0, 1.9)
    draw_box(ax, (1.6, 0.8), "the misfit\n$y - Av$", DATA_COLOUR)
    draw_box(ax, (4.3, 0.8), "solve with\n$AA^T + \\frac{\\mu}{2} I$", DATA_COLOUR)
    draw_box(ax, (7.0, 0.8), "spread back\nwith $A^T$", DATA_COLOUR)
    _draw_junction(ax, (8.8, 0.8), "$+$")
    draw_arrow(ax, (0.05, 0.8), (0.8, 0.8))
    ax.text(0.1, 0.85, "$v$", va="bottom")
    draw_arrow(ax, (2.4, 0.8), (3.5, 0.8), label="$r$, small")
    draw_arrow(ax, (5.1, 0.8), (6.2, 0.8), label="$w$, small")
    draw_arrow(ax, (7.8, 0.8), (8.6, 0.8), label="large")
    draw_arrow(ax, (0.4, 0.8), (0.4, 1.6), (8.8, 1.6), (8.8, 1.0))
    draw_arrow(ax, (9.0, 0.8), (9.9, 0.8), label="$z$")


def draw_whitened_residual() -> None:
    """Draw the data fidelity for real noise: the squared norm of the whitened residual."""
    ax = create_axes(9.8, 1.8)
    draw_box(ax, (0.9, 0.5), "the misfit\n$Ax - y$", DATA_COLOUR)
    draw_box(ax, (3.5, 0.5), "$D^{-1}$: divide\neach pixel", DATA_COLOUR)
    draw_box(ax, (6.1, 0.5), "$S^{-1/2}$: divide\neach frequency", DATA_COLOUR)
    draw_box(ax, (8.7, 0.5), "sum of squares\n$f(x)$", NEUTRAL_COLOUR)
    for left, label in [(1.7, "uneven"), (4.3, "grainy"), (6.9, "white")]:
        draw_arrow(ax, (left, 0.5), (left + 1, 0.5), label=label)
    for centre, inputs in [(3.5, "the brightness curve"), (6.1, "the spectrum")]:
        draw_arrow(ax, (centre, 1.3), (centre, 0.85))
        ax.text(centre, 1.35, inputs, ha="center", va="bottom")


def draw_blind_deconvolution() -> None:
    """Draw blind deconvolution: alternating image and kernel updates, from coarse to fine."""
    ax = create_axes(9.8, 2.2)
    draw_box(ax, (0.9, 1.1), "a small copy,\nand no blur", NEUTRAL_COLOUR)
    draw_box(ax, (3.3, 1.1), "image step:\nADMM", PRIOR_COLOUR)
    draw_box(ax, (6.0, 1.1), "kernel step:\nleast squares", DATA_COLOUR)
    draw_box(ax, (8.7, 1.1), "restore with\nthe last kernel", NEUTRAL_COLOUR)
    draw_arrow(ax, (1.7, 1.1), (2.5, 1.1))
    draw_arrow(ax, (4.1, 1.1), (5.2, 1.1), label="a cartoon")
    draw_arrow(ax, (6.8, 1.1), (7.9, 1.1), label="at full size")
    draw_arrow(ax, (6.0, 1.45), (6.0, 1.85), (3.3, 1.85), (3.3, 1.45))
    draw_arrow(ax, (6.0, 0.75), (6.0, 0.35), (3.3, 0.35), (3.3, 0.75))
    ax.text(4.65, 1.9, "a better kernel, a few times", ha="center", va="bottom")
    ax.text(4.65, 0.3, "then a larger copy and kernel", ha="center", va="top")


def draw_operator_adapter() -> None:
    """Draw how `restore` handles a user-defined operator."""
    ax = create_axes(9.4, 2.2)
    draw_box(ax, (0.9, 1.1), "you write\n$A$ and $A^T$", DATA_COLOUR)
    draw_box(ax, (3.2, 1.1), "the adjoint\ntest", NEUTRAL_COLOUR)
    draw_box(ax, (5.7, 1.7), "the control, to\ntrain a denoiser", PRIOR_COLOUR)
    draw_box(ax, (5.7, 0.5), "a data step by\nconjugate gradients", DATA_COLOUR)
    draw_box(ax, (8.3, 1.1), "the ADMM\nloop", NEUTRAL_COLOUR)
    draw_arrow(ax, (1.7, 1.1), (2.4, 1.1))
    for height, edge in [(1.7, 1.45), (0.5, 0.75)]:
        draw_arrow(ax, (4.0, 1.1), (4.4, 1.1), (4.4, height), (4.9, height))
        draw_arrow(ax, (6.5, height), (8.3, height), (8.3, edge))


def create_axes(width: float, height: float) -> Axes:
    """Return blank axes that fill a new `width` x `height` figure, with coordinates in inches."""
    ax = plt.figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, width), ylim=(0, height))
    ax.axis("off")
    return ax


def draw_box(ax: Axes, centre: Point, text: str, colour: str, width: float = 1.6) -> None:
    """Draw a rounded box around `text` at `centre`, `width` wide and filled with `colour`."""
    x, y = centre
    corner, style = (x - width / 2, y - BOX_HEIGHT / 2), "round,pad=0,rounding_size=0.08"
    ax.add_patch(FancyBboxPatch(corner, width, BOX_HEIGHT, boxstyle=style, fc=colour, ec="0.3"))
    ax.text(x, y, text, ha="center", va="center", linespacing=1.4)


def draw_arrow(ax: Axes, *points: Point, label: str = "", colour: str = "0.3") -> None:
    """Draw a polyline through `points`, with the arrowhead and `label` on its last segment."""
    ax.plot(*zip(*points[:-1], strict=True), color=colour, linewidth=1)
    start, end = points[-2:]
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=style)
    ax.text((start[0] + end[0]) / 2, end[1] + 0.05, label, ha="center", va="bottom")


def _draw_junction(ax: Axes, centre: Point, sign: str) -> None:
    ax.add_patch(Circle(centre, 0.2, fc="white", ec="0.3"))
    ax.text(*centre, sign, ha="center", va="center", fontsize=13)
