"""Lipschitz bounds of three priors, trained on one image: python benchmarks/bounds.py"""

import kanpnp as kp
from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.lipschitz import networks
from kanpnp.lipschitz.certified_denoiser import KNOTS, RidgeDenoiser

PRIORS = ("paper", "kan", "certified")


def compute_kan_bounds(kan: kp.KAN) -> dict[str, float]:
    """Return the bounds of `kan` by row label."""
    layers = networks.get_layers(kan)
    return {
        "Network: the paper's bound (eqs. 9-14)": networks.paper_bound(layers),
        "Network: row-sum bound (max norm)": networks.compute_row_sum_bound(layers),
        "Network: slope-matrix bound": networks.compute_slope_matrix_bound(layers),
        "Network: interval bound": networks.compute_interval_bound(layers),
        "Network: ellipsoidal bound": networks.compute_ellipsoid_bound(layers),
        "Network: lower bound": kp.lipschitz_estimate(kan),
    }


def compute_ridge_bounds(denoiser: RidgeDenoiser) -> dict[str, float]:
    """Return the bounds of the denoiser's splines by row label.

    They form one layer of linear splines with one edge per node, so eq. 14 reduces to C.
    """
    weights = denoiser.get_mixture_weights()
    maxima = sum(weight * knot for weight, knot in zip(weights, KNOTS, strict=True))
    max_coefficient = (maxima * denoiser.log_widths.exp()).max().item() / 3
    max_slope = weights.sum(0).max().item()  # attained at 0
    return {
        "Network: the paper's bound (eqs. 9-14)": max_coefficient,
        "Network: slope-matrix bound": max_slope,
        "Network: lower bound": max_slope,
    }


def compute_prior_bounds(prior: str) -> dict[str, float]:
    """Train `prior` on 2x super-resolution, and return its bounds by row label."""
    op = kp.SuperResolution(2)
    denoiser = kp.restore(op.A(kp.sample_image()), op, prior=prior).prior
    assert isinstance(denoiser, KANDenoiser | PatchDenoiser | RidgeDenoiser)
    if isinstance(denoiser, RidgeDenoiser):
        network_bounds = compute_ridge_bounds(denoiser)
    else:
        assert isinstance(denoiser.network, kp.KAN)
        network_bounds = compute_kan_bounds(denoiser.network)
    upper, lower = kp.lipschitz_bound(denoiser), kp.lipschitz_estimate(denoiser, steps=600)
    return network_bounds | {
        "Denoiser: upper bound": upper,
        "Denoiser: lower bound": lower,
        "Denoiser: ratio": upper / lower,
    }


def main() -> None:
    columns = [compute_prior_bounds(prior) for prior in PRIORS]
    print("| |", " | ".join(f'`"{prior}"`' for prior in PRIORS), "|")
    print("|---" * (len(PRIORS) + 1) + "|")
    for label in columns[0]:
        values = (column.get(label) for column in columns)
        cells = ("" if value is None else f"{float(f'{value:.3g}'):,.10g}" for value in values)
        print(f"| {label} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
