"""Large images: the partition into tiles, and the patches that are sampled for training."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kanpnp as kp
from kanpnp import registry
from kanpnp.optim import tiling

OPERATORS = [
    kp.SuperResolution(3),
    kp.Blur(torch.eye(7) / 7),
    kp.BlurMosaic(kp.gaussian_kernel(0.8), "GBRG"),
]


def reduce_tile_size(monkeypatch):
    monkeypatch.setattr(tiling, "SAMPLE_PIXELS", 2**13)
    monkeypatch.setattr(tiling, "TILE_SIZE", 64)
    monkeypatch.setattr(tiling, "GPU_TILE_SIZE", 64)


@given(st.integers(1, 2500), st.integers(1, 900), st.sampled_from(OPERATORS))
def test_split_into_tiles_partitions_output(height, width, op):
    y = torch.arange(height * width).view(1, 1, height, width)
    write_counts = torch.zeros(op.get_image_size(y), dtype=torch.uint8)
    for tile in tiling.split_into_tiles(y, op, torch.device("cpu")):
        write_counts[tile.output] += 1
        crop_start, output_start = (
            [span.start // op.scale for span in window[1:]] for window in (tile.crop, tile.output)
        )
        assert y[tile.input][..., *crop_start] == y[..., *output_start]
        assert [span.start % 2 for span in tile.input[1:]] == [0, 0]
    assert write_counts.min() == write_counts.max() == 1


@pytest.fixture(scope="module")
def prior(photo):
    return kp.restore(OPERATORS[1].A(photo), OPERATORS[1], effort="fast", noise=0.01).prior


@pytest.mark.slow
@pytest.mark.parametrize("op", OPERATORS)
def test_tiled_result_matches_untiled(op, prior, monkeypatch):
    truth = kp.sample_image()[..., 30:180, 30:222]
    y = op.A(truth)
    y += 0.01 * torch.randn_like(y)
    untiled = kp.restore(y, op, prior=prior, effort="fast").image
    reduce_tile_size(monkeypatch)
    assert len(tiling.split_into_tiles(y, op, torch.device("cpu"))) > 1
    tiled = kp.restore(y, op, prior=prior, effort="fast").image
    assert kp.psnr(tiled, truth) == pytest.approx(kp.psnr(untiled, truth), abs=0.05)
    max_column_error = (tiled - untiled).square().mean((0, 1, 2)).max().sqrt()
    assert max_column_error < 0.01


@pytest.mark.slow
@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("name", ["kan", "certified", "tv", "none"])
def test_tiled_restore_beats_input_with_any_solver(name, monkeypatch):
    op, truth = OPERATORS[1], kp.sample_image()[..., 40:170, 60:201]
    reduce_tile_size(monkeypatch)
    y = op.A(truth)
    assert kp.psnr(kp.restore(y, op, prior=name).image, truth) > kp.psnr(y, truth) + 2


def test_training_sample_is_bounded_and_textured(monkeypatch):
    class SampleCaptured(Exception):
        pass

    def raise_sample(problem, settings, generator):
        raise SampleCaptured(problem.y)

    monkeypatch.setitem(registry.PRIOR_REGISTRY, "kan", raise_sample)
    y = torch.zeros(1, 1, 2000, 3000)
    y[..., 1280:1536, 2560:2816] = kp.sample_image("camera")
    with pytest.raises(SampleCaptured) as raised:
        kp.restore(y, kp.SuperResolution(2))
    (sample,) = raised.value.args
    assert 4 * sample.numel() <= tiling.SAMPLE_PIXELS
    assert sample.flatten(1).std(1).min() > 0
