"""Upper bounds on the Lipschitz constant of a composition of KAN layers.

Each bound takes `layers` in order from input to output, as `get_layers` returns them.
"""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.linalg import matrix_norm

from kanpnp.denoisers.kan import KAN, KANLayer
from kanpnp.lipschitz.edges import (
    HULL_CHUNK_SIZE,
    compute_slope_hull,
    edge_slopes,
    get_edge_weights,
)
from kanpnp.utils.torch_state import enable_autograd

Layers = Sequence[KANLayer]
ELLIPSOID_STEP_COUNT = 150  # of Adam


def get_layers(module: nn.Module) -> list[KANLayer]:
    """Return the layers of a KAN from input to output, or [module] for a single layer."""
    if not isinstance(module, KAN | KANLayer):
        raise TypeError(f"module must be a kanpnp KAN or KANLayer, not {type(module).__name__}")
    return [submodule for submodule in module.modules() if isinstance(submodule, KANLayer)]


def paper_bound(layers: Layers) -> float:
    """Return eqs. 9-14, with C the layer's largest absolute coefficient. Not a valid bound."""
    bound = 1.0
    for layer in layers:
        basis, max_coefficient = layer.basis, layer.coefficients.abs().max().item()
        edge_bound = max_coefficient * basis.grid ** (basis.degree - 1)
        bound *= layer.base.shape[1] * edge_bound
    return bound


def compute_row_sum_bound(layers: Layers) -> float:
    """Return eqs. 10 and 13 with the slopes of `edge_slopes`: a bound in the max norm, not l2."""
    return math.prod(_compute_slope_matrix(layer).sum(1).max().item() for layer in layers)


def compute_slope_matrix_bound(layers: Layers) -> float:
    """Return the l2 bound |S_L ... S_1|, where S holds each edge's largest absolute slope."""
    return matrix_norm(_compose([_compute_slope_matrix(layer) for layer in layers]), 2).item()


def compute_interval_bound(layers: Layers) -> float:
    """Return an l2 bound by interval arithmetic: each Jacobian lies in C +- R elementwise."""
    intervals = [edge_slopes(layer) for layer in layers]
    centres = [(lower + upper) / 2 for lower, upper in intervals]
    magnitudes = [torch.maximum(-lower, upper) for lower, upper in intervals]  # |C| + R
    radius = _compose(magnitudes) - _compose([centre.abs() for centre in centres])
    return (matrix_norm(_compose(centres), 2) + matrix_norm(radius, 2)).item()


@enable_autograd()
def compute_ellipsoid_bound(layers: Layers, per_output: bool = False) -> float:
    """Bound the l2 Lipschitz constant by enclosing each node's basis derivatives in an ellipsoid.

    The edges from one node share its input, so their slopes are not independent. Column i of a
    layer's Jacobian is W_i f(x_i), with f as in `compute_slope_hull`. For any invertible M_i that
    is (W_i M_i^-1)(M_i f), and |M_i f| <= r_i on the hull. With B = [W_1 M_1^-1, W_2 M_2^-1, ...],

        |J_L ... J_1| <= |B_L| |diag(r_L) B_(L-1)| ... |diag(r_2) B_1| max(r_1).

    The bound is valid for every M, so it does not depend on the optimisation of M converging.

    Args:
        layers: The layers, from input to output.
        per_output: Bound the largest constant of a single output instead of the vector's.

    Returns:
        The upper bound.
    """
    weights = [get_edge_weights(layer) for layer in layers]
    if not all(w.any() for w in weights):
        return 0.0
    coarse_hulls = [compute_slope_hull(layer.basis, coarse=True) for layer in layers]
    # M = factor @ whitener. A whitened hull is nearly isotropic, so the factors start from I.
    whiteners = [_compute_whitening_matrix(hull) for hull in coarse_hulls]
    factors = [torch.eye(w.shape[2]).to(w).repeat(len(w), 1, 1).requires_grad_() for w in weights]
    optimiser = torch.optim.Adam(factors)

    def evaluate_bound(hulls: list[Tensor]) -> Tensor:
        transforms = [*map(torch.matmul, factors, whiteners)]
        return _compute_factored_bound(weights, transforms, hulls, per_output)

    for step in range(ELLIPSOID_STEP_COUNT):
        optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / ELLIPSOID_STEP_COUNT)
        optimiser.zero_grad()
        evaluate_bound(coarse_hulls).log().backward()
        optimiser.step()
    with torch.no_grad():
        return evaluate_bound([compute_slope_hull(layer.basis) for layer in layers]).item()


def compute_network_bound(layers: Layers) -> float:
    """Return the minimum of the three l2 bounds. The ellipsoidal one is tightest on wide layers."""
    bounds = compute_slope_matrix_bound, compute_interval_bound, compute_ellipsoid_bound
    return min(compute_bound(layers) for compute_bound in bounds)


def _compute_factored_bound(
    weights: list[Tensor], transforms: list[Tensor], hulls: list[Tensor], per_output: bool
) -> Tensor:
    """Evaluate the inequality of `compute_ellipsoid_bound`, with M = `transforms`."""
    product, block = torch.ones((), dtype=torch.float64), None
    for w, m, hull in zip(weights, transforms, hulls, strict=True):
        chunks = hull.split(HULL_CHUNK_SIZE)
        squared_radii = [(m @ chunk.T).square().sum(1).amax(1) for chunk in chunks]
        radii = torch.stack(squared_radii).amax(0).sqrt()
        if block is None:  # rescale the first layer's M so that r_1 = 1
            m = m / radii[:, None, None]
        else:
            product = product * _compute_spectral_norm(radii[:, None] * block)
        block = (w @ m.inverse()).transpose(0, 1).flatten(1)
    assert block is not None
    return product * (block.norm(dim=1).max() if per_output else _compute_spectral_norm(block))


def _compute_spectral_norm(matrix: Tensor) -> Tensor:
    """Use the Gram matrix of the rows, which is small because `matrix` is wide."""
    return torch.linalg.eigvalsh(matrix @ matrix.T)[-1].sqrt()


def _compute_whitening_matrix(points: Tensor) -> Tensor:
    second_moments = points.T @ points / len(points)
    return torch.linalg.cholesky(second_moments).inverse()


def _compute_slope_matrix(layer: KANLayer) -> Tensor:
    lower, upper = edge_slopes(layer)
    return torch.maximum(-lower, upper)


def _compose(matrices: list[Tensor]) -> Tensor:
    """Return matrices[-1] @ ... @ matrices[0]."""
    return reduce(torch.matmul, reversed(matrices))
