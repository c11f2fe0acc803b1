import pytest
import torch
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.cli.main import main
from kanpnp.optim import tiling

PHOTO = kp.sample_image()


def make_scratch_mask(size):
    known = torch.ones(size, size, dtype=torch.bool)
    known[40:45, 10:110] = known[20:100, 70:73] = False
    return known


@pytest.mark.slow
def test_scattered_pixels_are_filled_whatever_their_values(photo, device):
    op = kp.Inpainting(torch.rand(128, 128) < 0.3)
    y = photo.where(op.known, torch.nan)
    kan, wiener = (
        kp.restore(y, op, prior=prior, effort="fast", device=device).image
        for prior in ("kan", "none")
    )
    assert kp.psnr(kan, photo) > kp.psnr(wiener, photo) + 0.5


def test_prox_moves_known_pixels_only():
    op = kp.Inpainting(torch.rand(7, 11) < 0.5)
    z, y = torch.rand(2, 2, 3, 7, 11)
    expected = torch.where(op.known, (z + 3 * y) / 4, z)
    torch.testing.assert_close(op.prox_l2(z, y.where(op.known, torch.nan), 3.0), expected)


@pytest.mark.parametrize("size", [(2, 2), (2, 9), (2, 3), (7, 5), (33, 35)])
def test_one_known_pixel_fills_image(size):
    known = torch.zeros(size, dtype=torch.bool)
    known[-1, -1] = True
    image = kp.restore(0.4 * known.expand(1, 3, *size), kp.Inpainting(known), prior="none").image
    torch.testing.assert_close(image, torch.full_like(image, 0.4), atol=1e-3, rtol=0)


def test_single_row_is_refused():
    with pytest.raises(ValueError, match="at least 2 x 2"):
        kp.restore(torch.zeros(1, 1, 1, 2), kp.Inpainting([[True, False]]))


@pytest.mark.parametrize(
    ("add_noise", "phrase"),
    [
        (lambda x: torch.poisson(100 * x) / 100, "stronger in the highlights"),
        (
            lambda x: x + 0.05 * F.interpolate(torch.randn(1, 3, 128, 128), 256, mode="bicubic"),
            "correlated over",
        ),
    ],
    ids=["Poisson", "correlated"],
)
def test_noise_model_applies_to_known_pixels(add_noise, phrase):
    op, truth = kp.Inpainting(make_scratch_mask(256)), 0.8 * PHOTO
    y = add_noise(truth)
    result = kp.restore(op.A(y), op, prior="tv", effort="fast")
    assert phrase in result.findings[0]
    assert kp.psnr(result.image, truth) > kp.psnr(y, truth) + 3


def test_tiles_match_whole_image_across_large_hole(monkeypatch):
    known = make_scratch_mask(256)
    known[110:230, 50:200] = False  # it holds a whole tile, halo included
    op = kp.Inpainting(known)
    whole = kp.restore(op.A(PHOTO), op, prior="none").image
    for name, value in {"SAMPLE_PIXELS": 2**13, "TILE_SIZE": 64, "GPU_TILE_SIZE": 64}.items():
        monkeypatch.setattr(tiling, name, value)
    tiled = kp.restore(op.A(PHOTO), op, prior="none").image
    assert not torch.equal(tiled, whole)
    assert kp.psnr(tiled, PHOTO) == pytest.approx(kp.psnr(whole, PHOTO), abs=0.1)
    assert op.A(tiled - PHOTO).abs().max() < 0.5 / 255
    for axis in (2, 3):  # a seam would add a step to the difference
        assert (tiled - whole).diff(dim=axis).abs().max() < 0.03


def test_batch_is_restored_image_by_image(photo):
    op = kp.Inpainting(make_scratch_mask(128))
    result = kp.restore(torch.cat([photo, photo.flip(3)]), op, prior="none")
    assert torch.equal(result.parts[1].image, kp.restore(photo.flip(3), op, prior="none").image)


@pytest.mark.slow
def test_inpaint_command_changes_masked_pixels_only(photo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mask = make_scratch_mask(128).float()[None, None]
    images = {"in": photo * mask, "mask": mask, "inverted": 1 - mask, "short": mask[..., 1:]}
    for name, image in images.items():
        kp.save_image(image, f"{name}.png")
    assert main(["inpaint", "in.png", "out.png", "--mask", "mask.png", "--effort", "fast"]) == 0
    restored = kp.load_image("out.png")
    assert torch.equal(restored * mask, kp.load_image("in.png"))
    interpolated = kp.Inpainting(mask).interpolate(photo)
    assert kp.psnr(restored, photo) > max(34, kp.psnr(interpolated, photo) + 0.5)
    for name, message in ("inverted", "invert it"), ("short", "the mask has 127 x 128 pixels"):
        assert main(["inpaint", "in.png", "other.png", "--mask", f"{name}.png"]) == 1
        assert message in capsys.readouterr().err
