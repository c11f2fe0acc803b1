"""The built-in operators: their forward models, adjoints, proximal operators and interpolation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import kanpnp as kp
from kanpnp.operators.convolution import BOUNDARIES, PATTERNS
from kanpnp.operators.fidelity import DataFidelity


@st.composite
def draw_case(draw):
    """Draw an operator and an image. Sizes may be odd, and kernels even or asymmetric."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    shape = draw(st.tuples(st.integers(1, 6), st.integers(1, 6)))
    kernel = torch.rand(shape, generator=generator, dtype=torch.float64)
    kernel /= kernel.sum()
    boundary, scale = draw(st.sampled_from(BOUNDARIES)), draw(st.integers(1, 8))
    op, channels = draw(
        st.sampled_from(
            [
                (kp.Blur(kernel, boundary), 1),
                (kp.SuperResolution(scale, kernel, boundary), 1),
                (kp.SuperResolution(scale, None, boundary), 1),
                (kp.BlurMosaic(kernel, draw(st.sampled_from(PATTERNS)), boundary), 3),
            ]
        )
    )
    multiple = draw(st.sampled_from([1, op.period]))
    size = [-(-draw(st.integers(2, 11)) // multiple) * multiple for _ in range(2)]
    return op, torch.rand(1, channels, *size, generator=generator, dtype=torch.float64)


def to_matrix(linear_map, x):
    return linear_map(torch.eye(x.numel(), dtype=x.dtype).view(-1, *x.shape[1:])).flatten(1).T


def list_domains(op, x):
    """Return (operator, adjoint, input) on the field of view, and on the padded latent domain."""
    y = op.A(x)
    latent_op = op.to_latent(y)
    latent = torch.rand(latent_op.get_input_shape(y.shape), dtype=x.dtype)
    return [
        (op, lambda y: op.A_adjoint(y, x.shape[-2:]), x),
        (latent_op, latent_op.A_adjoint, latent),
    ]


@given(draw_case())
def test_adjoint_satisfies_inner_product_identity(case):
    for op, adjoint, x in list_domains(*case):
        y = torch.randn_like(op.A(x))
        assert (op.A(x) * y).sum().item() == pytest.approx((x * adjoint(y)).sum().item(), abs=1e-10)


@given(draw_case(), st.sampled_from([0.1, 30.0, 1e5]))
def test_prox_matches_dense_solve(case, gamma):
    for op, _, z in list_domains(*case):
        A, y = to_matrix(op.A, z), torch.rand_like(op.A(z))
        gram = A @ A.T + torch.eye(len(A), dtype=A.dtype) / gamma
        expected = z.flatten() + A.T @ torch.linalg.solve(gram, y.flatten() - A @ z.flatten())
        prox_l2 = op.prox_l2 if op is case[0] else DataFidelity(op).prox_l2
        torch.testing.assert_close(prox_l2(z, y, gamma).flatten(), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(("boundary", "mode"), [("periodic", "wrap"), ("open", "reflect")])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (1, 5)])
def test_forward_model_matches_scipy_with_zero_sampling_phase(boundary, mode, shape, device):
    kernel, x = np.random.default_rng(0).random(shape), torch.rand(2, 3, 11, 9)
    blurred = torch.tensor(ndimage.convolve(x.numpy(), kernel[None, None], mode=mode)).to(device)
    x = x.to(device)
    torch.testing.assert_close(kp.Blur(kernel, boundary).A(x), blurred)
    torch.testing.assert_close(kp.SuperResolution(3, kernel, boundary).A(x), blurred[..., ::3, ::3])


@pytest.mark.parametrize("scale", range(1, 9))
def test_bicubic_downsampling_matches_pillow(scale):
    x = torch.rand(1, 1, 9 * scale, 10 * scale)
    expected = np.array(Image.fromarray(x[0, 0].numpy()).resize((10, 9), Image.BICUBIC))
    downsampled = kp.SuperResolution(scale).A(x)[0, 0]
    np.testing.assert_allclose(downsampled[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-5)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_mosaic_pattern_names_top_left_colours(pattern):
    colours = torch.tensor([0.0, 1, 2]).view(1, 3, 1, 1).expand(1, 3, 5, 4)
    y = kp.BlurMosaic(pattern=pattern).A(colours)
    assert "".join("RGB"[round(v)] for v in y[0, 0, :2, :2].flatten().tolist()) == pattern


@pytest.mark.parametrize(
    "op",
    [
        kp.SuperResolution(3),
        kp.SuperResolution(4, kp.gaussian_kernel(1)),
        kp.Blur([[0, 0, 0.25, 0.75]]),
        kp.BlurMosaic(pattern="GBRG"),
    ],
)
def test_interpolate_does_not_shift_ramp(op):
    ramp = (torch.arange(48.0)[:, None] + torch.arange(48.0)).expand(1, 3, 48, 48)
    error = (op.interpolate(op.A(ramp)) - ramp)[..., 12:-12, 12:-12]
    assert abs(error.mean()) < 0.05  # in pixels


def test_prox_preserves_input_with_zero_residual():
    op, zeros = kp.Blur(kp.gaussian_kernel(1)), torch.zeros(1, 1, 12, 12)
    assert torch.equal(op.prox_l2(zeros, zeros, 10.0), zeros)


@pytest.mark.parametrize(
    ("make_operator", "message"),
    [
        (lambda: kp.SuperResolution(9), "scale"),
        (lambda: kp.SuperResolution(1.5), "scale"),
        (lambda: kp.Blur([[1.0]], "reflect"), "boundary"),
        (lambda: kp.BlurMosaic(pattern="RGBG"), "pattern"),
        (lambda: kp.Blur([1.0, 2.0]), "height x width"),
        (lambda: kp.Blur([[0.0]]), "all zero"),
        (lambda: kp.Blur([[float("nan")]]), "NaN"),
        (lambda: kp.BlurMosaic().A(torch.zeros(1, 1, 4, 4)), "C = 3"),
    ],
)
def test_operator_names_invalid_argument(make_operator, message):
    with pytest.raises(ValueError, match=message):
        make_operator()
