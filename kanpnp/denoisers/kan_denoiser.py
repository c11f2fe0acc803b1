"""The KAN denoiser: the H_sigma of eq. 17."""

import torch
from torch import Tensor, nn

from kanpnp.denoisers.base import LocalDenoiser
from kanpnp.denoisers.equivariance import symmetrise_weights
from kanpnp.denoisers.fast_ops import apply_filters, apply_filters_adjoint, apply_per_pixel
from kanpnp.denoisers.kan import KAN
from kanpnp.utils.filters import make_c4_filters

ARCHITECTURE_FIELDS = (
    *("filters", "hidden", "grid", "degree", "basis"),
    *("filter_size", "threshold", "energy_offset", "energy_gain"),
)


class KANDenoiser(LocalDenoiser):
    """Shrinkage of filter responses, in which a KAN predicts how much of each one to remove:

        c = W v / t,    t = threshold * sigma
        g = 1 + KAN(c / sqrt(energy_offset + energy_gain * mean over filters of c^2))
        H(v, sigma) = v - t W^T (g * clip(c, -1, 1)) / overlap

    W applies learned zero-mean filters to the patch at every second pixel, so `overlap` patches
    cover each pixel. With g = 1 and orthonormal filters, each patch's responses are
    soft-thresholded at t. The KAN sees all responses of one patch, so it can keep those of an edge
    (g near 0). Dividing by the energy keeps its input near [-1, 1], where its splines are. Dividing
    by t makes H(a v, a sigma) = a H(v, sigma), so one network serves every noise level.

    The arguments are the fields of `Settings` with the same names. Calling the module pads the
    image and calls `denoise_valid`.
    """

    stride = 2
    accepts_any_sigma = True

    def __init__(
        self,
        channels: int = 3,
        filters: int = 80,
        hidden: int = 32,
        grid: int = 2,
        degree: int = 1,
        basis: str = "bspline",
        filter_size: int = 6,
        threshold: float = 2.5,
        energy_offset: float = 2.0,
        energy_gain: float = 4.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(channels)
        self.filter_size, self.threshold = filter_size, threshold
        self.energy_offset, self.energy_gain = energy_offset, energy_gain
        self.margin, self.overlap = filter_size - self.stride, (filter_size // self.stride) ** 2
        # W starts from DCT filters, in four blocks that are rotations of each other by 90 degrees.
        # The KAN's nodes also form four blocks, so rotating the image permutes the blocks.
        self.filters = nn.Parameter(make_c4_filters(channels, filter_size, filters))
        width = len(self.filters)  # at most the number of values in a patch
        kan = KAN([width, hidden, width], grid, degree, basis, generator=generator)
        self.set_network(kan, kan.layers[-1])

    @torch.no_grad()
    def set_network(self, network: nn.Module, last_layer: nn.Module) -> None:
        """Adopt a random network: make it rotation equivariant, and start with g close to 1."""
        self.network = network
        # Averaging over the four cyclic permutations halves the weights' standard deviation.
        for weights in network.parameters():
            weights.copy_(2 * symmetrise_weights(weights))
        for weights in last_layer.parameters():
            weights.mul_(0.1)

    def get_filters(self) -> Tensor:
        """Return W's filters. Their mean is zero, so H preserves flat areas."""
        return self.filters - self.filters.mean((2, 3), keepdim=True)

    def denoise_valid(self, v: Tensor, sigma: Tensor) -> Tensor:
        """Return H(v, sigma) for N x C x H x W, less `margin` pixels on each side."""
        W, t, m = self.get_filters(), self.threshold * sigma, self.margin
        c = apply_filters(v / t, W, self.stride)  # N x filters x patch rows x patch columns
        energy = self.energy_offset + self.energy_gain * (c * c).mean(1, keepdim=True)
        g = 1 + apply_per_pixel(self.network, c * energy.rsqrt())
        predicted_noise = apply_filters_adjoint(nn.functional.hardtanh(c) * g, W, self.stride, m)
        return v[..., m:-m, m:-m] - t / self.overlap * predicted_noise
