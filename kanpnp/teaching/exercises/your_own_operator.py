"""Checks for notebook 13."""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from kanpnp.teaching.exercises import Answer, exercise, expect, expect_same_shape, is_close


@exercise
def coil_adjoint(answer: Answer) -> None:
    for count, size in [(3, (6, 8)), (2, (7, 5))]:
        mask = (torch.rand(size) < 0.5).float()
        coils, y = torch.randn(2, 1, count, *size, dtype=torch.cfloat)
        actual = torch.as_tensor(answer(y.clone(), mask.clone(), coils.clone()))
        expect(not actual.is_complex(), "The image is real, so keep the real part.")
        expect(actual.shape != y.shape, "A copies x to every coil. What is the adjoint of copying?")
        coil_images = ifft2(mask * y, norm="ortho")
        expected = _sum_over_coils(coils.conj() * coil_images)
        if is_close(actual, expected):
            continue
        expect(
            not is_close(actual, _sum_over_coils(coils * coil_images)),
            "The adjoint of multiplying by a complex number is multiplying by its conjugate.",
        )
        expect(
            not is_close(actual, _sum_over_coils(coils.conj() * ifft2(y, norm="ortho"))),
            "Apply the mask too: y may hold anything where nothing was measured.",
        )
        expect(
            not is_close(actual / actual.norm(), expected / expected.norm()),
            'Only a factor is wrong. Use norm="ortho", and a sum over the coils, not a mean.',
        )
        expect(False, "That fails the adjoint test. Go back through the mask, the FFT, the coils.")


@exercise
def mri_step(answer: Answer) -> None:
    for size, mu in [((6, 8), 0.3), ((7, 5), 2.5)]:
        mask, v = (torch.rand(size) < 0.5).double(), torch.rand(1, 1, *size).double()
        y = mask * torch.randn_like(v, dtype=torch.cdouble)
        z = torch.as_tensor(answer(v.clone(), y.clone(), mask.clone(), mu))
        expect(not z.is_complex(), "The image is real, so keep the real part.")
        complex_solution = (y + mu / 2 * fft2(v, norm="ortho")) / (mask + mu / 2)
        expect(
            not is_close(z, ifft2(complex_solution, norm="ortho").real),
            "That is the real part of the best complex image, which is not the best real one. "
            "Taking the real part averages each frequency with its opposite, so A^T A does too.",
        )
        fidelity_gradient = 2 * ifft2(mask * fft2(z.double(), norm="ortho") - y, norm="ortho").real
        expect(
            not is_close(fidelity_gradient, 2 * mu * (v - z)),
            "A factor of 2 is off: the penalty is mu/2.",
        )
        expect(
            is_close(fidelity_gradient, mu * (v - z)),
            "The gradient is not zero at your answer. The opposite of index n is -n modulo the "
            "size, so a flip alone is off by one.",
        )


@exercise
def filtered_back_projection(answer: Answer) -> None:
    for view_count in (31, 45):
        op = _Projector(view_count)
        i, j = op.grid[:, None], op.grid
        blobs = (-((i - 3) ** 2 + (j + 4) ** 2) / 30).exp() + (-((i + 7) ** 2 + j**2) / 12).exp()
        truth = blobs[None, None]
        actual = torch.as_tensor(answer(op.A(truth), op)).float()
        expect_same_shape(actual, truth)
        factor = (actual * truth).sum() / truth.square().sum()
        expect(
            (actual / factor - truth).norm() < 0.07 * truth.norm(),
            "That is not the scene, at any brightness. Pad each row of y with zeros, multiply its "
            "spectrum by the absolute frequency, and cut it back before you back-project.",
        )
        expect(
            abs(factor - 1) < 0.08,
            f"The picture is right, but {factor:.3g} times too bright. Measure f in cycles per "
            "cell. The angle between two views is pi / views.",
        )


def _sum_over_coils(images: Tensor) -> Tensor:
    return images.real.sum(1, keepdim=True)


class _Projector:
    """The notebook's Radon transform, small enough for a dense matrix."""

    size, detector_count = 32, 48

    def __init__(self, view_count: int) -> None:
        self.grid = torch.arange(self.size) - (self.size - 1) / 2
        angle = torch.arange(view_count).view(-1, 1, 1) * torch.pi / view_count
        position = (self.grid * angle.cos() - self.grid[:, None] * angle.sin()).view(
            view_count, 1, -1
        )
        centres = torch.arange(self.detector_count)[:, None] - (self.detector_count - 1) / 2
        self.matrix = (1 - (position - centres).abs()).relu().flatten(0, 1)

    def A(self, x: Tensor) -> Tensor:
        return (self.matrix.to(x) @ x.flatten()).view(-1, self.detector_count)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return (y.flatten() @ self.matrix.to(y)).view(1, 1, self.size, self.size)
