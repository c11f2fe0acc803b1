"""Procedural images, 1 x 3 x size x size in [0, 1]: scenes, documents and sparse sources."""

import math
import string
from itertools import product

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from kanpnp.simulation.distributions import sample_field, sample_log_uniform, sample_normal
from kanpnp.utils.filters import blur_gaussian, downsample

SUPERSAMPLING = 3


def render_image(rng: Generator, size: int) -> Tensor:
    """Return a random image of any kind. Most are scenes."""
    renderers = render_scene, render_document, render_sources
    return renderers[rng.choice(3, p=(0.8, 0.08, 0.12))](rng, size)


def render_scene(rng: Generator, size: int) -> Tensor:
    """Return a dead leaves image (Lee, Mumford and Huang 2001): shapes that occlude each other.

    Each shape has a colour and a material. The most distant ones may be out of focus.
    """
    width, grating_probability = SUPERSAMPLING * size, rng.choice([0, 0.3, 0.9], p=(0.4, 0.3, 0.3))
    leaf_count = round(sample_log_uniform(rng, 1, 30 if grating_probability > 0.5 else 1500))
    labels = _draw_leaves(rng, width, leaf_count)
    saturation = sample_log_uniform(rng, 0.04, 0.9)

    def sample_colours(count: int) -> Tensor:
        return sample_normal(rng, (1, count)) + saturation * sample_normal(rng, (3, count))

    materials = torch.stack([_render_material(rng, width, grating_probability) for _ in range(3)])
    material_index = torch.from_numpy(rng.integers(3, size=leaf_count))
    is_textured = rng.random(leaf_count) < rng.uniform(0.3, 1.5)
    contrast = torch.from_numpy(is_textured * np.exp(rng.normal(0, 0.4, leaf_count))).float()
    tint = contrast * (1 + 0.4 * saturation * sample_normal(rng, (3, leaf_count)))
    colours = sample_log_uniform(rng, 0.3, 1.4) * sample_colours(leaf_count)
    colours += 0.6 * sample_colours(1)
    detail = materials.gather(0, material_index[labels][None])
    shading = sample_log_uniform(rng, 0.05, 0.6) * _upsample(sample_field(rng, 48, 2.5), width)
    logits = torch.addcmul(colours[:, labels] + shading, tint[:, labels], detail)
    scene = (1.06 * logits.sigmoid() - 0.02).clamp(0, 1)[None]

    image = _sample_on_pixel_grid(rng, scene)
    if rng.random() < 0.35:
        is_near = (labels > rng.uniform(0, 0.5) * leaf_count).float()[None, None]
        background = blur_gaussian(image, sample_log_uniform(rng, 0.7, 4))
        image = background.lerp(image, F.avg_pool2d(is_near, SUPERSAMPLING))
    return image


def _draw_leaves(rng: Generator, width: int, leaf_count: int) -> Tensor:
    """Return the index of the leaf that is visible at each pixel. Leaf 0 is the background."""
    canvas = Image.new("I", (width, width))
    drawing, min_radius = ImageDraw.Draw(canvas), width / 1.5 / leaf_count**0.6
    grid_angle, aligned_fraction = rng.choice([0, rng.uniform(0, math.pi)]), rng.random()
    for index in range(1, leaf_count):
        # A density of radius^-3 makes the image scale-invariant.
        radius = min(min_radius / math.sqrt(1 - rng.random()), width / 2)
        is_aligned = rng.random() < aligned_fraction
        phases = np.arange(0.5, 4) / 4 if is_aligned else np.sort(rng.random(rng.integers(3, 30)))
        aspect = sample_log_uniform(rng, 1, 12 if rng.random() < 0.3 else 1.6)
        outline = np.cos(2 * np.pi * phases) * aspect + 1j * np.sin(2 * np.pi * phases) / aspect
        angle = grid_angle + math.pi / 2 * rng.integers(2) + rng.normal(0, 0.02)
        rotation = np.exp(1j * (angle if is_aligned else rng.uniform(0, math.pi)))
        corners = complex(*rng.uniform(0, width, 2)) + radius * rotation * outline
        drawing.polygon(corners.view(float).tolist(), index)
    return torch.from_numpy(np.array(canvas)).long()


def _render_material(rng: Generator, width: int, grating_probability: float) -> Tensor:
    """Return a stochastic texture, which may have a grating on top, in logits."""
    anisotropy = sample_log_uniform(rng, 1, 10) if rng.random() < 0.5 else 1
    field = sample_field(rng, width // 2, rng.uniform(0.6, 2.2), anisotropy)
    envelope = (rng.uniform(0, 0.8) * _upsample(sample_field(rng, 32, 1.5), width // 2)).exp()
    field = torch.tanh(sample_log_uniform(rng, 0.4, 4) * (field + rng.normal(0, 0.7))) * envelope
    texture = _upsample((field - field.mean()) / field.std(), width)
    if rng.random() >= grating_probability:
        return sample_log_uniform(rng, 0.02, 1) * texture
    grating = sample_log_uniform(rng, 0.5, 4) * _render_grating(rng, width)
    return grating + sample_log_uniform(rng, 0.01, 0.3) * texture


def _render_grating(rng: Generator, width: int) -> Tensor:
    """Return stripes or a lattice of identical cells in perspective, like a facade."""
    ramp = torch.linspace(-0.5, 0.5, width)
    rows, columns = ramp[:, None], ramp
    tilt = rng.normal(0, rng.choice([0.01, 0.4]), 2).clip(-0.7, 0.7)
    depth = 1 + tilt[0] * rows + tilt[1] * columns
    angle = rng.choice([0, math.pi / 2, rng.uniform(0, math.pi)]) + rng.normal(0, 0.03)
    cell_indices = []
    for direction in angle, angle + math.pi / 2 + rng.normal(0, 0.2):
        period = SUPERSAMPLING * sample_log_uniform(rng, 4, 70) / width
        phase = (rows * math.cos(direction) + columns * math.sin(direction)) / (depth * period)
        cell_indices.append((64 * phase).floor().long() % 64)
    cell, is_striped = torch.zeros(64, 64), rng.random() < 0.35
    for _ in range(rng.integers(2, 7)):  # bars and rectangles
        top, left = rng.integers(56, size=2)
        height, length = (round(sample_log_uniform(rng, 3, 45)) for _ in range(2))
        span = slice(None) if is_striped or rng.random() < 0.3 else slice(left, left + length)
        cell = cell if is_striped else cell.T
        cell[top : top + height, span] = rng.choice([-1, 1]) * rng.uniform(0.4, 1.5)
    return (cell - cell.mean())[*cell_indices]


def _sample_on_pixel_grid(rng: Generator, scene: Tensor) -> Tensor:
    """Downsample like a lens and a sensor, or like an image editor that then sharpens."""
    is_box = rng.random() < 0.3
    image = F.avg_pool2d(scene, SUPERSAMPLING) if is_box else downsample(scene, SUPERSAMPLING)
    image = blur_gaussian(image, sample_log_uniform(rng, 0.2, 0.8))
    grey = image.mean(1, keepdim=True)
    image = grey + blur_gaussian(image - grey, sample_log_uniform(rng, 0.2, 1.5))
    sharpening = rng.uniform(0, 1) * (rng.random() < 0.35)
    return (image + sharpening * (image - blur_gaussian(image, rng.uniform(0.6, 1.5)))).clamp(0, 1)


def render_document(rng: Generator, size: int) -> Tensor:
    """Return text or line art on a uniform background, as in a screenshot or a scan."""
    factor = int(rng.choice([1, SUPERSAMPLING]))
    width = factor * size
    canvas = Image.new("L", (width, width))
    drawing, has_text = ImageDraw.Draw(canvas), rng.random() < 0.65
    font_size = factor * sample_log_uniform(rng, 8, 30)
    alphabet = list(3 * string.ascii_lowercase + string.ascii_uppercase + 20 * " " + "..,,")
    for top in np.arange(0, width * has_text, font_size * rng.uniform(1.05, 1.8)):
        line = "".join(rng.choice(alphabet, round(rng.uniform(1.2, 3) * width / font_size)))
        drawing.text((0, top), line, 255, font_size=font_size)
    for _ in range(rng.integers(3) if has_text else round(sample_log_uniform(rng, 8, 150))):
        thickness = round(factor * sample_log_uniform(rng, 0.7, 3))
        drawing.line(rng.uniform(-0.2 * width, 1.2 * width, 4).tolist(), 255, thickness)
    return _apply_ink(rng, downsample(torch.from_numpy(np.array(canvas))[None, None] / 255, factor))


def render_terminal(rng: Generator, size: int) -> Tensor:
    """Return small characters on a fixed grid. At this size they have the spectrum of noise."""
    canvas, font_size = Image.new("L", (size, size)), int(rng.integers(7, 15))
    drawing, font = ImageDraw.Draw(canvas), ImageFont.load_default(font_size)
    alphabet = list(string.ascii_letters + string.digits + int(rng.integers(20)) * " ")
    pitch, line_height = (round(font_size * rng.uniform(0.65, high)) for high in (1, 2.5))
    for top, left in product(range(-3, size, line_height), range(0, size, pitch)):
        drawing.text((left, top), rng.choice(alphabet), 255, font)
    return _apply_ink(rng, torch.from_numpy(np.array(canvas))[None, None] / 255)


def _apply_ink(rng: Generator, coverage: Tensor) -> Tensor:
    levels = rng.permutation([rng.uniform(-0.1, 0.35), rng.uniform(0.65, 1.15)])
    tints = rng.choice([0, 0.08]) * rng.normal(size=(2, 3))
    background, ink = torch.tensor(levels[:, None] + tints).float().view(2, 1, 3, 1, 1).clamp(0, 1)
    return background.lerp(ink, coverage).clamp(0, 1)


def render_sources(rng: Generator, size: int) -> Tensor:
    """Return spots, filaments and blobs on a dark field, as in astronomy and microscopy."""
    is_source = rng.random((size, size)) < sample_log_uniform(rng, 2e-4, 2e-2)
    spots = torch.from_numpy(is_source) * (1.2 * sample_normal(rng, (size, size))).exp()
    ridges = sample_field(rng, size, rng.uniform(1.5, 2.5), sample_log_uniform(rng, 1, 6))
    filaments = torch.exp(-((ridges / sample_log_uniform(rng, 0.04, 0.3)) ** 2))
    filaments *= (sample_field(rng, size, 2.5) + rng.normal()).relu()
    blobs = (sample_field(rng, size, 3) - rng.uniform(-0.5, 1.5)).relu() ** rng.uniform(0.2, 2)
    blobs *= (rng.uniform(0, 0.5) * sample_field(rng, size, 1)).exp()
    layers = torch.stack([spots, filaments, blobs])[None]
    layers = blur_gaussian(layers, sample_log_uniform(rng, 0.5, 2))
    is_present = (rng.random(3) < 0.5) | (np.arange(3) == rng.integers(3))
    stains = torch.tensor(rng.uniform(0.2, 1, (3, 3)) * is_present).float()
    image = F.conv2d(layers / (layers.amax((2, 3), True) + 1e-6), stains[..., None, None])
    background = sample_log_uniform(rng, 1e-3, 0.15)
    return background + (1 - background) * image / (image.max() + 1e-6)


def _upsample(field: Tensor, width: int) -> Tensor:
    return F.interpolate(field[None, None], (width, width), mode="bilinear")[0, 0]
