"""Simulated sensors and cameras. Each takes a 1 x C x H x W image, and returns it with noise."""

from io import BytesIO

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from kanpnp.operators.convolution import BlurMosaic
from kanpnp.simulation.distributions import sample_log_uniform, sample_normal
from kanpnp.utils.colour import decode_srgb, encode_srgb, from_opponent, to_opponent
from kanpnp.utils.filters import blur_gaussian, resize


def add_white_noise(rng: Generator, image: Tensor) -> Tensor:
    """Add Gaussian noise of a random level."""
    return image + sample_log_uniform(rng, 0.002, 0.25) * sample_normal(rng, image.shape)


def add_photon_noise(rng: Generator, image: Tensor) -> Tensor:
    """Count photons, with read noise and a dark offset: Poisson-Gaussian noise (Foi et al. 2008).

    A photomultiplier amplifies each photon by a random factor, which lengthens the upper tail.
    """
    peak_count = sample_log_uniform(rng, 2, 10_000)
    offset = rng.choice([0, rng.uniform(0, 0.1)])
    counts = rng.poisson(peak_count * (image - offset).relu().numpy())
    signal = torch.from_numpy(rng.gamma(3 * counts) / 3 if rng.random() < 0.3 else counts).float()
    read_sigma = sample_log_uniform(rng, 0.05, 0.5 * peak_count**0.5) * (rng.random() < 0.6)
    signal += read_sigma * sample_normal(rng, image.shape)
    return signal / peak_count + image.clamp(max=offset)


def add_correlated_noise(rng: Generator, image: Tensor) -> Tensor:
    """Add noise that was enlarged or smoothed, equally in all channels or more in chrominance."""
    height, width = image.shape[2:]

    def sample_channels(count: int, max_length: float) -> Tensor:
        length = sample_log_uniform(rng, 1, max_length)
        if rng.random() < 0.5:
            small = sample_normal(rng, (1, count, round(height / length), round(width / length)))
            noise = resize(small, (height, width))
        else:
            noise = blur_gaussian(sample_normal(rng, (1, count, height, width)), 0.35 * length)
        return noise / noise.std()

    noise = sample_channels(image.shape[1], 3)
    if image.shape[1] == 3 and rng.random() < 0.5:
        chroma_ratio = sample_log_uniform(rng, 0.2, 1.2) * (rng.random() < 0.8)
        noise[:, 1:] = chroma_ratio * sample_channels(2, 6)
    return image + sample_log_uniform(rng, 0.005, 0.1) * from_opponent(noise)


def add_camera_noise(rng: Generator, image: Tensor, reduces_noise: bool = False) -> Tensor:
    """Add sensor noise to the raw mosaic, and develop it to sRGB (Brooks et al. 2019).

    The steps are clipping, white balance, demosaicing, a colour matrix and the tone curve. Only
    the noise is demosaiced, so `image` remains the ground truth.
    """
    has_tone_curve = rng.random() < (0.95 if image.shape[1] == 3 else 0.5)
    rgb = image.clamp(0, 1).expand(-1, 3, -1, -1)
    linear = decode_srgb(rgb) if has_tone_curve else rgb
    crosstalk = torch.from_numpy(rng.uniform(0.5, 1.5, (3, 3))).float() * rng.uniform(0, 0.3)
    crosstalk *= torch.tensor([[0, 1, 0.3], [0.7, 0, 0.7], [0.3, 1, 0]])
    to_sensor = F.normalize(torch.eye(3) + crosstalk, p=1)
    balance = torch.tensor([rng.uniform(1.2, 2.4), 1, rng.uniform(1.2, 2.4)]).view(3, 1, 1).float()
    masks = BlurMosaic().masks(rgb)
    raw = (masks * _mix_channels(to_sensor, linear) / balance).sum(1, keepdim=True)

    shot_gain = sample_log_uniform(rng, 3e-4, 2e-2 if reduces_noise else 8e-2)
    read_variance = shot_gain**2 * sample_log_uniform(rng, 0.01, 2)
    noise = (shot_gain * raw + read_variance).sqrt() * sample_normal(rng, raw.shape)
    noise = noise.maximum(-raw) if rng.random() < 0.1 else noise  # clipped at the black level
    noise = _demosaic(balance * masks * noise, masks, rng.choice([0, 1, rng.random()]))
    noisy = (linear + _mix_channels(to_sensor.inverse(), noise)).clamp(0, 1)
    noise = (encode_srgb(noisy) if has_tone_curve else noisy) - rgb
    noise = _reduce_noise(rng, noise, rgb) if reduces_noise else noise
    if image.shape[1] == 1:  # the luminance, or one channel
        noise = noise.mean(1, keepdim=True) if rng.random() < 0.4 else noise[:, [rng.integers(3)]]
    return image + noise


def _demosaic(samples: Tensor, masks: Tensor, coupling: float) -> Tensor:
    """Interpolate each colour, and add `coupling` times green's detail to red and blue."""

    weights = blur_gaussian(masks, 0.6)

    def interpolate(values: Tensor) -> Tensor:
        return torch.where(masks > 0, values, blur_gaussian(values * masks, 0.6) / weights)

    green = interpolate(samples)[:, 1:2]
    # Where green is missing, the measured colour's Laplacian predicts its detail (Malvar 2004).
    laplacian = samples - sum(samples.roll(shift, axis) for shift in (-2, 2) for axis in (2, 3)) / 4
    green = green + coupling / 2 * laplacian[:, ::2].sum(1, keepdim=True)
    rgb = interpolate(samples - coupling * green) + coupling * green
    rgb[:, 1:2] = green
    return rgb


def _reduce_noise(rng: Generator, noise: Tensor, image: Tensor) -> Tensor:
    """Smooth the chrominance, and attenuate fine luminance noise except in textured regions."""
    luma, chroma = to_opponent(noise).split([1, 2], 1)
    chroma = blur_gaussian(chroma, sample_log_uniform(rng, 0.8, 4)) * rng.uniform(0.5, 1)
    luma = blur_gaussian(luma, rng.uniform(0.2, 0.7))
    grey = image.mean(1, keepdim=True)
    texture = blur_gaussian((grey - blur_gaussian(grey, 1.5)).square(), 2)
    least = sample_log_uniform(rng, 0.12, 0.8)
    remainder = least + rng.random() * (1 - least) * texture / (texture + luma.var() / 4 + 1e-12)
    scale = sample_log_uniform(rng, 0.7, 2)  # of the finer of two pyramid levels
    coarse = blur_gaussian(luma, scale).lerp(blur_gaussian(luma, 2.5 * scale), rng.uniform(0, 0.8))
    return from_opponent(torch.cat([coarse + remainder * (luma - coarse), chroma], 1))


def _mix_channels(matrix: Tensor, image: Tensor) -> Tensor:
    return torch.einsum("ij,njhw->nihw", matrix, image)


def quantise_8bit(image: Tensor) -> Tensor:
    """Clip `image` to [0, 1], and round it to multiples of 1/255."""
    return (image.clamp(0, 1) * 255).round() / 255


def compress_jpeg(image: Tensor, quality: int) -> Tensor:
    """Return `image` after JPEG encoding at `quality` and decoding."""
    buffer, pixels = BytesIO(), (image[0].clamp(0, 1).permute(1, 2, 0) * 255).round().byte()
    Image.fromarray(pixels.numpy().squeeze()).save(buffer, "JPEG", quality=quality)
    return torch.tensor(np.atleast_3d(Image.open(buffer))).permute(2, 0, 1)[None] / 255
