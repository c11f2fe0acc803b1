import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd.functional import jacobian
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.lipschitz import networks
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser
from kanpnp.lipschitz.edges import edge_slopes, spline_slopes
from kanpnp.lipschitz.filter_banks import compute_filter_bank_bound

ROUNDING_FACTOR = 1 + 1e-9


@pytest.fixture(autouse=True, scope="module")
def reduced_step_count():
    """The ellipsoidal bound is valid at every optimisation step, so 25 steps suffice."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(networks, "ELLIPSOID_STEP_COUNT", 25)
        yield


@st.composite
def generate_kans(draw, widths=None, max_degree=6):
    widths = widths or draw(st.lists(st.integers(1, 6), min_size=2, max_size=4))
    degree = draw(st.integers(1, max_degree))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10_000)))
    kan = kp.KAN(widths, draw(st.integers(1, 20)), degree).double().requires_grad_(False)
    for weights in kan.parameters():
        weights.normal_(generator=generator).mul_(draw(st.sampled_from([1, 1, 0.03, 10, 0])))
    return kan


def sample_slopes(kan):
    """Sample one edge's derivative: densely on the spline's support, sparsely on [-40, 40]."""
    radius = 1 + (kan.basis.degree + 1) * 2 / kan.basis.grid
    x = torch.cat([torch.linspace(-radius, radius, 30_001), torch.linspace(-40, 40, 4001)])
    x = x.double()[:, None].requires_grad_()
    return torch.autograd.grad(kan(x).sum(), x)[0]


@pytest.mark.slow
@given(generate_kans(widths=[1, 1]))
def test_edge_slopes_bound_derivative_within_one_percent(kan):
    slopes = sample_slopes(kan)
    max_slope = slopes.abs().max().item()
    lower, upper = edge_slopes(kan.layers[0])
    assert lower - 1e-9 <= slopes.min() <= slopes.max() <= upper + 1e-9
    assert max_slope / ROUNDING_FACTOR <= kp.lipschitz_bound(kan) <= 1.01 * max_slope


@given(generate_kans(widths=[1, 1], max_degree=3))
def test_spline_slopes_match_sampled_extrema(kan):
    kan.layers[0].base.zero_()
    slopes = sample_slopes(kan)
    extrema = [extremum.item() for extremum in spline_slopes(kan.layers[0])]
    tolerance = 2e-3 * slopes.abs().max().item()  # the samples need not coincide with a knot
    assert extrema == pytest.approx([slopes.min().item(), slopes.max().item()], abs=tolerance)


@pytest.mark.slow
@settings(max_examples=25)
@given(generate_kans())
def test_network_bounds_exceed_sampled_jacobian_norms(kan):
    x = torch.randn(300, kan.widths[0]).double() * torch.logspace(-1, 1, 300)[:, None]
    jacobians = jacobian(lambda x: kan(x).sum(0), x).transpose(0, 1)
    sampled = torch.linalg.matrix_norm(jacobians, 2).max().item()
    lower_bound = max(sampled, kp.lipschitz_estimate(kan, steps=10))
    layers = networks.get_layers(kan)
    assert lower_bound <= networks.compute_slope_matrix_bound(layers) * ROUNDING_FACTOR
    assert lower_bound <= networks.compute_interval_bound(layers) * ROUNDING_FACTOR
    assert lower_bound <= networks.compute_ellipsoid_bound(layers) * ROUNDING_FACTOR
    output_bound = networks.compute_ellipsoid_bound(layers, per_output=True)
    assert jacobians.norm(dim=2).max() <= output_bound * ROUNDING_FACTOR
    assert jacobians.abs().sum(2).max() <= networks.compute_row_sum_bound(layers) * ROUNDING_FACTOR


def test_lipschitz_bound_is_tighter_than_slope_matrix_bound_on_wide_network():
    kan = kp.KAN([30, 20, 30])
    assert kp.lipschitz_bound(kan) < networks.compute_slope_matrix_bound(kan.layers) / 3


@pytest.mark.parametrize("module", [kp.KAN([3, 4, 2]), KANDenoiser(1), RidgeDenoiser(1)])
def test_lipschitz_estimate_is_attained_at_its_input(module):
    estimate = kp.lipschitz_estimate(module.double(), steps=15)
    sigma = () if isinstance(module, kp.KAN) else (0.1,)
    x = estimate.input
    difference = module(x + 1e-7 * estimate.direction, *sigma) - module(x, *sigma)
    assert difference.norm().item() / 1e-7 == pytest.approx(estimate, rel=1e-4)


def test_lipschitz_estimate_equals_jacobian_norm_and_increases_with_ascent():
    kan, x = kp.KAN([3, 4, 2]).double(), torch.randn(1, 3).double()
    norm = torch.linalg.matrix_norm(jacobian(kan, x).view(2, 3), 2).item()
    assert kp.lipschitz_estimate(kan, x, rate=0) == pytest.approx(norm)
    assert kp.lipschitz_estimate(kan, x) > norm + 1e-4


@settings(max_examples=10)
@given(st.integers(0, 100), st.sampled_from([1, 2]))
def test_filter_bank_bound_is_tight_upper_bound(seed, stride):
    filters = torch.randn(3, 1, 6, 6, generator=torch.Generator().manual_seed(seed))
    images = torch.eye(18 * 18).view(-1, 1, 18, 18)
    matrix = F.conv2d(F.pad(images, (0, 5, 0, 5), "circular"), filters, stride=stride).flatten(1)
    norm = torch.linalg.matrix_norm(matrix, 2)
    assert norm <= compute_filter_bank_bound(filters, stride, fft_size=14)  # misses the maximum
    assert norm <= compute_filter_bank_bound(filters, stride) <= 1.15 * norm


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (7, 8)])
def test_patch_denoiser_bound_is_nearly_attained(size):
    """With only unit-weight SiLU branches, the network sums silu(x) over each patch."""
    denoiser = PatchDenoiser(1)
    denoiser.network = kp.KAN([9, 1]).requires_grad_(False)
    denoiser.network.layers[0].coefficients.zero_()
    denoiser.network.layers[0].base.fill_(1)
    start = torch.full((1, 1, *size), 2.4)  # the maximum of silu'
    estimate = kp.lipschitz_estimate(denoiser, start, rate=0, steps=50)
    assert estimate / 1.0001 <= kp.lipschitz_bound(denoiser) <= 1.01 * estimate


@pytest.mark.parametrize("weight_scale", [0, 1, 30])
def test_kan_denoiser_bound_exceeds_estimate_by_limited_factor(weight_scale):
    denoiser = KANDenoiser(1, filters=6, hidden=3).requires_grad_(False)
    denoiser.filters.normal_()
    for weights in denoiser.network.layers[-1].parameters():
        weights.mul_(weight_scale)
    bound = kp.lipschitz_bound(denoiser)
    for size in [(1, 2), (5, 5), (12, 9)]:
        start = torch.randn(4, 1, *size) * torch.logspace(-2, 0, 4).view(4, 1, 1, 1)
        assert bound / 20 < kp.lipschitz_estimate(denoiser, start, steps=25) <= bound


def test_spline_slopes_reject_degree_above_three():
    with pytest.raises(ValueError, match="degree <= 3, not BSplines of degree 4"):
        spline_slopes(kp.KAN([1, 1], degree=4).layers[0])


def test_lipschitz_estimate_requires_start_for_other_modules():
    linear = torch.nn.Linear(3, 2)
    with pytest.raises(TypeError, match=r"start .* is required for a Linear"):
        kp.lipschitz_estimate(linear)
    expected = torch.linalg.matrix_norm(linear.weight, 2).item()
    assert kp.lipschitz_estimate(linear, torch.zeros(1, 3)) == pytest.approx(expected, rel=1e-5)


def test_lipschitz_bound_rejects_unsupported_module():
    with pytest.raises(TypeError, match="Linear"):
        kp.lipschitz_bound(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("basis", ["fourier", "symbolic"])
@pytest.mark.parametrize("grid", [1, 5])
def test_lipschitz_bound_holds_for_non_spline_basis(basis, grid):
    edge, network = (kp.KAN(w, grid, basis=basis).double() for w in ([1, 1], [3, 2, 2]))
    edge.layers[0].coefficients.data.normal_()
    max_slope = sample_slopes(edge).abs().max().item()
    assert max_slope <= kp.lipschitz_bound(edge) <= 1.01 * max_slope
    bound = kp.lipschitz_bound(network)
    assert bound / 10 < kp.lipschitz_estimate(network, steps=20) <= bound

    x = torch.linspace(-10, 10, 20_001, dtype=torch.float64)
    third_derivative = edge.basis(x).diff(3) / 1e-3**3
    assert third_derivative.abs().max() <= 1.01 * edge.basis.bound_third_derivative()


@pytest.mark.parametrize("options", [{"grid": 1, "degree": 10}, {"basis": "fourier"}])
def test_single_layer_bounds_hold_in_inference_mode(options):
    layer = kp.KAN([4, 2], **options).layers[0]
    with torch.inference_mode():
        lower, upper = kp.lipschitz_estimate(layer, steps=20), kp.lipschitz_bound(layer)
    assert lower.input.shape == (1, 4)
    assert upper / 2 < lower <= upper
