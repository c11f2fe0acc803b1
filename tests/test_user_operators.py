"""`restore` with a user's operator: an object with A and A_adjoint, or a subclass of a built-in."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from instruments import MaskedFourier, RadonTransform, load_greyscale_image, make_operators

import kanpnp as kp

restore_fast = partial(kp.restore, effort="fast")
TRUTH, CASES = load_greyscale_image("astronaut", 96), make_operators(96)
FOURIER = CASES["MRI, 27% of lines"][0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CT, noisy", "MRI, 17% of points"])
def test_restore_estimates_noise_and_beats_wiener(name):
    op, sigma = CASES[name]
    y = op.A(TRUTH)
    y = y + sigma * torch.randn_like(y) * getattr(op, "mask", 1)
    result, wiener = restore_fast(y, op), restore_fast(y, op, prior="none")
    assert 0.8 < result.noise / sigma < 1.6  # texture biases it upwards, which is less harmful
    assert kp.psnr(result.image, TRUTH) > kp.psnr(wiener.image, TRUTH) + 1


@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("prior", ["kan", "mlp", "certified", "tv", "dip:3", lambda x, sigma: x])
def test_restore_beats_zero_filling_with_any_prior(prior):
    truth, op = TRUTH[..., 24:56, 24:56], MaskedFourier(torch.rand(32, 32) < 0.8)
    op.mask[0, 0] = True
    y = op.A(truth)
    zero_filled = op.A_adjoint(y).real
    assert kp.psnr(kp.restore(y, op, prior=prior).image, truth) > kp.psnr(zero_filled, truth) + 10


@pytest.mark.parametrize(("gain", "unit", "offset"), [(1e-4, 1, 0), (300, 1e3, 0), (1, 1e-4, -0.5)])
def test_restore_is_equivariant_to_units(gain, unit, offset):
    op = SimpleNamespace(
        A=lambda x: gain * FOURIER.A(x), A_adjoint=lambda y: gain * FOURIER.A_adjoint(y)
    )
    image = restore_fast(op.A(unit * (TRUTH + offset)), op, prior="none").image / unit - offset
    expected = restore_fast(FOURIER.A(TRUTH), FOURIER, prior="none").image
    assert kp.psnr(image.clamp(0, 1), expected) > 40


@pytest.mark.parametrize("shape", [(24, 20), (3, 24, 20), (2, 3, 24, 20), (1, 2, 24, 20)])
def test_result_has_shape_and_dtype_of_adjoint(shape):
    op = SimpleNamespace(A=lambda x: x.flatten(), A_adjoint=lambda y: y.view(shape))
    truth = torch.rand(shape, dtype=torch.float64)
    image = restore_fast(op.A(truth), op, prior="none", noise=0).image
    torch.testing.assert_close(image, truth, atol=0.01, rtol=0)


def make_mask_operator(mask):
    return SimpleNamespace(A=lambda x: x * mask, A_adjoint=lambda y: y * mask)


@pytest.mark.parametrize("make_operator", [kp.Inpainting, make_mask_operator])
def test_restore_uses_prox_attribute(make_operator):
    op = make_operator(torch.rand(96, 96) < 0.5)
    op.prox_l2 = lambda z, y, gamma: torch.full_like(z, 0.25)
    assert (restore_fast(op.A(TRUTH), op, prior="none", noise=0).image - 0.25).abs().max() < 1e-3


def test_restore_accepts_adjoint_from_autograd():
    def apply_adjoint(y):
        x = torch.zeros_like(TRUTH, requires_grad=True)
        return torch.autograd.grad(FOURIER.A(x), x, y)[0]

    y, op = FOURIER.A(TRUTH), SimpleNamespace(A=FOURIER.A, A_adjoint=apply_adjoint)
    expected = restore_fast(y, FOURIER, prior="none").image
    assert kp.psnr(restore_fast(y, op, prior="none").image, expected) > 50


@pytest.mark.parametrize("corrupt", [lambda x: 2 * x, lambda x: x.flip(-1), lambda x: 0 * x])
def test_restore_rejects_incorrect_adjoint(corrupt):
    radon = RadonTransform(96, torch.tensor([0.3, 1.0]), 144)
    op = SimpleNamespace(A=radon.A, A_adjoint=lambda y: corrupt(radon.A_adjoint(y)))
    with pytest.raises(ValueError, match="not the adjoint"):
        restore_fast(radon.A(TRUTH), op)


class VignettedBlur(kp.Blur):
    """A blur, and then a gain that decreases from 1 on the left to 0.5 on the right."""

    def A(self, x):
        return super().A(x) * torch.linspace(1, 0.5, x.shape[-1]).to(x)

    def A_adjoint(self, y):
        return super().A_adjoint(y * torch.linspace(1, 0.5, y.shape[-1]).to(y))


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["none", "tv"])
def test_restore_uses_subclass_forward_model(photo, prior):
    op, truth = VignettedBlur(kp.gaussian_kernel(0.8)), photo[..., :47, :47]
    result = restore_fast(op.A(truth), op, prior=prior, noise=0.005)
    assert kp.psnr(result.image, truth) > kp.psnr(kp.Blur(op.kernel).A(truth), truth) + 2


def test_restore_uses_subclass_prox(photo):
    class ConstantProx(kp.SuperResolution):
        def prox_l2(self, z, y, gamma):
            return torch.full_like(z, 0.25)

    assert (kp.restore(photo, ConstantProx(2), prior="none", noise=0).image == 0.25).all()


def test_restore_rejects_subclass_without_matching_adjoint(photo):
    class ScaledBlur(kp.Blur):
        def A(self, x):
            return super().A(x) / 2

    with pytest.raises(ValueError, match="not the adjoint"):
        kp.restore(photo, ScaledBlur([[1.0]]), prior="none")
