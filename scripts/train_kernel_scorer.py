"""Train the kernel scorer: python scripts/train_kernel_scorer.py images.pt

images.pt comes from scripts/render_images.py. Each case is a simulated observation with a few
kernel hypotheses, which the network learns to rank. It takes about 30 minutes and 5 GB, on one
core with bfloat16 instructions.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn import functional as F

from kanpnp.estimation.blind import STARTS, estimate_kernel
from kanpnp.estimation.kernel_scorer import (
    WEIGHTS_FILE,
    KernelScorer,
    choose_margin,
    compute_features,
    sample_otf,
)
from kanpnp.operators.convolution import Blur, BlurMosaic, Convolution, SuperResolution
from kanpnp.operators.kernels import measure_width, rescale_kernel
from kanpnp.operators.padded_convolution import compute_otf
from kanpnp.simulation import cameras
from kanpnp.simulation.distributions import sample_log_uniform, sample_normal
from kanpnp.simulation.kernels import sample_kernel, sample_shake
from kanpnp.utils.filters import apply_dihedral_transform, blur_gaussian, downsample
from kanpnp.utils.muon import Muon
from kanpnp.utils.weights import save_weights

BLUR_CASE_COUNT, DOWNSAMPLING_CASE_COUNT, BLIND_ESTIMATE_COUNT = 26_000, 60_000, 800
BLIND_REPEATS = 5  # cases per blind estimate, which is slow to compute
STEP_COUNT, BLUR_BATCH_SIZE, DOWNSAMPLING_BATCH_SIZE = 12_000, 14, 48
BLUR_CROP_SIZE, DOWNSAMPLING_CROP_SIZE, BLIND_IMAGE_SIZE = 68, 52, 160
MAX_PAIR_WEIGHT, EXACT_KERNEL_BONUS = 4, 0.5  # dB
LEARNING_RATE, ERROR_LOSS_WEIGHT = 3e-3, 0.12
IDENTITY = torch.ones(1, 1, dtype=torch.float64)


class Case(NamedTuple):
    """The network's input for M kernels, and its targets."""

    shared_maps: Tensor
    maps: Tensor
    scalars: Tensor
    pair_weights: (
        Tensor  # the dB by which hypothesis i is better than j, or 0; the first is no blur
    )
    log_kernel_errors: Tensor


def sample_sharp_image(
    rng: Generator, images: Tensor, size: int, resizing_probability: float, channel_count: int = 1
) -> Tensor:
    """Return a crop of one of `images`, which may have been resized, sharpened and compressed."""
    x = images[rng.integers(len(images))][None].float()
    x = x if channel_count == 3 else (x[:, :1] + x[:, 1:2] + x[:, 2:]) / 3
    if rng.random() < 0.25:  # wires
        canvas = Image.new("L", list(x.shape[-2:]))
        for ends in rng.uniform(-0.2, 1.2, (rng.integers(2, 40), 4)) * x.shape[-1]:
            ImageDraw.Draw(canvas).line(ends.tolist(), 255, int(rng.integers(1, 3)))
        coverage = torch.from_numpy(np.array(canvas)) * (rng.uniform(0.2, 1) / 255)
        x = x.lerp(torch.tensor(float(rng.integers(2))), coverage)
    if rng.random() < resizing_probability:
        x = downsample(x, rng.uniform(1.15, 1.85))
    while x.shape[-1] < size:
        x = F.pad(x, [0, x.shape[-1] - 1] * 2, mode="reflect")
    top, left = rng.integers(x.shape[-1] - size + 1, size=2)
    x = apply_dihedral_transform(x[..., top : top + size, left : left + size], int(rng.integers(8)))
    if rng.random() < 0.4:
        x = x + rng.uniform(0, 1.2) * (x - blur_gaussian(x, rng.uniform(0.5, 1.5)))
    return x.clamp(0, 1) ** math.exp(rng.normal(0.1, 0.4))


def sample_latent(rng: Generator, images: Tensor, size: int, channel_count: int = 1) -> Tensor:
    """Return an image with a random sharpness and exposure. Lights may exceed the white level."""
    x = sample_sharp_image(rng, images, size, 0.45, channel_count)
    if rng.random() < 0.12:
        x = blur_gaussian(x, rng.uniform(0.4, 1.2))
    if rng.random() < 0.15:
        x = x * sample_log_uniform(rng, 1.1, 2.5) - rng.choice([0, rng.uniform(0, 0.4)])
    if rng.random() < 0.1:  # stars or lights, on the image or on a flat background
        x = x * rng.choice([0, 0.2, 1]) + sample_log_uniform(rng, 1e-3, 0.3)
        peak, max_side = sample_log_uniform(rng, 0.5, 30), rng.choice([1, 4])
        for top, left in rng.integers(16, size - 16, (round(sample_log_uniform(rng, 1, 60)), 2)):
            side = rng.integers(max_side) + 1
            x[..., top : top + side, left : left + side] += peak * rng.random() ** 2
    return x


def blur_image(x: Tensor, kernel: Tensor, size: int) -> Tensor:
    """Return the central `size` x `size` pixels of kernel * x."""
    if kernel.numel() > 1:
        x = irfft2(rfft2(x) * compute_otf(kernel.float(), x.shape[-2:]), x.shape[-2:])
    start = (x.shape[-1] - size) // 2
    return x[..., start : start + size, start : start + size]


def add_noise(rng: Generator, clean: Tensor) -> tuple[Tensor, float]:
    """Return a clipped observation, and an estimate of its noise level within a factor of 2."""
    clean = clean.clamp(0, 1.05)
    match rng.choice(4, p=(0.56, 0.14, 0.14, 0.16)):
        case 0:
            y = clean + sample_log_uniform(rng, 4e-4, 0.015) * sample_normal(rng, clean.shape)
        case 1:
            y = cameras.add_white_noise(rng, clean)
        case 2:
            y = cameras.add_photon_noise(rng, clean)
        case _:
            y = cameras.add_correlated_noise(rng, clean)
    if rng.random() < 0.22:
        y = cameras.compress_jpeg(y, int(rng.choice([rng.integers(20, 70), rng.integers(70, 98)])))
    y = cameras.quantise_8bit(y) if rng.random() < 0.85 else y.clamp(max=1)
    return y, (y - clean.clamp(max=1)).std().item() * sample_log_uniform(rng, 0.45, 2.2)


def perturb_kernel(rng: Generator, kernel: Tensor) -> Tensor:
    """Add the errors of an estimate: speckle, missing tails, a spurious trajectory and blur."""
    kernel = kernel * (sample_log_uniform(rng, 0.05, 0.8) * sample_normal(rng, kernel.shape)).exp()
    kernel = kernel * (kernel >= sample_log_uniform(rng, 0.002, 0.3) * kernel.max())
    kernel = F.pad(kernel / kernel.sum(), [3] * 4)
    if rng.random() < 0.4:
        ghost = sample_shake(rng, rng.uniform(0.3, 1) * len(kernel))
        ghost = F.pad(ghost, [(len(kernel) - len(ghost)) // 2] * 4)
        kernel = kernel + sample_log_uniform(rng, 0.03, 0.7) * ghost
    kernel = blur_gaussian(kernel[None, None], sample_log_uniform(rng, 0.15, 0.9))[0, 0]
    return kernel / kernel.sum()


def sample_alternative(rng: Generator, kernel: Tensor) -> Tensor:
    """Return a wrong kernel that a user might give in place of `kernel`."""
    match rng.choice(5, p=(0.22, 0.26, 0.34, 0.13, 0.05)):
        case 0:
            return rescale_kernel(kernel, math.exp(rng.normal(0, 0.12)))
        case 1:
            return rescale_kernel(kernel, sample_log_uniform(rng, 0.45, 1.9))
        case 2 if not kernel.allclose(kernel.flip(0, 1)):
            return apply_dihedral_transform(kernel, int(rng.choice([2] * 8 + [1, 3, 4, 5, 6, 7])))
        case 2:
            return rescale_kernel(kernel, rng.uniform(1.15, 1.6))
        case 3:
            return perturb_kernel(rng, kernel)
    return sample_kernel(rng, sample_log_uniform(rng, 4, 28))


def compute_power(spectrum: Tensor) -> Tensor:
    """Return the squared magnitude, which is several times faster than `abs`."""
    return spectrum.real**2 + spectrum.imag**2


def compute_errors(
    x: Tensor, sigma: float, true_otf: Tensor, otfs: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the dB of each Wiener filter's error at its best shift, and its log kernel error.

    The filter W = conj(K) S / (|K|^2 S + N) knows the spectrum S of x, so the true OTF T is
    optimal. The kernel error is the RMS of K - T, with the weight |W|^2 S.
    """
    size = x.shape[-1]
    window = torch.hann_window(size).sqrt()
    S = compute_power(rfft2((x - x.mean()) * window[:, None] * window, norm="ortho")).mean((0, 1))
    S[:, 1:-1] *= 2  # the other half of the spectrum
    N = sigma**2 / 2 + 1e-4 * S.mean() + 1e-7
    W = otfs.conj() * (S / (compute_power(otfs) * S + N))
    shifts = torch.arange(-6, 6.1, 0.25)[:, None]
    rows, columns = (
        torch.polar(torch.ones(()), 2 * math.pi * shifts * f(size)) for f in (fftfreq, rfftfreq)
    )
    best = (rows @ (W * true_otf * S) @ columns.T).real.flatten(1).argmax(1)
    shifted_otf = true_otf * rows[best // len(shifts), :, None] * columns[best % len(shifts), None]
    gain = compute_power(W)
    errors = (compute_power(W * shifted_otf - 1) * S + gain * N).sum((1, 2))
    weights = (
        gain * S * (1.001 - compute_power(otfs).sqrt()).abs()
    )  # low frequencies are always right
    variance = (weights * compute_power(otfs - shifted_otf)).sum((1, 2)) / (
        weights.sum((1, 2)) + 1e-20
    )
    return 10 * (errors + 1e-9).log10(), (variance + 1e-4).log() / 2


def build_case(
    rng: Generator,
    x: Tensor,
    y: Tensor,
    sigma: float,
    true_kernel: Tensor,
    kernels: list[Tensor],
    op: Convolution,
) -> Case:
    """Return a crop of the features of `kernels` for y. x is the sharp image at y's size."""
    size, scale, hypotheses = y.shape[-1], op.scale, [IDENTITY, *kernels]
    otfs = torch.stack([sample_otf(k, (size, size), scale) for k in [true_kernel, *hypotheses]])
    margin = min(
        choose_margin(max(map(measure_width, kernels)) / scale), (size - BLUR_CROP_SIZE) // 2
    )
    shared, maps, scalars = compute_features(y, (y < 0.99).float(), sigma, otfs[2:], margin, op)
    top, left = rng.integers(size - 2 * margin - BLUR_CROP_SIZE + 1, size=2)
    crop = (..., slice(top, top + BLUR_CROP_SIZE), slice(left, left + BLUR_CROP_SIZE))
    errors, log_kernel_errors = compute_errors(x.clamp(0, 1), sigma, otfs[0], otfs[1:])
    is_exact = torch.tensor([kernel is true_kernel for kernel in hypotheses])[:, None]
    pair_weights = (errors - errors[:, None]).clamp(0, MAX_PAIR_WEIGHT)
    pair_weights += EXACT_KERNEL_BONUS * (is_exact & ~is_exact.T)
    shared, maps = shared[crop].bfloat16(), maps[crop][:, 0].bfloat16()
    return Case(shared, maps, scalars, pair_weights, log_kernel_errors[1:])


def simulate_given_kernel(rng: Generator, images: Tensor) -> Case:
    """Return a blurred or sharp image, which may be decimated or a mosaic."""
    kind = rng.choice(["blur", "mosaic", "decimation"], p=(0.88, 0.07, 0.05))
    scale, diameter = 2 if kind == "decimation" else 1, sample_log_uniform(rng, 4.5, 30)
    kernel = sample_kernel(rng, diameter)
    alternatives = [sample_alternative(rng, kernel) for _ in range(2)]
    if rng.random() < 0.3:  # interpolation artefacts must not reveal the wrong kernels
        kernel, alternatives[0] = rescale_kernel(kernel, math.exp(rng.normal(0, 0.2))), kernel
    true_kernel, kernels = kernel, [kernel, *alternatives]
    if rng.random() < 0.16:
        true_kernel = IDENTITY
    elif rng.random() < 0.12:  # a measured kernel is inexact
        true_kernel = perturb_kernel(rng, kernel)
    size = 96 if diameter < 12 else 120
    x = sample_latent(rng, images, scale * size + 32, 3 if kind == "mosaic" else 1)
    if rng.random() < 0.06:  # the blur precedes the tone curve
        clean = blur_image(x.relu() ** 2, true_kernel, scale * size).relu().sqrt()
    else:
        clean = blur_image(x, true_kernel, scale * size)
    x, clean = (
        image[..., ::scale, ::scale] for image in (blur_image(x, IDENTITY, scale * size), clean)
    )
    if kind != "mosaic":
        return build_case(
            rng, x, *add_noise(rng, clean), true_kernel, kernels, SuperResolution(scale)
        )
    y, sigma = add_noise(rng, (BlurMosaic().masks(clean) * clean).sum(1, keepdim=True))
    y = BlurMosaic().interpolate(y).mean(1, keepdim=True)
    return build_case(rng, x, y, sigma, true_kernel, kernels, BlurMosaic())


def simulate_downsampling(rng: Generator, images: Tensor) -> Case:
    """Return an image that was downsampled with or without antialiasing."""
    scale, margin = int(rng.choice([2, 3, 4], p=(0.8, 0.08, 0.12))), 7
    size = DOWNSAMPLING_CROP_SIZE + 2 * margin
    x = sample_sharp_image(rng, images, scale * size, 0.7)
    x = x + sample_log_uniform(rng, 5e-4, 0.014) * sample_normal(rng, x.shape)
    x = (
        cameras.compress_jpeg(x, int(rng.integers(70, 98)))
        if rng.random() < 0.35
        else x.clamp(0, 1)
    )
    op, is_aliased = SuperResolution(scale), rng.random() < 0.5
    if is_aliased:
        x = x if rng.random() < 0.96 else (4 * x).round() / 4  # pixel art
        clean = x[..., ::scale, ::scale]
    elif rng.random() < 0.85:
        clean = downsample(x, scale)
    elif rng.random() < 0.3:
        clean = F.avg_pool2d(x, scale)
    else:  # Lanczos, with 2 or 3 lobes
        offsets, lobe_count = torch.arange(-3 * scale, 3 * scale + 1) / scale, rng.integers(2, 4)
        profile = (
            offsets.sinc() * (offsets / int(lobe_count)).sinc() * (offsets.abs() < int(lobe_count))
        )
        lanczos = torch.outer(profile, profile) / profile.sum() ** 2
        clean = blur_image(x, lanczos, x.shape[-1])[..., ::scale, ::scale]
    if rng.random() < 0.2:
        y, sigma = add_noise(rng, clean)
    else:  # most such images have no noise, and texture may be taken for it
        y, sigma = cameras.quantise_8bit(clean), sample_log_uniform(rng, 3e-4, 0.006)
    otfs = sample_otf(op.kernel, (size, size), scale)[None]
    shared, maps, scalars = compute_features(y, (y < 0.99).float(), sigma, otfs, margin, op)
    pair_weights = torch.tensor([[0.0, is_aliased], [not is_aliased, 0.0]])
    # Antialiasing filters differ too little to count as an error in the kernel.
    log_kernel_errors = torch.tensor([math.log(0.01)])
    return Case(shared.bfloat16(), maps[:, 0].bfloat16(), scalars, pair_weights, log_kernel_errors)


def simulate_blind_estimate(rng: Generator, images: Tensor) -> Iterator[Case]:
    """Yield crops of a sharp, blurred or partly blurred image, with its blind estimate."""
    x = sample_latent(rng, images, BLIND_IMAGE_SIZE + 32)
    kind = rng.choice(["sharp", "blurred", "partly blurred"], p=(0.35, 0.55, 0.1))
    true_kernel = IDENTITY if kind == "sharp" else sample_kernel(rng, rng.uniform(5, 22))
    clean, x = (
        blur_image(x, true_kernel, BLIND_IMAGE_SIZE),
        blur_image(x, IDENTITY, BLIND_IMAGE_SIZE),
    )
    if kind == "partly blurred":  # deblurring must leave this as it is
        is_sharp = blur_gaussian(sample_normal(rng, x.shape), 16) > 0
        clean, blur, true_kernel = x.where(is_sharp, clean), true_kernel, IDENTITY
    else:
        blur = sample_shake(rng, rng.uniform(4, 15)) if kind == "sharp" else true_kernel
    sigma = sample_log_uniform(rng, 0.001, 0.01)
    y = cameras.quantise_8bit(clean + sigma * sample_normal(rng, x.shape))
    estimate = estimate_kernel(y, (y < 0.99).float(), sigma, STARTS[rng.integers(len(STARTS))])
    for index in range(BLIND_REPEATS):
        top, left = rng.integers(BLIND_IMAGE_SIZE - 128 + 1, size=2)
        crop = (..., slice(top, top + 128), slice(left, left + 128))
        observation = add_noise(rng, clean[crop]) if index % 2 else (y[crop], sigma)
        kernels = [estimate, perturb_kernel(rng, blur if index % 2 else estimate), blur]
        yield build_case(rng, x[crop], *observation, true_kernel, kernels, Blur())


def simulate_cases(rng: Generator, images: Tensor) -> tuple[list[Case], list[Case]]:
    """Return the cases of deblurring, and those of upscaling, whose crops are smaller."""
    cases = [c for _ in range(BLIND_ESTIMATE_COUNT) for c in simulate_blind_estimate(rng, images)]
    cases += [simulate_given_kernel(rng, images) for _ in range(BLUR_CASE_COUNT)]
    return cases, [simulate_downsampling(rng, images) for _ in range(DOWNSAMPLING_CASE_COUNT)]


def initialise_network() -> KernelScorer:
    """Return a network with He's initialisation, and with uniform attention."""
    network, generator = KernelScorer(), torch.Generator().manual_seed(0)
    for name, weights in network.named_parameters():
        weights.data.zero_()
        if weights.ndim > 1 and not name.startswith("attention"):
            weights.data = (
                torch.randn(weights.shape, generator=generator) * (2 / weights[0].numel()) ** 0.5
            )
    return network


def compute_loss(rng: Generator, network: KernelScorer, batch: list[Case]) -> Tensor:
    """Return sum_ij w_ij log(1 + exp(s_j - s_i)) for the scores s, plus the kernel error's loss."""
    shared, maps, scalars, pair_weights, expected = map(torch.stack, zip(*batch, strict=True))
    maps = torch.cat([shared.expand(-1, maps.shape[1], -1, -1, -1), maps], 2).flatten(0, 1)
    maps = apply_dihedral_transform(maps, int(rng.integers(8)))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network(maps, scalars.flatten(0, 1)).view(len(batch), -1, 2)
    scores = F.pad(outputs[..., 0], (1, 0))  # no blur has a score of 0
    pair_losses = pair_weights * F.softplus(scores[:, None] - scores[:, :, None])
    error_loss = F.smooth_l1_loss(outputs[..., 1], expected, beta=0.3)
    return pair_losses.sum() / pair_weights.sum() + ERROR_LOSS_WEIGHT * error_loss


def train_network(rng: Generator, cases: tuple[list[Case], list[Case]]) -> KernelScorer:
    """Minimise `compute_loss` on random batches of `cases`."""
    network, losses = initialise_network(), []
    optimiser = Muon(network.parameters())
    for step in range(STEP_COUNT):
        parts = [
            compute_loss(rng, network, [group[i] for i in rng.integers(len(group), size=size)])
            for group, size in zip(cases, (BLUR_BATCH_SIZE, DOWNSAMPLING_BATCH_SIZE), strict=True)
        ]
        loss = torch.stack(parts)
        gradients = torch.autograd.grad(loss.sum(), list(network.parameters()))
        norm = torch.nn.utils.get_total_norm(gradients).clamp(min=1)
        rate = LEARNING_RATE * min((step + 1) / 50, 1 - step / STEP_COUNT)
        optimiser.step((gradient / norm for gradient in gradients), torch.tensor(rate))
        losses.append(loss.tolist())
        if len(losses) % 250 == 0:
            print(f"step {len(losses)}: losses {np.mean(losses[-250:], 0).round(4)}", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images_file", type=Path)
    parser.add_argument("--output-file", type=Path, default=WEIGHTS_FILE)
    args = parser.parse_args()
    torch.set_num_threads(1)  # the order of the sums depends on the thread count
    cases = simulate_cases(np.random.default_rng(0), torch.load(args.images_file, mmap=True))
    save_weights(train_network(np.random.default_rng(1), cases), args.output_file)


if __name__ == "__main__":
    main()
