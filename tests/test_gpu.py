"""CUDA-specific behaviour. Other tests also run on a GPU if they use the `device` fixture."""

import pytest
import torch
from PIL import Image
from sweep import NOISE_MODELS

import kanpnp as kp
from kanpnp.cli.main import main
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.io.image_data import ImageData
from kanpnp.io.writing import write_image_data
from kanpnp.training.cuda_graphs import capture_cuda_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
UPSCALE = kp.SuperResolution(2)
PRIORS = [
    *("kan", "certified", "paper", "none", "tv", "dip:3", "inr", "n2s-unet", "n2s-ffdnet"),
    *("mlp", "kan-fourier", "kan-symbolic"),
]


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def minimal_baseline_steps(monkeypatch):
    for module in ("paper", "single_image"):
        monkeypatch.setattr(f"kanpnp.baselines.{module}.PAPER_STEPS", 3)
    monkeypatch.setattr("kanpnp.baselines.deep_image_prior.FIRST_FIT_STEPS", 3)


def test_cuda_graph_replay_matches_eager_steps():
    def run_steps(device):
        state = torch.zeros(3, device=device)
        with capture_cuda_graph(lambda x: 2 * state.mul_(0.5).add_(x), state.device) as step:
            return [step(torch.full((3,), float(n), device=device)).tolist() for n in range(9)]

    assert run_steps("cuda") == run_steps("cpu")


@pytest.mark.parametrize("prior", PRIORS)
def test_restore_is_deterministic_and_matches_cpu(prior, photo):
    y, options = (
        UPSCALE.A(photo[..., :32, :32]),
        {"prior": prior, "effort": kp.Settings((6, 6), 6, 6)},
    )
    result = kp.restore(y, UPSCALE, **options)
    assert result.image.device == result.prior(y, 0.1).device == y.device
    assert torch.equal(kp.restore(y, UPSCALE, **options).image, result.image)
    assert kp.psnr(kp.restore(y, UPSCALE, device="cpu", **options).image, result.image) > 40


@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("prior", PRIORS)
def test_upscale_command_restores_alpha_channel(prior):
    write_image_data(ImageData(torch.rand(1, 3, 9, 9), torch.rand(1, 1, 9, 9)), "in.png", False)
    assert main(["upscale", "in.png", "out.png", "--prior", prior]) == 0
    with Image.open("out.png") as image:
        assert (image.mode, image.size) == ("RGBA", (18, 18))


@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("op", [kp.Denoising(), kp.Blur(kp.gaussian_kernel(1.5))])
@pytest.mark.parametrize("noise", ["Gaussian 0.05", "Poisson", "correlated", "JPEG 60"])
def test_restore_matches_cpu_for_each_noise_model(op, noise, photo):
    y = NOISE_MODELS[noise](op.A(photo))
    gpu_image = kp.restore(y.cuda(), op).image
    assert kp.psnr(gpu_image, kp.restore(y, op, device="cpu").image) > 45


def test_restore_copies_loaded_prior_to_gpu(photo):
    kp.save_prior(KANDenoiser(), "prior.npz")
    prior = kp.load_prior("prior.npz")
    assert kp.restore(photo, UPSCALE, prior=prior, effort="fast").prior.filters.is_cuda
    assert prior.filters.is_cpu


@pytest.mark.usefixtures("minimal_effort")
def test_restore_is_independent_of_tf32_and_default_device(photo, request):
    expected = kp.restore(photo, UPSCALE).image
    request.addfinalizer(lambda: setattr(torch.backends, "fp32_precision", "none"))
    torch.backends.fp32_precision = "tf32"
    with torch.device("cuda"):
        assert torch.equal(kp.restore(photo, kp.SuperResolution(2)).image, expected)


def test_check_gpu_exits_with_zero(capsys):
    assert main(["check-gpu", "--effort", "fast"]) == 0
    assert "The GPU agrees" in capsys.readouterr().out
