"""Training data, the optimiser, and the invariants of a training step."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kanpnp as kp
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.training import train
from kanpnp.training.sampling import collect_admm_samples, sample_crops
from kanpnp.training.train import fit_denoiser, generate_batches
from kanpnp.utils.filters import apply_dihedral_transform
from kanpnp.utils.muon import orthogonalise


@pytest.fixture
def train_denoiser(simulate_problem):
    def train_on_image(denoiser, image, step_count):
        problem, settings = simulate_problem(image, kp.Denoising(), kp.Settings(batch=2))
        batches = generate_batches(problem, [image], settings, torch.Generator())
        fit_denoiser(denoiser, batches, step_count, settings)

    return train_on_image


@pytest.mark.parametrize("channels", [1, 3])
def test_training_preserves_rotation_equivariance(channels, photo, train_denoiser):
    denoiser, x = KANDenoiser(channels), torch.rand(1, channels, 16, 20)
    untrained_output = denoiser(x, 0.1)
    train_denoiser(denoiser, photo[:, :channels], step_count=5)
    assert not torch.allclose(denoiser(x, 0.1), untrained_output, atol=1e-3)
    torch.testing.assert_close(
        denoiser(apply_dihedral_transform(x, 1), 0.1), apply_dihedral_transform(denoiser(x, 0.1), 1)
    )


def test_training_step_is_capturable_as_cuda_graph(photo, train_denoiser, monkeypatch):
    """A graph replays fixed kernels, so all steps must be identical, with no work on the host."""
    traces = []

    class TraceMode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            arguments = [*args, *(kwargs or {}).values()]
            traces[-1].append((str(func), [a for a in arguments if isinstance(a, int | float)]))
            return func(*args, **kwargs or {})

    def capture_traces(step, device):
        def run_step(*batch):
            traces.append([])
            with TraceMode():
                step(*batch)

        return nullcontext(run_step)

    monkeypatch.setattr(train, "capture_cuda_graph", capture_traces)
    train_denoiser(KANDenoiser(), photo, step_count=3)
    assert len(traces[0]) > 100
    assert traces[0] == traces[1] == traces[2]
    host_operations = ("local_scalar", "nonzero", "lift_fresh", "rand")
    assert not [name for name, _ in traces[0] if any(part in name for part in host_operations)]


def test_collect_admm_samples_records_denoiser_inputs(photo, simulate_problem):
    """With an oracle denoiser, the targets are the clean crops, up to a shift and a flip."""
    clean, calls = photo[..., :32, :32], []
    problem, settings = simulate_problem(photo, kp.BlurMosaic(), kp.Settings(views=False))

    def denoise_by_oracle(v, sigma):
        calls.append((v, sigma))
        return clean

    noise = torch.randn_like(clean)
    batches = collect_admm_samples(problem, denoise_by_oracle, clean, noise, settings)
    assert len(batches) == len(calls) > 1
    for batch, (v, sigma) in zip(batches, calls, strict=True):
        assert batch.sigma.item() == pytest.approx(sigma)
        errors = (batch.v - batch.target).flatten(), (v - clean).flatten()
        torch.testing.assert_close(*(error.sort().values for error in errors))


@pytest.mark.parametrize(
    ("op", "simulates_admm"),
    [
        (kp.SuperResolution(2), True),
        (kp.BlurMosaic(), True),
        (kp.BlurMosaic(kp.gaussian_kernel(1)), False),
        (kp.SuperResolution(4), False),
        (kp.Denoising(), False),
    ],
)
def test_generate_batches_simulates_admm_only_for_well_conditioned_period_2(
    photo, op, simulates_admm, simulate_problem
):
    sigmas = []

    def record_sigma(v, sigma):
        sigmas.append(sigma)
        return v

    problem, settings = simulate_problem(photo, op, kp.Settings())
    next(generate_batches(problem, [photo], settings, torch.Generator(), record_sigma))
    assert bool(sigmas) == simulates_admm


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalise_brings_singular_values_near_one(shape):
    matrix = torch.randn(shape) * torch.linspace(0.2, 1, shape[1])
    singular_values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25


@pytest.mark.parametrize(("image_count", "batch_size"), [(1, 4), (5, 5), (7, 3)])
def test_sample_crops_yields_full_batches(image_count, batch_size):
    crops = sample_crops([torch.rand(1, 1, 9, 9)] * image_count, batch_size, torch.Generator(), 4)
    assert {tensor.shape for _ in range(200) for tensor in next(crops)} == {(batch_size, 1, 4, 4)}
