"""The certified prior, and the convergence conditions that `diagnose` checks."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd.functional import jacobian

import kanpnp as kp
from kanpnp.lipschitz import certified_denoiser
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser
from kanpnp.optim.iterates import Step
from kanpnp.settings import EFFORTS


@given(st.integers(0, 1000), st.sampled_from([1, 3]), st.integers(1, 5), st.integers(1, 5))
def test_ridge_denoiser_is_firmly_nonexpansive_for_any_weights(seed, channels, height, width):
    torch.manual_seed(seed)
    denoiser = RidgeDenoiser(channels).double().requires_grad_(False)
    for weights in denoiser.parameters():
        weights.normal_(std=2)
    x = torch.randn(1, channels, height, width).double() * 10.0 ** (seed % 5 - 4)
    matrix = jacobian(lambda v: denoiser(v, 0.1), x, vectorize=True).view(x.numel(), -1)
    torch.testing.assert_close(matrix, matrix.T)
    low, high = denoiser.certificate()
    eigenvalues = torch.linalg.eigvalsh(matrix)
    assert 0 <= low - 1e-9 <= eigenvalues.min() <= eigenvalues.max() <= high + 1e-9
    assert kp.lipschitz_bound(denoiser) == high == 1


@pytest.mark.parametrize("method", ["get_filters", "get_mixture_weights"])
def test_certificate_detects_violated_constraint(method, monkeypatch):
    denoiser = RidgeDenoiser()
    history = [Step(0.1, 1.0, 0, 0, 0)]
    assert kp.diagnose(denoiser, history).certified
    scaled = 1.02 * getattr(denoiser, method)()
    monkeypatch.setattr(denoiser, method, lambda: scaled)
    assert not kp.diagnose(denoiser, history).certified


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "noise"),
    [
        (kp.SuperResolution(2), 0.02),
        (kp.BlurMosaic(kp.gaussian_kernel(2, size=7), boundary="periodic"), 0.0),
    ],
)
def test_certified_prior_converges_monotonically_and_beats_wiener(photo, op, noise, device):
    truth = photo[..., :96, :96]
    y = op.A(truth)
    y += noise * torch.randn_like(y)
    options = {"effort": "fast", "noise": noise, "device": device}
    result = kp.restore(y, op, prior="certified", **options)
    residuals = [step.fixed_point for step in result.history]
    assert all(after <= before + 1e-7 for before, after in pairwise(residuals))
    assert residuals[-1] < 1e-4 < residuals[0]
    assert result.diagnosis.converged
    assert result.diagnosis.certified
    wiener = kp.restore(y, op, prior="none", **options)
    assert kp.psnr(result.image, truth) > kp.psnr(wiener.image, truth) + 0.4
    repeated = kp.restore(y, op, prior=result.prior, **options)
    assert repeated.diagnosis.certified
    assert kp.psnr(repeated.image, result.image) > 80


@pytest.mark.usefixtures("minimal_effort")
def test_diagnosis_reports_admm_step_limit(photo, monkeypatch):
    monkeypatch.setattr(certified_denoiser, "MAX_ADMM_STEPS", 2)
    diagnosis = kp.restore(photo, kp.SuperResolution(2), prior="certified").diagnosis
    assert not diagnosis.converged
    assert str(diagnosis).startswith("Did not converge in 2 steps")


@pytest.mark.usefixtures("minimal_effort")
def test_diagnosis_is_uncertified_at_cg_step_limit(photo, monkeypatch):
    monkeypatch.setattr(certified_denoiser, "MAX_ADMM_STEPS", 3)
    op = kp.Blur(kp.gaussian_kernel(2))
    assert kp.restore(op.A(photo), op, prior="certified", noise=0.01).diagnosis.certified
    settings = replace(EFFORTS["normal"], cg_steps=1)
    diagnosis = kp.restore(
        op.A(photo), op, prior="certified", noise=0.01, effort=settings
    ).diagnosis
    assert not diagnosis.certified
    assert "data step stopped at its step limit" in str(diagnosis)


@pytest.mark.usefixtures("minimal_effort")
def test_diagnosis_is_uncertified_for_default_prior(photo):
    result = kp.restore(photo, kp.SuperResolution(2))
    assert "Not certified" in str(result.diagnosis)
    assert not kp.diagnose(result.prior, result.history[:1]).certified  # nor with constant mu


@given(st.floats(0.05, 0.95), st.floats(0.1, 3), st.floats(0.01, 0.99), st.sampled_from([-1, 1]))
def test_contraction_condition_implies_decreasing_residual(epsilon, gain, fraction, sign):
    max_mu = 2 * gain**2 * (1 + epsilon - 2 * epsilon**2) / epsilon
    mu = fraction * max_mu

    def denoise(v, sigma):
        return (1 + sign * epsilon) * v

    y, start, schedule = torch.zeros(1, 1, 1, 1), torch.ones(1, 1, 1, 1), [(1.0, mu)] * 4
    iterates = kp.admm(y, kp.Blur([[gain]]), denoise, schedule, start)
    history = [step for _, step in kp.with_residuals(iterates, schedule, start)]
    constants = {"residual_bound": epsilon, "strong_convexity": 2 * gain**2}
    assert kp.diagnose(denoise, history, **constants).certified
    assert history[-1].fixed_point <= history[-2].fixed_point + 1e-7


@pytest.mark.parametrize(
    ("epsilon", "convexity", "reason"),
    [
        (0.5, 1.0, "small enough"),
        (0.5, 0.4, "too large"),
        (0.5, 0, "not strongly"),
        (1, 9, "not a"),
    ],
)
def test_diagnose_names_deciding_condition(epsilon, convexity, reason):
    history = [Step(0.1, 1.0, 0, 0, 0)]
    diagnosis = kp.diagnose(max, history, residual_bound=epsilon, strong_convexity=convexity)
    assert reason in diagnosis.reason
    assert diagnosis.certified == (reason == "small enough")


@pytest.mark.parametrize("name", ["residual_bound", "strong_convexity"])
@pytest.mark.parametrize("value", [-0.2, float("nan")])
def test_diagnose_rejects_invalid_constant(name, value):
    with pytest.raises(ValueError, match=name):
        kp.diagnose(max, [Step(0.1, 1.0, 0, 0, 0)], **{name: value})
