"""The ADMM iteration, its residuals and its sigma schedule."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import avg_pool2d

import kanpnp as kp
from kanpnp.baselines.classical import denoise_tv
from kanpnp.operators import fidelity
from kanpnp.optim.admm import build_schedule
from kanpnp.optim.iterates import compute_rms


def test_admm_step_matches_equation_17():
    identity = kp.Blur([[1.0]])
    y, start = torch.full((1, 1, 1, 1), 1.0), torch.full((1, 1, 1, 1), 8.0)
    steps = kp.admm(y, identity, lambda v, sigma: sigma * v, [(0.5, 4.0), (0.25, 2.0)], start)
    # z = (2 y + mu (x + u)) / (2 + mu)
    expected = [4, 3, 1, 0.5, 1.25, 0.25]
    assert [t.item() for step in steps for t in step] == pytest.approx(expected)


def test_admm_with_prox_denoiser_reaches_regularised_minimiser():
    op = kp.SuperResolution(2, boundary="periodic")
    y, start = torch.rand(1, 1, 6, 6), torch.zeros(1, 1, 12, 12)
    weight, mu = 0.1, 0.2  # minimise |A x - y|^2 + weight/2 |x|^2
    *_, last = kp.admm(y, op, lambda v, _: v / (1 + weight / mu), [(1, mu)] * 60, start)
    gradient = 2 * op.A_adjoint(op.A(last.x) - y) + weight * last.x
    assert gradient.abs().max() < 1e-5


def test_with_residuals_matches_definitions():
    op, y, start = kp.Blur(kp.gaussian_kernel(1)), torch.rand(1, 1, 9, 9), torch.rand(1, 1, 9, 9)
    schedule = kp.log_schedule(0.2, 0.1, 2, noise=0.1)
    iterates = kp.admm(y, op, lambda v, _: 0.7 * v, schedule, start)
    (previous, _), (current, step) = kp.with_residuals(iterates, schedule, start)
    input_change = (current.z - current.u) - (previous.z - previous.u)
    residuals = (current.x - current.z, current.z - previous.z, input_change)
    assert step == pytest.approx(
        (*schedule[1], *(compute_rms(r).item() for r in residuals)), rel=1e-5
    )


@pytest.mark.parametrize("shares_generator", [True, False])
def test_with_residuals_accepts_generator_schedule(shares_generator):
    op, y, settings = kp.Blur([[1.0]]), torch.rand(1, 1, 4, 4), kp.log_schedule(0.4, 0.1, 4, 0.1)
    schedule = (setting for setting in settings)
    iterates = kp.admm(y, op, lambda v, _: v, schedule if shares_generator else settings, y)
    iterates = (
        iterates if shares_generator else map(tuple, iterates)
    )  # as a user's loop yields them
    assert [step[:2] for _, step in kp.with_residuals(iterates, schedule, y)] == settings


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_admm_fits_noiseless_data_exactly(photo, boundary):
    op = kp.SuperResolution(2, boundary=boundary)
    y = op.A(photo[..., :32, :32])
    *_, last = kp.admm(y, op, denoise_tv, kp.log_schedule(0.1, 0.05, 3, 0), op.interpolate(y))
    torch.testing.assert_close(op.A(last.z), y)


@pytest.mark.parametrize("mu", [0, -1.0, float("nan")])
def test_admm_rejects_invalid_mu(mu):
    y = torch.rand(1, 1, 4, 4)
    with pytest.raises(ValueError, match="mu must be a positive"):
        next(kp.admm(y, kp.Blur([[1.0]]), lambda v, _: v, [(1, mu)], y))


@pytest.mark.parametrize("is_user_operator", [False, True])
def test_admm_warns_at_cg_step_limit(is_user_operator, monkeypatch):
    monkeypatch.setattr(fidelity, "MAX_CG_STEPS", 2)
    op, (y, start) = kp.Blur(kp.gaussian_kernel(1)), torch.rand(2, 1, 1, 12, 12)
    op = SimpleNamespace(A=op.A, A_adjoint=op.A_adjoint) if is_user_operator else op
    with pytest.warns(fidelity.InexactDataStep):
        next(kp.admm(y, op, lambda v, _: v, [(1, 1e-3)], start))


def test_admm_uses_cg_for_operator_without_prox():
    op = kp.Blur(kp.gaussian_kernel(1))
    user_op = SimpleNamespace(A=op.A, A_adjoint=op.A_adjoint)
    y, start = torch.rand(2, 1, 3, 12, 12)
    runs = (kp.admm(y, o, lambda v, _: 0.9 * v, [(1, 0.1)] * 3, start) for o in (op, user_op))
    exact, iterative = (list(run)[-1].z for run in runs)
    torch.testing.assert_close(iterative, exact, atol=2e-3, rtol=0)


def test_admm_inpaints_with_mask_operator(photo):
    mask = torch.rand(photo.shape[-2:]) < 0.5
    op = SimpleNamespace(A=lambda x: x * mask, A_adjoint=lambda y: y * mask)
    schedule = kp.log_schedule(0.5, 0.05, 15, noise=1e-3)
    *_, last = kp.admm(op.A(photo), op, denoise_tv, schedule, torch.full_like(photo, 0.5))
    local_mean = avg_pool2d(photo * mask, 5, 1, 2) / avg_pool2d(mask[None].float(), 5, 1, 2)
    baseline = photo.where(mask, local_mean)
    assert kp.psnr(last.z, photo) > kp.psnr(baseline, photo)
    torch.testing.assert_close(op.A(last.z), op.A(photo), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"A": lambda x: x.roll(1, 3), "A_adjoint": lambda y: y.roll(1, 3)}, "not the adjoint"),
        ({"A": lambda x: x[..., :1], "A_adjoint": lambda y: y}, "gives shape"),
        ({"A": lambda x: x}, "both A and A_adjoint"),
    ],
)
def test_admm_rejects_invalid_operator(methods, message):
    y = torch.rand(1, 1, 8, 8)
    with pytest.raises((ValueError, TypeError), match=message):
        next(kp.admm(y, SimpleNamespace(**methods), lambda v, _: v, [(1, 1)], y))


@pytest.mark.parametrize("step_count", [10, 15, 20, 60, 5000])
def test_build_schedule_limits_sigma_decay_when_deblurring(photo, step_count, simulate_problem):
    """A faster decay leaves amplified noise in the estimate, which the next round would learn."""
    op = kp.Blur(kp.gaussian_kernel(1.2))
    problem, settings = simulate_problem(photo, op, kp.Settings(admm_steps=step_count))
    schedule = build_schedule(problem, settings, accepts_any_sigma=True)
    sigmas = torch.tensor(schedule)[:, 0] / problem.statistics.error
    assert 1.001 * settings.strength.first < sigmas[0] < 1.001 * settings.first_sigma_to_deblur
    assert (sigmas[:-1] / sigmas[1:]).max() < settings.max_sigma_decay + 1e-4
