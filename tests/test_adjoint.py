"""The adjoint test, on each path that takes a user's operator."""

from types import SimpleNamespace

import pytest
import torch

import kanpnp as kp

X = kp.sample_image("camera")[..., :128, :128]
ERRORS = {
    "shift": lambda x: x.roll(1, -1),
    "diagonal shift": lambda x: x.roll((-1, 1), (-2, -1)),
    "scale": lambda x: 1.02 * x,
    "transpose": lambda x: x.mT,
}


def run_restore(blur, postprocess):
    op = SimpleNamespace(A=blur.A, A_adjoint=lambda y: postprocess(blur.A_adjoint(y)))
    return kp.restore(blur.A(X), op, prior="none", noise=0.01).image


def run_admm(blur, postprocess):
    op = SimpleNamespace(A=blur.A, A_adjoint=lambda y: postprocess(blur.A_adjoint(y)))
    return next(kp.admm(blur.A(X), op, lambda v, _: v, [(1, 0.01)], blur.A(X))).z


def run_subclass(blur, postprocess):
    class Subclass(kp.Blur):
        def A_adjoint(self, y):
            return postprocess(super().A_adjoint(y))

    return kp.restore(blur.A(X), Subclass(blur.kernel, "periodic"), prior="none", noise=0.01).image


@pytest.mark.parametrize("run", [run_restore, run_admm, run_subclass])
@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("sigma", [1, 6, 15])
def test_wrong_adjoint_is_refused_behind_any_blur(run, error, sigma):
    with pytest.raises(ValueError, match="not the adjoint"):
        run(kp.Blur(kp.gaussian_kernel(sigma), "periodic"), ERRORS[error])


@pytest.mark.parametrize("run", [run_restore, run_admm, run_subclass])
@pytest.mark.parametrize("postprocess", [lambda x: x, lambda x: 1.002 * x])
def test_correct_adjoint_is_accepted_within_tolerance(run, postprocess):
    blur = kp.Blur(kp.gaussian_kernel(6), "periodic")
    assert kp.psnr(run(blur, postprocess), X) > kp.psnr(blur.A(X), X) + 1


def test_adjoint_may_omit_idempotent_mask():
    mask = torch.rand(128, 128) < 0.7
    exact, unmasked = (
        kp.restore(mask * X, SimpleNamespace(A=mask.mul, A_adjoint=adjoint), prior="none", noise=0)
        for adjoint in (mask.mul, lambda y: y)
    )
    assert torch.equal(exact.image, unmasked.image)


def test_missing_complex_conjugate_is_refused():
    phase = torch.exp(0.3j * torch.randn(128, 128))
    op = SimpleNamespace(A=lambda x: phase * x, A_adjoint=lambda y: phase * y)
    with pytest.raises(ValueError, match="not the adjoint"):
        kp.restore(op.A(X), op, prior="none")
