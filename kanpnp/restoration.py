"""KAN-PnP from top to bottom: recover an image x from one observation y = A x + noise.

Read this file, and then optim/admm.py, denoisers/kan_denoiser.py, denoisers/kan.py and
training/train.py. Their constants are in settings.py; the comments give those of effort="normal".

"The paper" is arXiv:2412.06204. It gives the ADMM loop and the KAN, but not the denoiser that is
built from the KAN, which is this project's own.
"""

from dataclasses import replace

import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.estimation.estimate import estimate_parameters
from kanpnp.operators.base import HasAdjoint
from kanpnp.operators.observations import Observation, prepare_observations
from kanpnp.optim.problem import SolverFactory
from kanpnp.optim.result import Result
from kanpnp.optim.tiling import restore_in_tiles, select_training_sample
from kanpnp.problems import build_problem, build_result
from kanpnp.registry import choose_prior
from kanpnp.settings import EFFORTS, Settings, choose_settings
from kanpnp.utils.devices import prime_allocator
from kanpnp.utils.torch_state import use_deterministic_mode
from kanpnp.utils.validation import check_choice, check_integer


def restore(
    y: Tensor,
    op: HasAdjoint,
    *,
    prior: str | Denoiser = "kan",
    effort: str | Settings = "normal",
    noise: float | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    clip: bool = True,
) -> Result:
    """Recover x from y = op.A(x) + noise, with a prior that is trained on y alone.

    Args:
        y: the observation, N x C x H x W, in [0, 1], with C = 1 or 3.
        op: a `SuperResolution`, `Blur`, `BlurMosaic`, `Denoising` or `Inpainting`. Or any object
            with `A` and `A_adjoint`: y is then whatever its `A` returns, and may be complex.
        prior: "kan", "certified" (provably convergent), "paper" (a literal reading), "none" (the
            Wiener baseline), another baseline such as "tv", the name of a saved prior's .npz file,
            or any denoiser(x, sigma).
        effort: "fast", "normal", "best", or a `Settings`.
        noise: the standard deviation of white noise in y. None estimates a noise model, and also
            checks the kernel against y.
        seed: makes the result reproducible. Global random state is neither used nor changed.
        device: where to compute. None selects a GPU if there is one or, with your own denoiser,
            the device of its weights or else of y.
        clip: False for data with no white level, such as photon counts. y and `noise` may then be
            in any unit, and the result is in that unit, with no upper limit.

    Returns:
        A `Result`, whose `image` is N x C x (scale H) x (scale W), or shaped like op.A_adjoint(y).
    """
    if not isinstance(effort, Settings):
        check_choice("effort", effort, EFFORTS)
    check_integer("seed", seed, 0, 2**63 - 1)
    # For prior="kan", make_solver is `make_kan_solver` in training/train.py.
    make_solver, device, accepts_grey = choose_prior(prior, device, y)
    prime_allocator()
    with use_deterministic_mode(device):
        parts = [
            restore_observation(observation, make_solver, effort, int(seed), device)
            for observation in prepare_observations(y, op, noise, clip, accepts_grey)
        ]
    if len(parts) == 1:
        return parts[0]
    return replace(parts[0], image=torch.cat([part.image for part in parts]), parts=tuple(parts))


def restore_observation(
    observation: Observation,
    make_solver: SolverFactory,
    effort: str | Settings,
    seed: int,
    device: torch.device,
) -> Result:
    """Restore one image of the batch. The steps are the same for every operator."""
    # 1. Estimate from y the noise, and the blur kernel if it is unknown or wrong. Also fit a
    # Gaussian image model with a 1/f^3 power spectrum. Its posterior mean is the Wiener estimate,
    # whose RMS error on a sample of that model (`statistics.error`) measures how hard A is to undo.
    parameters = estimate_parameters(observation)
    observation = replace(observation, y=parameters.y, op=parameters.op)
    settings = choose_settings(effort, observation)

    # 2. Build the problem: the data fidelity |A x - y|^2, with each measurement weighted by its
    # reliability (zero if it is missing or saturated), and `problem.start`, a Wiener estimate.
    # The unknown is the latent image: the field of view, plus a margin that the blur mixes into y.
    sample = select_training_sample(observation)  # all of it, or patches of a large photo
    problem = build_problem(sample, parameters, settings, device)

    # 3. Train the denoiser on that problem. The solver is plug-and-play ADMM with that denoiser.
    solve = make_solver(problem, settings, torch.Generator().manual_seed(seed))

    # 4. Solve. Where the local residual |A x - y| is far above the noise, A is wrong, so
    # `build_result` blends those pixels back towards y, interpolated to the size of x.
    def restore_tile(tile: Observation) -> Result:
        tile_problem = build_problem(tile, parameters, settings, device)
        return build_result(tile_problem, solve(tile_problem), parameters)

    if sample is observation:
        result = build_result(problem, solve(problem), parameters)
    else:
        result = restore_in_tiles(observation, restore_tile, device)
    image, noise = observation.denormalise(result.image), observation.noise_unit * result.noise
    return replace(result, image=image, noise=noise)
