"""The counterexamples of docs/theory.md."""

import pytest
import torch

import kanpnp as kp
from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.lipschitz import networks
from kanpnp.lipschitz.edges import spline_slopes
from kanpnp.operators.fidelity import DataFidelity
from kanpnp.operators.padded_convolution import PaddedConvolution
from kanpnp.utils.padding import Padding

ZERO = torch.zeros(1, 1, 1, 1, dtype=torch.float64)


def run_scalar_admm(denoiser, gain, mu, step_count, initial=1.0):
    """Return the x iterates of eq. 17 on one pixel, with f(z) = (gain z)^2."""
    padding = Padding(size=(1, 1), offset=(0, 0), padded_size=(1, 1))
    op = DataFidelity(PaddedConvolution(ZERO[0, 0] + gain, 1, padding, like=ZERO))
    schedule = [(1.0, mu)] * step_count
    iterates = kp.admm(ZERO, op, lambda v, _: denoiser(v), schedule, ZERO + initial)
    return [x.item() for x, _, _ in iterates]


def test_admm_can_diverge_with_mu_above_lipschitz_constant():
    assert run_scalar_admm(lambda v: 2 * v, gain=0, mu=3, step_count=4) == [2, 4, 8, 16]


def test_admm_can_diverge_with_contractive_denoiser():
    x = run_scalar_admm(lambda v: -v / 2, gain=3, mu=2, step_count=40)
    assert x[:4] == pytest.approx([-0.5, -0.2, -0.26, -0.338])
    assert x[-1] / x[-2] == pytest.approx(1.3)


def test_admm_fixed_point_depends_on_initial_value():
    runs = [run_scalar_admm(lambda v: (2 * v).clamp(-1, 1), 1, 6, 100, z) for z in (-1, 0, 1)]
    assert [x[-1] for x in runs] == pytest.approx([-1, 0, 1])


def test_admm_is_invariant_to_joint_scaling_of_f_and_mu():
    small, large = (run_scalar_admm(lambda v: -v / 2, 3 * c, 2 * c**2, 10) for c in (0.1, 100))
    assert small == pytest.approx(large)


def make_spline_kan(coefficients, grid, degree, widths=(1, 1)):
    kan = kp.KAN(widths, grid, degree).double().requires_grad_(False)
    kan.layers[0].base.zero_()
    kan.layers[0].coefficients[:] = torch.as_tensor(coefficients).view(-1, 1)
    return kan


@pytest.mark.parametrize(("grid", "slope", "expected_paper_bound"), [(5, 3.75, 25), (40, 30, 1600)])
def test_spline_slope_grows_linearly_with_grid(grid, slope, expected_paper_bound):
    step_coefficients = torch.where(torch.arange(grid + 3) < 4, -1.0, 1.0)
    layers = networks.get_layers(make_spline_kan(step_coefficients, grid, 3))
    assert spline_slopes(layers[0])[1].item() == pytest.approx(slope)
    assert networks.paper_bound(layers) == expected_paper_bound


def test_paper_bound_fails_for_degree_one():
    kan = make_spline_kan([1, -1, 1, -1, 1, -1], grid=5, degree=1)
    assert networks.paper_bound(kan.layers) == 1
    assert kp.lipschitz_estimate(kan, steps=2) == pytest.approx(5)


def test_paper_bound_omits_silu_branch():
    kan = make_spline_kan(0.0, grid=5, degree=3)
    kan.layers[0].base.fill_(1)
    assert networks.paper_bound(kan.layers) == 0
    assert kp.lipschitz_estimate(kan) == pytest.approx(1.0998, abs=1e-4)


def test_constant_spline_has_nonzero_slope_outside_grid():
    kan = make_spline_kan(1.0, grid=5, degree=3)
    grid_inputs = torch.linspace(-1, 1, 50)[:, None]
    assert kp.lipschitz_estimate(kan, grid_inputs, rate=0, steps=2) < 1e-9
    assert spline_slopes(kan.layers[0])[1].item() == pytest.approx(1.875)


def test_row_sum_bound_fails_in_l2_norm():
    kan = make_spline_kan([-1, 1], grid=1, degree=1, widths=(1, 9))
    assert networks.compute_row_sum_bound(kan.layers) == pytest.approx(1)
    assert kp.lipschitz_estimate(kan, steps=2) == pytest.approx(3)


def test_patch_denoiser_can_triple_network_constant():
    denoiser = PatchDenoiser(1).double()
    denoiser.network = make_spline_kan([-1 / 3, 1 / 3], grid=1, degree=1, widths=(9, 1))
    assert kp.lipschitz_bound(denoiser.network) == pytest.approx(1)
    estimate = kp.lipschitz_estimate(denoiser, torch.zeros(1, 1, 4, 4), rate=0, steps=60)
    assert estimate == pytest.approx(3)
