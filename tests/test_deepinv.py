"""Integration tests with deepinv. They are skipped if it is not installed."""

import pytest
import torch

import kanpnp as kp

pytestmark = pytest.mark.slow
deepinv = pytest.importorskip("deepinv")
KERNEL = kp.gaussian_kernel(1.2).float()


def test_trained_prior_beats_wiener_in_deepinv_admm(photo):
    physics = deepinv.physics.BlurFFT(photo.shape[1:], filter=KERNEL[None, None])
    y = physics.A(photo) + 0.01 * torch.randn_like(photo)
    result = kp.restore(y, kp.Blur(KERNEL, "periodic"), effort="fast", device="cpu")
    solver = deepinv.optim.optim_builder(
        "ADMM",
        prior=deepinv.optim.PnP(result.prior),
        data_fidelity=deepinv.optim.L2(),
        params_algo={"stepsize": 25.0, "g_param": 0.05},
        max_iter=15,
    )
    wiener = kp.restore(y, kp.Blur(KERNEL, "periodic"), prior="none").image
    # The solver starts from A^T y, whose wrap-around artefacts outlast 15 iterations.
    restored = solver(y, physics)
    assert kp.psnr(restored, photo, border=4) > kp.psnr(wiener, photo, border=4) + 1


@pytest.mark.parametrize(("name", "min_gain_db"), [("TGVDenoiser", -0.3), ("TVDenoiser", 1)])
def test_restore_applies_deepinv_denoiser(name, min_gain_db, photo):
    """`min_gain_db` is relative to the Wiener baseline, which TGV only equals."""
    op, denoiser = kp.Blur(KERNEL), getattr(deepinv.models, name)(n_it_max=30)
    y = op.A(photo) + 0.01 * torch.randn_like(photo)
    sigmas = []
    denoiser.register_forward_pre_hook(lambda _, inputs: sigmas.append(inputs[1]))
    result = kp.restore(y, op, prior=denoiser, effort="fast")
    wiener = kp.restore(y, op, prior="none").image
    assert result.prior is denoiser
    assert len(sigmas) >= len(result.history) > 0
    assert kp.psnr(result.image, photo) > kp.psnr(wiener, photo) + min_gain_db
    assert kp.psnr(result.image, photo) > kp.psnr(y, photo) + 0.5


def test_admm_inpaints_with_deepinv_physics(photo):
    physics = deepinv.physics.Inpainting(photo.shape[1:], mask=0.5)
    schedule, y = kp.log_schedule(0.3, 0.02, 10, noise=1e-3), physics.A(photo)
    *_, last = kp.admm(y, physics, deepinv.models.MedianFilter(), schedule, y + 0.2)
    assert kp.psnr(last.z, photo) > kp.psnr(y, photo) + 10


@pytest.mark.parametrize("name", ["Inpainting", "MRI"])
def test_restore_beats_wiener_with_deepinv_physics(name, photo):
    truth, mask = photo[:, :1, :64, :64], (torch.rand(1, 1, 64, 64) < 0.6).float()
    mask[..., 28:36, 28:36] = 1
    if name == "MRI":  # deepinv stores the real and imaginary parts as two channels
        truth, physics = torch.cat([truth, 0 * truth], 1), deepinv.physics.MRI(mask)
    else:
        physics = deepinv.physics.Inpainting(truth.shape[1:], mask=mask)
    y = physics.A(truth)
    restored = kp.restore(y, physics, effort="fast").image
    assert kp.psnr(restored, truth) > kp.psnr(physics.A_adjoint(y), truth) + 4
    wiener = kp.restore(y, physics, prior="none").image
    assert kp.psnr(restored, truth) > kp.psnr(wiener, truth) + 0.5
