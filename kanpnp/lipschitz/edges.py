"""Bounds on the derivatives of a KAN layer's edge functions. Results are float64, on the CPU."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.denoisers.kan import KANLayer
from kanpnp.denoisers.other_bases import Fourier, Symbolic
from kanpnp.denoisers.splines import Basis, BSplines
from kanpnp.utils.torch_state import enable_autograd

HULL_CHUNK_SIZE = 1024  # hull points per matrix product, to limit peak memory
SILU_SLOPE_ARGMAX = 2.3993572805154675  # silu' has its maximum here, and its minimum at minus this


def spline_slopes(layer: KANLayer) -> tuple[Tensor, Tensor]:
    """Compute the exact range of each edge's spline derivative over the real line.

    The derivative is a spline of one degree less, with coefficients diff(coefficients) / h. For
    degree <= 3, its extrema lie at the knots or at the vertex of a parabolic segment.

    Args:
        layer: A layer with a B-spline basis of degree <= 3. Its SiLU branch is ignored.

    Returns:
        The minimum and the maximum derivative, each outputs x inputs.
    """
    basis = layer.basis
    if not isinstance(basis, BSplines) or basis.degree > 3:
        raise ValueError(
            "spline_slopes requires layer.basis to be BSplines of degree <= 3, not "
            f"{type(basis).__name__} of degree {basis.degree}; use edge_slopes"
        )
    slopes = _differentiate_coefficients(layer.coefficients.detach().cpu().double().mT, basis)
    if basis.degree == 3:
        left, middle, right = slopes[..., :-2], slopes[..., 1:-1], slopes[..., 2:]
        # Each segment is constant + linear t + curvature t^2 / 2, for t in [0, 1].
        constant, linear, curvature = (left + middle) / 2, middle - left, left - 2 * middle + right
        vertex = (-linear / curvature).nan_to_num().clamp(0, 1)
        slopes = torch.cat([constant, constant + linear * vertex + curvature * vertex**2 / 2], -1)
    return slopes.amin(-1), slopes.amax(-1)


def edge_slopes(layer: KANLayer) -> tuple[Tensor, Tensor]:
    """Bound each edge's derivative, including the SiLU branch, for any basis.

    The extrema have no closed form. The bounds are within 1% of the largest absolute derivative.

    Returns:
        A guaranteed lower and upper bound, each outputs x inputs.
    """
    weights = get_edge_weights(layer).transpose(0, 1).contiguous()
    chunks = compute_slope_hull(layer.basis).split(HULL_CHUNK_SIZE)
    minima, maxima = zip(*(torch.aminmax(weights @ hull.T, dim=2) for hull in chunks), strict=True)
    return torch.stack(minima).amin(0), torch.stack(maxima).amax(0)


def get_edge_weights(layer: KANLayer) -> Tensor:
    """Return inputs x outputs x (n + 1) weights: of the n basis functions, then of the SiLU."""
    weights = torch.cat([layer.coefficients, layer.base[:, None]], dim=1)
    return weights.detach().cpu().double().permute(2, 0, 1)


def compute_slope_hull(basis: Basis, coarse: bool = False) -> Tensor:
    """Compute points whose convex hull contains f(x) = (B_1'(x), ..., B_n'(x), silu'(x)) for all x.

    An edge's derivative is linear in f(x), so its values at these points bound it.

    Args:
        basis: The n basis functions.
        coarse: Return far fewer points, for use in optimisation. They need not enclose f.

    Returns:
        The points, point_count x (n + 1).
    """
    if isinstance(basis, BSplines):
        return _compute_spline_hull(basis, coarse)
    assert isinstance(basis, Fourier | Symbolic)
    return _compute_sampled_hull(basis, coarse)


def _compute_spline_hull(basis: BSplines, coarse: bool) -> Tensor:
    """Use the convex hull property of B-splines, tightened by knot insertion."""
    degree = basis.degree
    subdivisions = 4 if coarse else max(32, math.ceil(100 * degree * basis.spacing))
    slopes = _differentiate_coefficients(torch.eye(len(basis), dtype=torch.float64), basis)
    slopes = slopes.repeat_interleave(subdivisions, dim=1)
    for _ in range(degree - 1):  # on a uniform grid, knot insertion is a moving average
        sums = F.pad(slopes, (1, 0)).cumsum(1)
        slopes = (sums[:, subdivisions:] - sums[:, :-subdivisions]) / subdivisions

    # Each coefficient's support is `degree` subintervals. The first and the last coefficient are
    # 0, and represent the unbounded intervals outside the splines' support.
    point_count = slopes.shape[1]
    offsets = torch.arange(point_count, dtype=torch.float64) - (point_count - 1) / 2
    centres = offsets * basis.spacing / subdivisions
    half_width = degree * basis.spacing / subdivisions / 2
    left, right = centres - half_width, centres + half_width
    left[0], right[-1] = -1e3, 1e3  # silu' is 0 and 1 there, to machine precision
    # On an interval, silu' has its extrema at the endpoints or at its two stationary points.
    argmax = torch.full_like(centres, SILU_SLOPE_ARGMAX)
    x = torch.stack([left, right, argmax.clamp(left, right), (-argmax).clamp(left, right)])
    silu_slopes = x.sigmoid() * (1 + x * (-x).sigmoid())
    extrema = torch.aminmax(silu_slopes, dim=0)
    return torch.cat([torch.cat([slopes, extremum[None]]).T for extremum in extrema])


@enable_autograd()
def _compute_sampled_hull(basis: Fourier | Symbolic, coarse: bool) -> Tensor:
    """Sample f on [-30, 30], and add points that cover the interpolation error.

    Every value of f outside that interval is within 1e-8 of a value inside it.
    """
    third_derivative_bound = basis.bound_third_derivative() + 0.31  # |silu'''| < 0.31
    spacing = (0.3 if coarse else 1e-3) / third_derivative_bound ** (1 / 3)
    x = torch.arange(-30, 30, spacing, dtype=torch.float64).requires_grad_()
    values = (*basis(x), F.silu(x))
    f = torch.stack([torch.autograd.grad(v.sum(), x, retain_graph=True)[0] for v in values])
    if coarse:
        return f.T
    # Each coordinate of f is within `error` of its linear interpolant. A cross-polytope contains
    # that hypercube, and a + b = (1 - t) a / (1 - t) + t b / t puts the Minkowski sum in one hull.
    error, t = third_derivative_bound * spacing**2 / 8 + 1e-8, 1e-3
    vertices = torch.eye(len(f)).to(f) * len(f) * error / t
    return torch.cat([f.T / (1 - t), vertices, -vertices])


def _differentiate_coefficients(coefficients: Tensor, basis: BSplines) -> Tensor:
    """Return the derivative's coefficients. Zero padding covers the decay outside the grid."""
    return F.pad(coefficients, (basis.degree + 1,) * 2).diff() / basis.spacing
