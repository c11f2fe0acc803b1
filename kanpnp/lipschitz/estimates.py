"""Lower bounds on a Lipschitz constant, by maximising the Jacobian norm over the input."""

from collections.abc import Callable

import torch
from torch import Tensor

WARMUP_FRACTION = 0.15  # of the steps: x is fixed while power iteration converges


class LipschitzEstimate(float):
    """An attained lower bound: |J(input) direction|, for the unit vector `direction`."""

    input: Tensor
    direction: Tensor


def maximise_jacobian_norm(
    function: Callable[[Tensor], Tensor],
    initial_inputs: Tensor,
    step_count: int,
    learning_rate: float,
    generator: torch.Generator,
) -> LipschitzEstimate:
    """Maximise the spectral norm of the Jacobian J(x) by power iteration and gradient ascent.

    One backward pass through |J(x)^T w| gives both updates. The gradient in w is parallel to
    J J^T w, which is a power iteration step. The gradient in x is the ascent direction.

    Args:
        function: A differentiable map that treats the elements of a batch independently.
        initial_inputs: Starting points, with the batch on the first axis.
        step_count: The number of iterations, at least 1.
        learning_rate: Adam's step size for x, which decays linearly. With 0, x is fixed.
        generator: A CPU generator for the initial w.

    Returns:
        The largest norm over all steps and batch elements, with its input and direction.
    """
    x = initial_inputs.detach().clone().requires_grad_()
    optimiser = torch.optim.Adam([x], maximize=True)
    w = torch.randn(function(x).shape, generator=generator).to(x)
    best = None
    for step in range(step_count):
        w = _normalise(w).requires_grad_()
        (vjp,) = torch.autograd.grad(function(x), x, w, create_graph=True)
        x.grad, w = torch.autograd.grad(_compute_norms(vjp).sum(), (x, w), materialize_grads=True)
        norm, index = _compute_norms(w).max(0)  # w is now J d, for d = vjp / |vjp|
        if best is None or norm > best:
            best = LipschitzEstimate(norm)
            best.input = x.detach()[index][None].clone()
            best.direction = _normalise(vjp.detach())[index][None]
        progress = step / step_count
        decay = 1 - progress if progress > WARMUP_FRACTION else 0.0
        optimiser.param_groups[0]["lr"] = learning_rate * decay
        optimiser.step()
    assert best is not None
    return best


def _compute_norms(batch: Tensor) -> Tensor:
    return batch.flatten(1).norm(dim=1)


def _normalise(batch: Tensor) -> Tensor:
    return batch / _compute_norms(batch).clamp(min=1e-30).view(-1, *[1] * (batch.ndim - 1))
