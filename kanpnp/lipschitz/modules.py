"""Upper and lower bounds on the Lipschitz constant of a KAN or of a denoiser."""

import copy
import math
from functools import partial, singledispatch

import torch
from torch import Tensor, nn

from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.denoisers.base import Prior
from kanpnp.denoisers.kan import KAN, KANLayer
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser
from kanpnp.lipschitz.estimates import LipschitzEstimate, maximise_jacobian_norm
from kanpnp.lipschitz.filter_banks import compute_filter_bank_bound
from kanpnp.lipschitz.networks import compute_ellipsoid_bound, compute_network_bound, get_layers
from kanpnp.utils.torch_state import enable_autograd
from kanpnp.utils.validation import check_integer

SIGMA = 0.1  # arbitrary: a denoiser's Lipschitz constant does not depend on sigma


@singledispatch
def lipschitz_bound(module: nn.Module) -> float:
    """Compute a guaranteed upper bound on the l2 Lipschitz constant from the weights.

    Args:
        module: A KAN, a KAN layer, or the `result.prior` of "kan", "paper" or "certified".

    Returns:
        An L with |f(a) - f(b)| <= L |a - b| for all a and b. For a denoiser it holds at every
        sigma and image size, including the boundary pixels.
    """
    raise TypeError(f"module must be a kanpnp KAN or denoiser, not {type(module).__name__}")


@lipschitz_bound.register
def _compute_kan_bound(network: KAN | KANLayer) -> float:
    return compute_network_bound(get_layers(network))


@lipschitz_bound.register
def _compute_patch_denoiser_bound(denoiser: PatchDenoiser) -> float:
    return 3 * lipschitz_bound(denoiser.network)  # 3 x 3 patch extraction has norm 3


@lipschitz_bound.register
def _compute_ridge_denoiser_bound(denoiser: RidgeDenoiser) -> float:
    return max(abs(eigenvalue) for eigenvalue in denoiser.certificate())


@lipschitz_bound.register
def _compute_kan_denoiser_bound(denoiser: KANDenoiser) -> float:
    """Return 1 + 2 |W|^2 |G| / 9, where G is the nonlinearity's Jacobian at one window position.

    The factor 2 covers symmetric padding, which can copy a pixel four times. docs/theory.md
    derives the bound on |G|.
    """
    filters = denoiser.get_filters()
    filter_count = len(filters)
    layers = get_layers(denoiser.network)
    network_bound = compute_network_bound(layers)
    output_bound = compute_ellipsoid_bound(layers, per_output=True)
    gain_at_zero = (1 + denoiser.network(filters.new_zeros(1, filter_count))).abs().max().item()
    gain_variation = output_bound * math.sqrt(filter_count / denoiser.energy_gain)
    gain_slope = network_bound / math.sqrt(denoiser.energy_offset)
    nonlinearity_bound = gain_at_zero + math.hypot(gain_variation, gain_slope)
    filter_bound = compute_filter_bank_bound(filters, denoiser.stride)
    return 1 + 2 * filter_bound**2 * nonlinearity_bound / denoiser.overlap


@enable_autograd()
def lipschitz_estimate(
    module: nn.Module,
    start: Tensor | None = None,
    *,
    steps: int = 200,
    rate: float = 0.1,
    seed: int = 0,
) -> LipschitzEstimate:
    """Compute a lower bound on the l2 Lipschitz constant by maximising the Jacobian norm.

    Args:
        module: Any differentiable module. A kanpnp denoiser is called with sigma = 0.1.
        start: Initial inputs, with the batch on the first axis. For a kanpnp KAN or denoiser
            the default is random; other modules require it.
        steps: The number of iterations.
        rate: The learning rate of the ascent on the input, in units of sigma for a denoiser.
            With 0, this is power iteration at `start`.
        seed: Seeds the random inputs and the initial direction.

    Returns:
        A float, attained at its `.input` along its unit `.direction`. Both have batch size 1.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    check_integer("steps", steps, 1)
    generator = torch.Generator().manual_seed(seed)
    frozen = copy.deepcopy(module).requires_grad_(False)
    function = frozen.forward
    if isinstance(frozen, KAN | KANLayer):
        random_inputs = torch.randn(64, get_layers(frozen)[0].base.shape[1], generator=generator)
        random_inputs *= torch.linspace(0.1, 2, 64)[:, None]
    elif isinstance(frozen, Prior):
        function, rate = partial(frozen, sigma=SIGMA), rate * SIGMA
        noise = torch.randn(8, frozen.channels, 12, 12, generator=generator)
        random_inputs = 0.5 + SIGMA * noise * torch.logspace(-1, 0.7, 8).view(-1, 1, 1, 1)
    elif start is None:
        raise TypeError(f"start (a batch of inputs) is required for a {type(module).__name__}")
    inputs = random_inputs if start is None else start
    inputs = inputs.to(next(frozen.parameters(), inputs))
    return maximise_jacobian_norm(function, inputs, steps, rate, generator)
