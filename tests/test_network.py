import kan as pykan
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import kanpnp as kp
from kanpnp.denoisers import fast_ops
from kanpnp.denoisers.splines import MAX_DEGREE, BSplines


@given(st.integers(1, 40), st.integers(1, MAX_DEGREE))
def test_bsplines_match_scipy_inside_and_outside_grid(grid, degree):
    basis = BSplines(grid, degree)
    knots = -1 + basis.spacing * np.arange(-degree, grid + degree + 1)
    x = np.linspace(knots[0] - 1, knots[-1] + 1, 301)
    elements = (knots[j : j + degree + 2] for j in range(len(basis)))
    expected = np.nan_to_num([BSpline.basis_element(t, extrapolate=False)(x) for t in elements])
    np.testing.assert_allclose(basis(torch.tensor(x)), expected, atol=1e-10)
    np.testing.assert_allclose(basis(torch.tensor(x).float()), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("widths", "grid", "degree"),
    [([2, 1], 1, 1), ([3, 5, 2], 5, 3), ([4, 3, 3, 2], 8, 2), ([2, 4, 1], 3, 5)],
)
def test_kan_matches_pykan_values_and_gradients(widths, grid, degree):
    reference = pykan.KAN(list(widths), grid=grid, k=degree, auto_save=False).speed().double()
    kan = kp.KAN(widths, grid, degree).double()
    with torch.no_grad():
        for layer, reference_layer in zip(kan.layers, reference.act_fun, strict=True):
            reference_layer.coef.normal_()
            reference_layer.scale_sp.fill_(1)
            layer.coefficients.copy_(reference_layer.coef.permute(1, 2, 0))
            layer.base.copy_(reference_layer.scale_base.T)
    x = (2 * torch.randn(200, widths[0]).double()).requires_grad_()  # mostly outside the grid
    cotangent = torch.randn(200, widths[-1]).double()
    tolerance = {"atol": 1e-4, "rtol": 1e-4}  # pykan rounds its knots to float32

    torch.testing.assert_close(kan(x), reference(x), **tolerance)
    gradient, expected = (torch.autograd.grad(f(x), x, cotangent)[0] for f in (kan, reference))
    torch.testing.assert_close(gradient, expected, **tolerance)
    kan(x).backward(cotangent)
    reference(x).backward(cotangent)
    for layer, reference_layer in zip(kan.layers, reference.act_fun, strict=True):
        torch.testing.assert_close(
            layer.coefficients.grad, reference_layer.coef.grad.permute(1, 2, 0), **tolerance
        )
        torch.testing.assert_close(layer.base.grad, reference_layer.scale_base.grad.T, **tolerance)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_kan_first_and_second_derivatives_match_finite_differences(degree, device):
    kan = kp.KAN([2, 3, 2], degree=degree).to(device, torch.float64)
    x = torch.randn(5, 2).to(device, torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(kan, x)
    assert torch.autograd.gradgradcheck(kan, x)


def test_kan_reduces_to_silu_branch_outside_spline_support():
    kan = kp.KAN([1, 1])
    x = torch.tensor([[-1e6], [-5.0], [5.0], [1e6]])
    torch.testing.assert_close(kan(x), kan.layers[0].base * torch.nn.functional.silu(x))


def test_kan_chunked_output_matches_unchunked(monkeypatch):
    kan, x = kp.KAN([3, 4, 2]), torch.randn(50, 3)
    expected = kan(x)
    monkeypatch.setattr(fast_ops, "CPU_CHUNK_FLOATS", 250)
    monkeypatch.setattr(fast_ops, "MIN_CHUNK_ROWS", 1)
    chunk_sizes = []
    kan.layers.register_forward_pre_hook(lambda _, inputs: chunk_sizes.append(len(inputs[0])))
    torch.testing.assert_close(kan(x), expected)
    assert len(chunk_sizes) > 1


@pytest.mark.parametrize(
    "arguments",
    [{"widths": [3]}, {"widths": [3, 0]}, {"grid": 0}, {"degree": 1.5}, {"basis": "haar"}],
)
def test_kan_names_invalid_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        kp.KAN(**{"widths": [2, 2]} | arguments)


def test_kan_rejects_wrong_feature_count():
    with pytest.raises(ValueError, match="batch x 2"):
        kp.KAN([2, 1])(torch.zeros(4, 3))


@pytest.mark.parametrize("basis", ["fourier", "symbolic"])
def test_layer_formula_matches_forward(basis):
    kan, x = kp.KAN([2, 3], basis=basis), 2 * torch.randn(20, 2)
    namespace = {name: getattr(torch, name) for name in ("sin", "cos", "exp", "log", "tanh")}
    namespace |= {"silu": torch.nn.functional.silu, "x0": x[:, 0], "x1": x[:, 1]}
    torch.testing.assert_close(eval(kan.layers[0].formula(1, digits=8), namespace), kan(x)[:, 1])


def test_kan_output_under_autocast_matches_float32():
    kan, x = kp.KAN([4, 8, 2]), torch.randn(50, 4)
    with torch.autocast("cpu"):
        output = kan(x)
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(output.float(), kan(x), atol=0.02, rtol=0)
