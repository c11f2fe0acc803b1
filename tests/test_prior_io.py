"""`save_prior`, `load_prior`, and the stability of their file format."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import kanpnp as kp
from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.cli.main import main
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser

REFERENCE_DIRECTORY = Path(__file__).with_name("format_2")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "make_prior",
    [
        KANDenoiser,
        lambda: KANDenoiser(1, hidden=8, grid=3, degree=2, basis="fourier"),
        lambda: PatchDenoiser(1),
        RidgeDenoiser,
    ],
)
def test_prior_round_trip_preserves_output_and_random_state(make_prior):
    prior, x = make_prior(), torch.rand(1, 3, 9, 10)
    for weights in prior.parameters():
        weights.data += 0.01 * torch.randn_like(weights)
    kp.save_prior(prior, "prior.npz")
    state = torch.get_rng_state()
    assert torch.equal(kp.load_prior("prior.npz")(x, 0.1), prior(x, 0.1))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["kan", "certified"])
def test_format_2_prior_reproduces_reference_output(kind):
    """Never regenerate the reference files: a failure means that users' saved priors change too."""
    examples = np.load(REFERENCE_DIRECTORY / "examples.npz")
    denoised = kp.load_prior(REFERENCE_DIRECTORY / f"{kind}.npz")(
        torch.from_numpy(examples["input"]), 0.1
    )
    np.testing.assert_allclose(denoised.detach(), examples[kind], atol=1e-5)


@pytest.mark.usefixtures("minimal_effort")
def test_cli_saves_and_reuses_prior(photo, capsys):
    kp.save_image(photo[..., :40, :40], "in.png")
    assert main(["upscale", "in.png", "first.png", "--save-prior", "prior.npz"]) == 0
    assert main(["upscale", "in.png", "second.png", "--prior", "prior.npz"]) == 0
    assert kp.psnr(kp.load_image("first.png"), kp.load_image("second.png")) > 60
    for options, message in [(["prior.npz"], "exists"), (["tv.npz", "--prior=tv"], "one of kan")]:
        assert main(["upscale", "in.png", "third.png", "--save-prior", *options]) == 1
        assert message in capsys.readouterr().err
    assert not Path("third.png").exists()


class PickleProbe:
    """Creates a file if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def make_header(**overrides):
    return json.dumps({"format": 2, "kind": "certified", "settings": {"channels": 3}} | overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"header": make_header(format=3)}, "has format 3"),
        ({"header": make_header(kind="other")}, "damaged"),
        ({"header": make_header(kind="kan", settings={"hidden": 10**9})}, "damaged"),
        ({"filters": np.array([PickleProbe()])}, "damaged"),
        ({"filters": np.zeros(3)}, "damaged"),
        ({"log_weight": np.float32("nan")}, "damaged"),
    ],
)
def test_load_prior_rejects_invalid_file_without_unpickling(overrides, message):
    kp.save_prior(RidgeDenoiser(), "valid.npz")
    np.savez("invalid.npz", **dict(np.load("valid.npz")) | overrides)
    with pytest.raises(ValueError, match=message):
        kp.load_prior("invalid.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("content", [b"", b"hello", b"PK\x03\x04 truncated"])
def test_load_prior_rejects_other_file_type(content):
    Path("other.npz").write_bytes(content)
    with pytest.raises(ValueError, match="not a saved kanpnp prior"):
        kp.load_prior("other.npz")


def test_save_prior_rejects_unsupported_module():
    with pytest.raises(ValueError, match="only these priors"):
        kp.save_prior(torch.nn.Identity(), "prior.npz")
