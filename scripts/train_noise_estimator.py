"""Train the noise estimator: python scripts/train_noise_estimator.py images.pt

It simulates observations of the images from scripts/render_images.py, fits `NoiseNetwork` to them,
writes kanpnp/estimation/noise.npz, and prints the errors on cases that it did not train on.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from noise_cases import (
    SENSORS,
    measure_noise,
    simulate_blurred_document,
    simulate_case,
    simulate_hard_case,
)
from torch import Tensor
from torch.nn import functional as F

from kanpnp.estimation import noise
from kanpnp.estimation.block_features import compute_block_features
from kanpnp.operators.noise_model import FREQUENCIES, NoiseModel
from kanpnp.training.train import compute_rate_factor
from kanpnp.utils.devices import prime_allocator
from kanpnp.utils.muon import Muon
from kanpnp.utils.weights import save_weights

CASE_COUNT, VALIDATION_COUNT, VALIDATION_IMAGES = 92_500, 3000, 100
CASE_KINDS = {
    simulate_hard_case: range(70_000, 90_000),
    simulate_blurred_document: range(90_000, CASE_COUNT),
}
STORED_BLOCKS, TRAINING_BLOCKS = 100, 56  # per case; each step draws another subset
BATCH_SIZE, WEIGHT_DECAY = 64, 0.05
STAGES = (90_000, 20_000, 6e-3), (CASE_COUNT, 3000, 1e-3)  # cases, steps, and the peak rate
# Noise this far below the flat blocks' finest detail is neither measurable nor harmful.
NEGLIGIBLE_FRACTION = 0.01
# A flag is set above these RMS values: of the log gain, and of the bias in noise levels.
MIN_GAIN_DEVIATION, MIN_BIAS = 0.25, 0.03


class Examples(NamedTuple):
    """The network's input and targets. Each field has one row per case."""

    features: Tensor
    log_psd: Tensor
    log_floor: Tensor
    log_gain: Tensor
    bias: Tensor
    flags: Tensor
    occupancy: Tensor  # the fraction of the samples at each brightness
    channel_mask: Tensor
    sensor: Tensor


def make_example(seed: int, images: Tensor) -> Examples:
    """Return the simulated case that `seed` determines."""
    rng = np.random.default_rng(seed)
    simulate = next((f for f, seeds in CASE_KINDS.items() if seed in seeds), simulate_case)
    case = simulate(rng, images)
    while case.y.std() < 1e-3 or case.noise.std() < 1e-6:
        case = simulate(rng, images)
    peak, channel_count = noise.measure_peak(case.y), case.y.shape[1]
    features, reference = compute_block_features(case.y / peak, case.task == "denoise")
    model, occupancy = measure_noise(case.noise, case.truth, peak)
    assert model.gain is not None
    assert model.bias is not None
    log_psd = (model.psd.float() / peak**2 + 1e-14).log() - reference
    has_noise, log_gain = case.sensor != "none", model.gain.clamp(0.03, 100).log()
    bias = (model.bias / (model.level + 1e-9)).clamp(-3, 3) * (has_noise and case.can_be_biased)
    flags = [
        case.sensor in ("none", "white", "photon") and not case.is_jpeg,
        has_noise and occupancy @ log_gain**2 > MIN_GAIN_DEVIATION**2,
        occupancy @ bias**2 > MIN_BIAS**2,
        case.is_jpeg,
        has_noise or case.is_jpeg,
    ]
    finest_detail = 3 * features[:, 6:10].mean(1).quantile(0.2)
    return Examples(
        features[np.resize(rng.permutation(len(features)), STORED_BLOCKS).tolist()].half(),
        F.pad(log_psd, (0, 0, 0, 3 - channel_count)),
        (finest_detail + np.log(NEGLIGIBLE_FRACTION)).view(1, 1),
        log_gain,
        bias,
        torch.tensor([bool(flag) for flag in flags]).float(),
        occupancy,
        (torch.arange(3) < channel_count).float(),
        torch.tensor([*SENSORS].index(case.sensor)),
    )


def make_examples(seeds: range, images: Tensor) -> Examples:
    return Examples(*map(torch.stack, zip(*(make_example(s, images) for s in seeds), strict=True)))


def compute_level(log_psd: Tensor, batch: Examples) -> Tensor:
    """Return the log standard deviation of each case."""
    areas = NoiseModel(torch.eye(len(FREQUENCIES)).double()).compute_variances().float()
    return ((log_psd.exp() @ areas * batch.channel_mask).sum(1)).log() / 2


def compute_loss(prediction: noise.Prediction, batch: Examples) -> Tensor:
    """Sum the absolute errors of the PSD, the level, the gain and the bias, and the flags' NLL."""

    def compute_error(actual: Tensor, expected: Tensor) -> Tensor:
        return F.smooth_l1_loss(actual, expected, reduction="none", beta=0.05)

    log_psds = prediction.log_psd.view_as(batch.log_psd), batch.log_psd
    actual, expected = (log_psd.logaddexp(batch.log_floor) for log_psd in log_psds)
    channel_weights = F.normalize(batch.channel_mask * torch.tensor([2, 1, 1]), p=1)
    loss = (compute_error(actual, expected).mean(2) * channel_weights).sum(1)
    loss += compute_error(compute_level(actual, batch), compute_level(expected, batch))
    weights = F.normalize(batch.occupancy.sqrt(), p=1) * (0.1 + 0.9 * (batch.sensor > 0))[:, None]
    loss += 0.5 * (weights * compute_error(prediction.log_gain, batch.log_gain)).sum(1)
    loss += 2 * (weights * compute_error(prediction.bias, batch.bias)).sum(1)
    return loss.mean() + 0.5 * F.binary_cross_entropy_with_logits(prediction.logits, batch.flags)


def train_network(
    network: noise.NoiseNetwork, examples: Examples, step_count: int, peak_rate: float
) -> None:
    """Fit `network` by Muon, with weight decay, on random subsets of each case's blocks."""
    optimiser = Muon(network.parameters())
    optimiser.momentum = 0.9
    for step in range(step_count):
        indices = torch.randint(len(examples.features), (BATCH_SIZE,))
        batch = Examples(*(field[indices] for field in examples))
        features = batch.features[:, torch.randperm(STORED_BLOCKS)[:TRAINING_BLOCKS]].float()
        with torch.autocast("cpu", torch.bfloat16):
            prediction = network(features)
        loss = compute_loss(noise.Prediction(*(t.float() for t in prediction)), batch)
        rate = peak_rate * compute_rate_factor(step, step_count, warmup_fraction=0.02)
        optimiser.step(torch.autograd.grad(loss, optimiser.weights), torch.tensor(rate))
        for weights in optimiser.weights:
            weights.data *= 1 - WEIGHT_DECAY * rate


@torch.no_grad()
def print_errors(network: noise.NoiseNetwork, examples: Examples) -> None:
    """Print the ratio of the estimated level to the true one, and the flags' error rates."""
    prediction = network(examples.features.float())
    print(f"loss {compute_loss(prediction, examples):.3f}")
    log_psds = prediction.log_psd.view_as(examples.log_psd), examples.log_psd
    actual, expected = (compute_level(p.logaddexp(examples.log_floor), examples) for p in log_psds)
    is_wrong = (prediction.logits > 0) != examples.flags.bool()
    print(f"{'sensor':11}cases   5%  50%  95% ", *noise.FLAGS)
    for index, sensor in enumerate(SENSORS):
        rows = examples.sensor == index
        ratios = (actual - expected)[rows].exp().quantile(torch.tensor([0.05, 0.5, 0.95]))
        rates = (f"{rate:8.1%}" for rate in is_wrong[rows].float().mean(0))
        print(f"{sensor:11}{rows.sum():5}", *(f"{ratio:.2f}" for ratio in ratios), *rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images_file", type=Path)
    images = torch.load(parser.parse_args().images_file, mmap=True)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    prime_allocator()
    examples = make_examples(range(CASE_COUNT), images[VALIDATION_IMAGES:])
    torch.manual_seed(0)
    network = noise.NoiseNetwork()
    for case_count, step_count, rate in STAGES:
        train_network(network, Examples(*(t[:case_count] for t in examples)), step_count, rate)
    save_weights(network, Path(noise.__file__).with_suffix(".npz"))
    seeds = range(10**6, 10**6 + VALIDATION_COUNT)
    print_errors(network, make_examples(seeds, images[:VALIDATION_IMAGES]))


if __name__ == "__main__":
    main()
