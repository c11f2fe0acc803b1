"""The preconditioned conjugate gradient (CG) method."""

from collections.abc import Callable

from torch import Tensor

type LinearMap = Callable[[Tensor], Tensor]


def solve_cg(
    matrix: LinearMap,
    b: Tensor,
    x0: Tensor,
    preconditioner: LinearMap,
    tolerance: float,
    max_steps: int,
) -> tuple[Tensor, bool]:
    """Solve matrix(x) = b, for a symmetric positive definite matrix.

    Args:
        matrix: multiplies by the matrix.
        b, x0: the right-hand side and the initial guess, of one shape.
        preconditioner: multiplies by an approximate inverse.
        tolerance: stop once mean(r * preconditioner(r)) <= tolerance^2, for the residual r.
        max_steps: or after this many iterations.

    Returns:
        x, and whether it meets the tolerance.
    """
    x, residual = x0, b - matrix(x0)
    direction = preconditioner(residual)
    error = (residual * direction).mean()
    for _ in range(max_steps):
        if not error > tolerance**2:  # NaN also stops, and propagates to the result
            return x, True
        product = matrix(direction)
        step_size = error / (direction * product).mean()
        x = x.addcmul(direction, step_size)
        residual = residual.addcmul(product, -step_size)
        preconditioned = preconditioner(residual)
        error, previous_error = (residual * preconditioned).mean(), error
        direction = preconditioned.addcmul(direction, error / previous_error)
    return x, bool(error <= tolerance**2)
