from dataclasses import fields, replace

import pytest
import torch

import kanpnp as kp
from kanpnp.operators.observations import prepare_observations
from kanpnp.settings import EFFORTS, Strength, choose_settings

MINIMAL = kp.Settings((2, 2), 6, 2, 2, regression_steps=2, simulated_steps=3)
UPSCALE = kp.SuperResolution(2)


@pytest.mark.parametrize("value", [None, -1, float("nan"), "8", ()])
@pytest.mark.parametrize("name", [field.name for field in fields(kp.Settings)])
def test_settings_rejects_invalid_value_in_each_field(name, value):
    with pytest.raises(ValueError, match=rf"^Settings\.{name} must be"):
        kp.Settings(**{name: value})


@pytest.mark.parametrize(
    "change",
    [
        {"admm_steps": 0},
        {"early_admm_steps": 0},
        {"batch": 0},
        {"batch": 2.5},
        {"hidden": 30},
        {"filters": 3},
        {"rounds": 100},
        {"rounds": (100, -1)},
        {"first_shrinks": (2, 0)},
        {"filter_size": 5},
        {"crop_size": 8},
        {"constant_fraction": 1},
        {"group_size": 1000},
    ],
    ids=str,
)
def test_settings_error_names_field(change):
    (name,) = change
    with pytest.raises(ValueError, match=rf"^Settings\.{name}\b"):
        kp.Settings(**change)


def test_strength_error_names_field():
    with pytest.raises(ValueError, match=r"^Strength\.last must be a positive"):
        Strength(first=1, last=0, least=1, weight=1)


@pytest.mark.parametrize(
    "change",
    [
        {"batch": 512},
        {"batch": 1, "noisy_crops": 1, "simulated_crops": 1, "simulated_steps": 1},
        {"hidden": 30, "tied": False},
        {"admm_steps": 1, "early_admm_steps": 1},
        {"rounds": [0]},
        {"filters": 1000},
        {"regression_steps": 99, "search_size": 10, "group_size": 100},
    ],
    ids=str,
)
def test_extreme_settings_improve_on_interpolation(change, photo):
    truth = photo[..., :48, :48]
    y = UPSCALE.A(truth)
    result = kp.restore(y, UPSCALE, effort=replace(MINIMAL, **change), noise=0.002)
    assert kp.psnr(result.image, truth) > kp.psnr(UPSCALE.interpolate(y), truth) + 0.5


# For each field, another valid value, and a task on which that field matters.
DEBLUR = kp.Blur(kp.gaussian_kernel(1.5))
TASKS = {
    "first_sigma_to_deblur": DEBLUR,
    "max_sigma_decay": DEBLUR,
    "cg_atol": DEBLUR,
    "cg_rtol": DEBLUR,
    "cg_steps": DEBLUR,
    "strength_to_denoise": kp.Denoising(),
    "shrink_to_denoise": kp.Denoising(),
    "initial_steps_to_demosaic": kp.BlurMosaic(),
    "shrink_exponent": kp.SuperResolution(4),
    "view_spacing": kp.SuperResolution(4),
    "view_scales": kp.SuperResolution(4),
}
VALUES = {
    "basis": "fourier",
    "optimiser": lambda weights: kp.Settings().optimiser(list(weights)[:1]),
    "strength": Strength(2, 1, 1, 1),
    "strength_to_denoise": Strength(2, 1, 1, 1),
    "first_sigma_to_deblur": 0,
    "momentum": 0.5,
    "warmup_fraction": 0.5,
    "regression_weight": 0.1,
    "noise_free_ratio": 1,
    "cg_atol": 1,
    "cg_rtol": 10,
    "cg_steps": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [field.name for field in fields(kp.Settings)])
def test_each_field_changes_result(name, photo):
    base = replace(MINIMAL, admm_steps=12)
    match value := getattr(base, name):
        case _ if name in VALUES:
            value = VALUES[name]
        case bool():
            value = not value
        case tuple():
            value = tuple(item + 1 for item in value)
        case _:
            value = 2 * value
    op, prior = TASKS.get(name, UPSCALE), "certified" if name == "certified_steps" else "kan"
    y = op.A((3 * photo[..., 32:64, 32:64] - 1).clamp(0, 0.98))
    first, second = (
        kp.restore(y, op, prior=prior, effort=settings, noise=0.01).image
        for settings in (base, replace(base, **{name: value}))
    )
    assert not torch.equal(first, second)


def test_named_effort_alone_is_extended_for_wide_gaps(photo):
    op = kp.Inpainting(torch.rand(128, 128) < 0.5)
    (observation,) = prepare_observations(photo, op, None, True)
    assert choose_settings("fast", observation).admm_steps == 2 * EFFORTS["fast"].admm_steps
    assert choose_settings(EFFORTS["fast"], observation).admm_steps == EFFORTS["fast"].admm_steps


def test_saved_prior_keeps_formula_settings(photo, tmp_path):
    settings = replace(MINIMAL, filter_size=4, threshold=2, energy_offset=1, energy_gain=3, grid=3)
    prior = kp.restore(photo[..., :32, :32], UPSCALE, effort=settings, device="cpu").prior
    kp.save_prior(prior, tmp_path / "prior.npz")
    assert torch.equal(kp.load_prior(tmp_path / "prior.npz")(photo, 0.1), prior(photo, 0.1))


def test_save_prior_refuses_what_load_prior_would(photo, tmp_path):
    prior = kp.restore(photo[..., :32, :32], UPSCALE, effort=replace(MINIMAL, hidden=260)).prior
    with pytest.raises(ValueError, match="hidden must be"):
        kp.save_prior(prior, tmp_path / "prior.npz")
    assert not any(tmp_path.iterdir())
