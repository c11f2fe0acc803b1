"""Simulated observations with known noise, for scripts/train_noise_estimator.py."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.fft import rfft2
from torch.nn import functional as F

from kanpnp.operators.convolution import Blur, BlurMosaic
from kanpnp.operators.noise_model import BRIGHTNESSES, FREQUENCIES, NoiseModel, interpolate_table
from kanpnp.simulation import cameras
from kanpnp.simulation.distributions import sample_field, sample_log_uniform, sample_normal
from kanpnp.simulation.images import render_document, render_terminal
from kanpnp.simulation.kernels import sample_kernel
from kanpnp.utils.colour import to_opponent
from kanpnp.utils.filters import apply_dihedral_transform, blur_gaussian, resize

SIZES = (40, 64, 96, 128, 128, 160, 160)
HISTOGRAM_SIZE = 200  # bins, uniform in the square root of the brightness
SENSORS: dict[str, Callable[[Generator, Tensor], Tensor]] = {
    "none": lambda rng, x: x + sample_log_uniform(rng, 1e-5, 2e-3) * sample_normal(rng, x.shape),
    "white": cameras.add_white_noise,
    "photon": cameras.add_photon_noise,
    "correlated": cameras.add_correlated_noise,
    "camera": cameras.add_camera_noise,
    "smoothed": partial(cameras.add_camera_noise, reduces_noise=True),
}
# The prior probability of each sensor. Few users ask to denoise an image that has no noise.
PRIORS = {
    "denoise": (0.24, 0.12, 0.14, 0.07, 0.22, 0.21),
    "deblur": (0.2, 0.27, 0.18, 0.17, 0.08, 0.1),
    "upscale": (0.62, 0.18, 0.05, 0.05, 0.04, 0.06),
    "demosaic": (0.4, 0.35, 0.25, 0, 0, 0),
}
SOFT_PROBABILITIES = {
    "none": 0.1,
    "photon": 0.5,
    "correlated": 0.6,
    "camera": 0.85,
    "smoothed": 0.95,
}


class Case(NamedTuple):
    y: Tensor
    noise: Tensor  # y - truth, before any constant region hid it
    truth: Tensor
    task: str
    sensor: str
    is_jpeg: bool
    can_be_biased: bool  # by clipping or a tone curve


def simulate_case(rng: Generator, images: Tensor) -> Case:
    """Observe one of the N x 3 x 256 x 256 `images`, for a random task and with a random sensor."""
    task = str(rng.choice([*PRIORS], p=(0.48, 0.21, 0.25, 0.06)))
    sensor = str(rng.choice([*SENSORS], p=PRIORS[task]))
    return _simulate_sensor(rng, _sample_truth(rng, images, task, sensor), task, sensor)


def simulate_hard_case(rng: Generator, images: Tensor) -> Case:
    """Return a case of the kinds that are most alike: fine detail, few photons, clipped noise."""
    task = str(rng.choice(["denoise", "upscale"]))
    if rng.random() < 0.2:
        truth = (render_terminal if rng.random() < 0.5 else render_document)(rng, 96)
        sensor = "none" if rng.random() < 0.75 else "white"
        return _simulate_sensor(rng, truth[:, : rng.choice([1, 3])], task, sensor)
    sensor = str(rng.choice(["none", "white", "photon"], p=(0.5, 0.25, 0.25)))
    truth = _sample_truth(rng, images, task, sensor)
    return _simulate_sensor(
        rng, truth if sensor == "none" else truth * rng.uniform(0.1, 1), task, sensor
    )


def simulate_blurred_document(rng: Generator, images: Tensor) -> Case:
    """Return blurred text or line art, whose spectrum is like that of smoothed noise."""
    truth = (render_terminal if rng.random() < 0.3 else render_document)(rng, 112)
    blur = Blur(sample_kernel(rng, sample_log_uniform(rng, 3, 12)))
    sensor = str(rng.choice(["none", "white", "correlated"], p=(0.7, 0.2, 0.1)))
    return _simulate_sensor(rng, blur.A(truth[:, : rng.choice([1, 3])]), "deblur", sensor)


def _simulate_sensor(rng: Generator, truth: Tensor, task: str, sensor: str) -> Case:
    y, is_camera, is_jpeg = SENSORS[sensor](rng, truth), sensor in ("camera", "smoothed"), False
    is_eight_bit = rng.random() < (0.95 if is_camera else 0.6)
    is_clipped = is_eight_bit or rng.random() < 0.3
    can_be_biased = is_camera or (is_clipped and bool((y != y.clamp(0, 1)).any()))
    y = cameras.quantise_8bit(y) if is_eight_bit else y.clamp(0, 1) if is_clipped else y
    if (
        is_eight_bit
        and task != "demosaic"
        and rng.random() < (0.85 if sensor == "smoothed" else 0.3)
    ):
        quality = 101 - sample_log_uniform(rng, 2, 15 if is_camera else 80)
        y, is_jpeg = cameras.compress_jpeg(y, round(quality)), True
    noise = y - truth
    if rng.random() < 0.15:  # bars, a field stop or saturated highlights
        y = y.where(_sample_visible_region(rng, truth), rng.choice([0, 16 / 255, 0.5, 1]).item())
    return Case(y, noise, truth, task, sensor, is_jpeg, can_be_biased)


def _sample_truth(rng: Generator, images: Tensor, task: str, sensor: str) -> Tensor:
    """Crop, zoom, expose and blur an image. A camera at full resolution gives a soft one."""
    is_mosaic = task == "demosaic"
    size = int(rng.choice(SIZES)) if not is_mosaic else 2 * int(rng.choice(SIZES[:4]))
    is_soft = rng.random() < SOFT_PROBABILITIES.get(sensor, 0.3)
    zoom = sample_log_uniform(rng, 1.15, 6) if is_soft else rng.choice([1, 1, rng.uniform(0.4, 1)])
    length = min(round(size / zoom), images.shape[-1])
    top, left = rng.integers(images.shape[-1] - length + 1, size=2)
    image = images[rng.integers(len(images)), :, top : top + length, left : left + length]
    image = apply_dihedral_transform(
        image[rng.permutation(3).tolist()][None].float(), int(rng.integers(8))
    )
    is_aliased = length > size and rng.random() < 0.1
    image = F.interpolate(image, size) if is_aliased else resize(image, (size, size))
    if rng.random() < 0.04:  # pixel art, or a chart
        block_size = int(rng.choice([2, 3, 4, 8, 16]))
        small = resize(image, (size // block_size + 1,) * 2)
        image = F.interpolate(small, scale_factor=block_size)[..., :size, :size]
    if not is_mosaic and rng.random() < (0.6 if sensor == "photon" else 0.25):
        image = image[:, :1]
    image = image.clamp(0, 1) ** sample_log_uniform(rng, 0.6, 1.8)
    if rng.random() < (0.35 if sensor == "photon" else 0.04):  # a dark field
        image = (image / (image.max() + 1e-6)) ** rng.uniform(2, 6)
    elif rng.random() < 0.25:  # low contrast
        image = image.lerp(image.mean((2, 3), True), 1 - sample_log_uniform(rng, 0.1, 1))
    image = image * rng.choice([1, sample_log_uniform(rng, 0.35, 1.6)])
    if sensor == "none" and rng.random() < 0.4:  # stone, fabric or skin: texture on every surface
        texture = sample_field(rng, size, rng.uniform(0.3, 1.3), sample_log_uniform(rng, 1, 2))
        envelope = (rng.uniform(0.3, 0.9) * sample_field(rng, size, 2)).exp()
        image = image * (1 + sample_log_uniform(rng, 0.01, 0.12) * envelope * texture)
    if task == "deblur" or (is_mosaic and rng.random() < 0.5):
        image = Blur(sample_kernel(rng, sample_log_uniform(rng, 4, 20))).A(image)
    if is_mosaic:
        image = BlurMosaic().split_mosaic(BlurMosaic().A(image))
    return image.clamp(0, 1)


def _sample_visible_region(rng: Generator, truth: Tensor) -> Tensor:
    size = truth.shape[-1]
    rows, columns = (torch.linspace(-1, 1, size) + rng.normal(0, 0.1) for _ in range(2))
    brightness = blur_gaussian(truth.mean(1, True), 3)
    distances = rows[:, None].abs() + 0 * columns, rows[:, None].hypot(columns), brightness
    distance = distances[rng.integers(3)]
    return distance <= distance.quantile(rng.uniform(0.4, 0.95))


def measure_noise(noise: Tensor, truth: Tensor, peak: float) -> tuple[NoiseModel, Tensor]:
    """Return the model of a known `noise`, and the fraction of the samples at each brightness."""
    bins = (HISTOGRAM_SIZE * (truth / peak).clamp(0, 1).sqrt()).round().long()
    hats = _make_hat_functions()

    def sum_at_knots(values: Tensor) -> Tensor:
        return hats @ bins.flatten().bincount(values.flatten(), HISTOGRAM_SIZE + 1)

    counts = sum_at_knots(torch.ones_like(noise)) + 1e-6
    bias = sum_at_knots(noise) / counts
    noise = noise - (bias @ hats).take(bins)
    variance = sum_at_knots(noise**2) / counts
    power = (
        torch.view_as_real(rfft2(to_opponent(noise), norm="ortho"))[0].square().sum(3).flatten(1)
    )
    bands = _make_bands(noise.shape[-1])
    gain = variance / (noise.square().mean() + 1e-20)
    return NoiseModel((power @ bands).double(), gain, bias, peak), counts / counts.sum()


@cache
def _make_hat_functions() -> Tensor:
    """Return the weight of each bin of the histogram at each of BRIGHTNESSES."""
    centres = torch.linspace(0, 1, HISTOGRAM_SIZE + 1) ** 2
    tables = torch.eye(len(BRIGHTNESSES))
    return torch.stack([interpolate_table(BRIGHTNESSES, table, centres) for table in tables])


@cache
def _make_bands(size: int) -> Tensor:
    tables = torch.eye(len(FREQUENCIES), dtype=torch.float64)
    weights = NoiseModel(tables).evaluate_psd((size, size)).flatten(1).T.float()
    weights[0] = 0  # the mean is part of the bias
    return F.normalize(weights, p=1, dim=0)
