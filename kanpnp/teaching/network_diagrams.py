"""Diagrams of networks, Jacobians and fixed-point iterations."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Ellipse, Rectangle
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kanpnp.teaching.schematics import (
    NEUTRAL_COLOUR,
    PRIOR_COLOUR,
    Point,
    create_axes,
    draw_arrow,
    draw_box,
)

LEARNED_COLOUR, FIXED_COLOUR = PRIOR_COLOUR, NEUTRAL_COLOUR


def draw_flow_chart(rows: Mapping[str, Sequence[str]]) -> None:
    """Draw rows of boxes joined by arrows.

    Args:
        rows: The box labels of each row, by title. A leading * marks a learned (orange) block.
    """
    width, pitch, row_height = 1.8, 2.1, 1.15
    ax = create_axes(pitch * max(map(len, rows.values())) - 0.2, row_height * len(rows))
    for row, (title, texts) in enumerate(reversed(list(rows.items()))):
        height = 0.45 + row_height * row
        ax.text(0.05, height + 0.45, title)
        for column, text in enumerate(texts):
            left = 0.05 + pitch * column
            colour = LEARNED_COLOUR if text.startswith("*") else FIXED_COLOUR
            draw_box(ax, (left + width / 2, height), text.removeprefix("*"), colour, width)
            if column:
                draw_arrow(ax, (left - pitch + width, height), (left, height))


def draw_mlp_and_kan() -> None:
    """Draw an MLP (activations on nodes) beside a KAN (on edges) that computes x1 * x2."""
    _, (mlp, kan) = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
    t = np.linspace(-1, 1, 41)
    inputs, hidden, (output,) = _compute_node_positions([2, 2, 1])
    edges = [*product(inputs, hidden), *product(hidden, [output])]
    curves = [t, t, t, -t, 2 * t**2 - 1, 1 - 2 * t**2]
    for (start, end), curve in zip(edges, curves, strict=True):
        kan.plot(*zip(start, end, strict=True), color="0.5", zorder=0)
        edge_start = start if start in inputs else (start[0] + 0.2, start[1])
        mlp.plot(*zip(edge_start, end, strict=True), color="0.5", zorder=0)
        fraction = 0.3 if start in inputs else 0.5  # avoids the crossing of two edges
        middle = (1 - fraction) * np.array(start) + fraction * np.array(end)
        weight = (1 - fraction) * np.array(edge_start) + fraction * np.array(end)
        mlp.text(*weight, "$w$", ha="center", va="center", bbox={"fc": LEARNED_COLOUR, "ec": "0.4"})
        _draw_boxed_curve(kan, middle, curve, LEARNED_COLOUR)
    for ax in (mlp, kan):
        for position, name in zip([*inputs, output], ["$x_1$", "$x_2$", "+"], strict=True):
            _draw_node(ax, position, name)
        ax.set(xlim=(-0.2, 2.2), ylim=(-0.7, 0.7), aspect="equal")
        ax.axis("off")
    for x, y in hidden:
        _draw_node(kan, (x, y), "+")
        _draw_node(mlp, (x, y), "+")
        _draw_boxed_curve(mlp, np.array([x + 0.2, y]), 1.5 * t.clip(0) - 0.6, FIXED_COLOUR)
    mlp.set_title("MLP: learned numbers on edges, fixed curves at nodes", size=10)
    kan.set_title("KAN: learned curves on edges, plain sums at nodes", size=10)


def draw_edges(ax: Axes, magnitudes: Sequence[Tensor], title: str) -> None:
    """Draw a network's graph, with line widths that grow with the edge magnitudes.

    Args:
        ax: The axes to draw on.
        magnitudes: One non-negative outputs x inputs matrix for each layer.
        title: The title of `ax`.
    """
    positions = _compute_node_positions([magnitudes[0].shape[1], *map(len, magnitudes)])
    for magnitude, (starts, ends) in zip(magnitudes, pairwise(positions), strict=True):
        for (end, start), value in zip(
            product(ends, starts), magnitude.flatten().tolist(), strict=True
        ):
            ax.plot(*zip(start, end, strict=True), color="C1", lw=5 * value**0.5, zorder=0)
    for index, position in enumerate(positions[0], start=1):
        _draw_node(ax, position, f"$x_{index}$")
    for column in positions[1:]:
        for position in column:
            _draw_node(ax, position, "+")
    ax.set(xlim=(-0.2, len(magnitudes) + 0.2), ylim=(-0.7, 0.7), aspect="equal")
    ax.set_title(title, size=10)
    ax.axis("off")


def draw_jacobian_ellipse() -> None:
    """Draw the unit ball's image under a Jacobian, whose semi-major axis is the spectral norm."""
    _, ax = plt.subplots(figsize=(8, 2.5), layout="constrained")
    ax.add_patch(Circle((0, 0), 1, facecolor=FIXED_COLOUR, edgecolor="0.4"))
    ax.add_patch(Ellipse((6, 0), 4.4, 0.9, angle=20, facecolor=LEARNED_COLOUR, edgecolor="0.4"))
    ax.add_patch(Circle((6, 0), 1, fill=False, edgecolor="0.4", linestyle=":"))
    draw_arrow(ax, (0, 0), (0.6, 0.8), colour="C3")
    draw_arrow(ax, (6, 0), (6 + 2.2 * np.cos(np.pi / 9), 2.2 * np.sin(np.pi / 9)), colour="C3")
    draw_arrow(ax, (1.5, 0), (3.4, 0))
    ax.text(2.45, 0.15, "$J(x)$", ha="center")
    ax.text(0.7, 0.9, "the worst direction", color="C3")
    ax.text(8.15, 0.8, r"length $\Vert J(x) \Vert$", color="C3")
    ax.text(0, -1.4, "nudges to $x$, of length 1", ha="center")
    ax.text(6, -1.4, "the changes in the output", ha="center")
    ax.set(xlim=(-1.7, 10), ylim=(-1.6, 1.3), aspect="equal")
    ax.axis("off")


def draw_douglas_rachford_step() -> None:
    """Draw one Douglas-Rachford step in the plane, where P and H each project onto a line."""
    _, ax = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    data_direction, prior_direction = np.array([1.0, 0.0]), np.array([np.cos(0.45), np.sin(0.45)])
    w = np.array([3.0, 0.8])
    z = data_direction * (data_direction @ w)
    v = 2 * z - w
    x = prior_direction * (prior_direction @ v)
    reflected = 2 * x - v
    for direction, name, colour in [(data_direction, "P", "C0"), (prior_direction, "H", "C1")]:
        ax.plot(*np.outer(direction, [-0.5, 4.2]), color=colour)
        label = f"${name}$ projects\nonto this line"
        ax.text(*_to_point(4.3 * direction), label, color=colour, va="center")
    draw_arrow(ax, _to_point(w), _to_point(v), colour="C0")
    draw_arrow(ax, _to_point(v), _to_point(reflected), colour="C1")
    ax.plot(*np.stack([w, reflected], 1), "k:")
    labels = {
        "$w$": (w, (7, 0)),
        "$z = P(w)$": (z, (6, 6)),
        "$v = R_P(w)$": (v, (7, -3)),
        "$x = H(v)$": (x, (-62, 0)),
        "$R_H(v)$": (reflected, (-46, 0)),
        "$w'$, halfway": ((w + reflected) / 2, (5, 6)),
        "fixed point": (np.zeros(2), (-10, -16)),
    }
    for label, (point, offset) in labels.items():
        ax.plot(*point, "ko", ms=4)
        ax.annotate(label, _to_point(point), offset, textcoords="offset points")
    ax.set(xlim=(-0.6, 5.4), aspect="equal")
    ax.axis("off")


def _compute_node_positions(widths: Sequence[int]) -> list[list[Point]]:
    """Return the node coordinates of each layer, from top to bottom."""
    return [
        [(depth, 0.5 - row / (width - 1) if width > 1 else 0) for row in range(width)]
        for depth, width in enumerate(widths)
    ]


def _draw_node(ax: Axes, position: Point, name: str) -> None:
    ax.add_patch(Circle(position, 0.09, facecolor="white", edgecolor="0.3"))
    ax.text(*position, name, ha="center", va="center")


def _draw_boxed_curve(ax: Axes, centre: NDArray, curve: NDArray, colour: str) -> None:
    ax.add_patch(Rectangle(_to_point(centre - 0.1), 0.2, 0.2, facecolor=colour, edgecolor="0.4"))
    ax.plot(centre[0] + np.linspace(-0.08, 0.08, len(curve)), centre[1] + 0.07 * curve, "k")


def _to_point(position: ArrayLike) -> Point:
    x, y = np.asarray(position).tolist()
    return x, y
