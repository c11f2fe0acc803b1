"""The interpretation of the paper: the training image of its priors, and its spline "order"."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.lipschitz.networks import paper_bound
from kanpnp.training.sampling import sample_crops

PRIORS = ["paper", "inr", "n2s-ffdnet", "n2s-unet"]
OFF_CENTRE_KERNEL = torch.tensor([[0.0, 0.7, 0.3]])  # `interpolate` would shift y by 0.3 pixels


def capture_training_image(y, op, prior):
    """Run `restore` with no training steps, and return the image that `sample_crops` receives."""
    images = []

    def record_images(sources, *args, **kwargs):
        images.extend(sources)
        return sample_crops(sources, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("paper", "single_image"):
            patch.setattr(f"kanpnp.baselines.{module}.sample_crops", record_images)
            patch.setattr(f"kanpnp.baselines.{module}.PAPER_STEPS", 0)
        kp.restore(y, op, prior=prior, noise=0, device="cpu")
    (image,) = images
    return image


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "op",
    [kp.SuperResolution(2, boundary="periodic"), kp.Blur(OFF_CENTRE_KERNEL, "periodic")],
    ids=["upscale", "deblur"],
)
def test_paper_priors_train_on_observed_image(photo, op, prior):
    y = op.A(photo[..., :16, :16])
    assert torch.equal(capture_training_image(y, op, prior), y)


def test_paper_prior_trains_on_interpolated_mosaic(photo):
    op = kp.BlurMosaic(boundary="periodic")
    truth = photo[..., :16, :16]
    image = capture_training_image(op.A(truth), op, "paper")
    torch.testing.assert_close(op.A(image), op.A(truth))
    # The baseline repeats each colour's sample over its 2 x 2 RGGB cell.
    cells = F.pixel_unshuffle(op.A(truth), 2)
    nearest = F.interpolate(cells[:, [0, 1, 3]], scale_factor=2)
    assert kp.psnr(image, truth) > kp.psnr(nearest, truth) + 4


@pytest.mark.parametrize("degree", [1, 3])
def test_paper_bound_treats_order_as_degree_as_documented(degree):
    kan = kp.KAN([1, 1], grid=5, degree=degree)
    torch.nn.init.ones_(kan.layers[0].coefficients)
    assert paper_bound(kan.layers) == 5 ** (degree - 1)
    notebook = Path(__file__).parents[1] / "notebooks" / "04_lipschitz_bounds.ipynb"
    assert "We read that as the degree" in notebook.read_text(encoding="utf-8")
