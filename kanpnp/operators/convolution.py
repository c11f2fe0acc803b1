"""The built-in forward operators: a convolution, followed by sampling."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

from kanpnp.operators.base import LinearOperator, Shape, WrappedOperator
from kanpnp.operators.fidelity import solve_prox
from kanpnp.operators.kernels import KernelLike, as_kernel, compute_centroid, make_bicubic_kernel
from kanpnp.operators.padded_convolution import BoundaryExtension, PaddedConvolution, PaddedMosaic
from kanpnp.utils.padding import Padding, Size
from kanpnp.utils.validation import check_choice, check_integer, check_positive, check_shape

BOUNDARIES = ("open", "periodic")
PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
MAX_SCALE = 8
MAX_CONDITION_NUMBER = 4  # of an operator that counts as well conditioned


class Convolution(LinearOperator):
    """Convolve N x C x H x W images of any size with `kernel`, and keep every `scale`-th pixel.

    With `boundary="periodic"` the image wraps around. With `"open"` it continues beyond the field
    of view: `A`, `A_adjoint` and `prox_l2` then mirror it, while `restore` treats the boundary as
    unknown, and solves for a larger latent image.
    """

    is_blind = False  # whether the kernel is still to be estimated
    mosaic: Tensor | None = None  # the colour filter array, 3 x 2 x 2
    lag = 1  # the distance in y between neighbouring samples of one colour
    input_channels: tuple[int, ...] = ()  # the channel counts that x and y may have; empty for any
    output_channels: tuple[int, ...] = ()

    def __init__(self, kernel: KernelLike, boundary: str, scale: int = 1) -> None:
        check_choice("boundary", boundary, BOUNDARIES)
        self.kernel, self.boundary, self.scale = as_kernel(kernel), boundary, int(scale)
        self.period = self.scale * self.lag  # of the sampling pattern, in pixels of x

    def A(self, x: Tensor) -> Tensor:
        """Return the noise-free observation of x: N x C x ceil(H / scale) x ceil(W / scale)."""
        check_shape("x", x, self.input_channels)
        return BoundaryExtension(self._make_latent(x.shape[2:], x)).A(x)

    def A_adjoint(self, y: Tensor, size: Size | None = None) -> Tensor:
        """Return A^T y. Give the image's (H, W) as `size` if it is not `scale` times that of y."""
        check_shape("y", y, self.output_channels)
        return BoundaryExtension(self._make_latent(size or self.get_image_size(y), y)).A_adjoint(y)

    def prox_l2(self, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        """Return argmin_x gamma/2 |A x - y|^2 + 1/2 |x - z|^2, with the shape and dtype of z."""
        check_positive("gamma", gamma)
        if self._find_overrides().keys() & {"A", "A_adjoint"}:
            return solve_prox(WrappedOperator(self, z, y), z, y, gamma)
        latent = self._make_latent(z.shape[2:], z.double())  # a large gamma needs float64
        return solve_prox(BoundaryExtension(latent), z, y, gamma)

    def interpolate(self, y: Tensor) -> Tensor:
        """Return the image by bicubic interpolation of y, with no deblurring."""
        # Sample i lies at scale * i - shift. grid_sample maps the field of view to [-1, 1].
        rows, columns = (
            (2 * (torch.arange(self.scale * size, device=y.device).to(y) + shift) / self.scale + 1)
            / size
            - 1
            for size, shift in zip(y.shape[-2:], compute_centroid(self.kernel), strict=True)
        )
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
        grid = grid.expand(len(y), -1, -1, -1)
        return F.grid_sample(y, grid, "bicubic", padding_mode="border", align_corners=False)

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return *output_shape[:2], *(length * self.scale for length in output_shape[2:])

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return *input_shape[:2], *(math.ceil(length / self.scale) for length in input_shape[2:])

    def get_image_size(self, y: Tensor) -> Size:
        """Return the spatial size of the image that y covers."""
        return self.get_input_shape(y.shape)[2:]

    def to_latent(self, y: Tensor) -> LinearOperator:
        if self.is_builtin:
            return self._make_latent(self.get_image_size(y), y)
        x_like = y.new_empty(self.get_input_shape(y.shape))  # a user's model has no margin
        return WrappedOperator(self, x_like, y, self._find_overrides().get("prox_l2"))

    def with_kernel(self, kernel: KernelLike, boundary: str | None = None) -> "Convolution":
        """Return the same sampling, after another blur or with another boundary."""
        return Convolution(kernel, boundary or self.boundary, self.scale)

    def to_periodic(self) -> "Convolution":
        """Return the same blur and sampling, on an image that wraps around."""
        return self.with_kernel(self.kernel, "periodic")

    def split_mosaic(self, y: Tensor) -> Tensor:
        """Return y as a fully sampled image."""
        return y

    def split_missing(self, y: Tensor) -> tuple[Tensor, "Convolution", Tensor | None]:
        """Return y with no missing values, its operator with no mask, and the mask or None."""
        return y, self, None

    @property
    def is_builtin(self) -> bool:
        """Whether the kernel and the sampling define it. A user's subclass may redefine A."""
        return not self._find_overrides()

    @property
    def has_open_boundary(self) -> bool:
        """Whether y is a photo, which may be saturated or deviate from A, and can be tiled."""
        return self.boundary == "open" and self.is_builtin

    @property
    def is_open_deblurring(self) -> bool:
        return self.has_open_boundary and self.scale == 1 and self.is_ill_conditioned

    @property
    def is_identity(self) -> bool:
        """Up to a shift."""
        return self.is_builtin and self.period == 1 and self.kernel.count_nonzero().item() == 1

    @cached_property
    def is_ill_conditioned(self) -> bool:
        """Whether A attenuates some measured frequency so much that inversion amplifies noise."""
        eigenvalues = self._make_latent((128, 128), self.kernel).preconditioner.eigenvalues
        return bool(eigenvalues.min() < eigenvalues.max() / MAX_CONDITION_NUMBER**2)

    def _find_overrides(self) -> dict[str, Callable[..., Tensor]]:
        """Return the methods of the model that a user's subclass, or the instance, replaces."""
        builtin = next(c for c in type(self).__mro__ if c.__module__.startswith(f"{__package__}."))
        methods = {name: getattr(self, name) for name in ("A", "A_adjoint", "prox_l2")}
        return {
            name: method
            for name, method in methods.items()
            if getattr(method, "__func__", None) is not getattr(builtin, name)
        }

    def _make_latent(self, size: Size, like: Tensor) -> PaddedConvolution:
        return PaddedConvolution(self.kernel, self.scale, self.get_padding(size), like)

    def get_padding(self, size: Size) -> Padding:
        """Return the padding that adds every pixel on which a field of view of `size` depends."""
        size, period, wrap = tuple(size), self.period, self.boundary == "periodic"
        if wrap and all(length % period == 0 for length in size):
            return Padding(size, (0,) * len(size), size, wrap)
        margins = tuple(period * math.ceil(length // 2 / period) for length in self.kernel.shape)
        padded_size = tuple(
            period * next_fast_len(math.ceil((length + 2 * margin) / period), real=True)
            for length, margin in zip(size, margins, strict=True)
        )
        return Padding(size, margins, padded_size, wrap)


class SuperResolution(Convolution):
    """Downsample by `scale`, from 1 to 8.

    With no `kernel` this is antialiased bicubic with pixel centres aligned, as in Pillow and
    MATLAB. With one, it convolves and then keeps the pixels [::scale, ::scale].

    >>> SuperResolution(2).A(torch.ones(1, 3, 8, 6)).shape
    torch.Size([1, 3, 4, 3])
    """

    def __init__(
        self, scale: int, kernel: KernelLike | None = None, boundary: str = "open"
    ) -> None:
        check_integer("scale", scale, 1, MAX_SCALE)
        super().__init__(make_bicubic_kernel(scale) if kernel is None else kernel, boundary, scale)


class Blur(Convolution):
    """Convolve with `kernel`, an H x W array whose centre is at `size // 2`.

    With no kernel, `restore` estimates one from the photo.
    """

    def __init__(self, kernel: KernelLike | None = None, boundary: str = "open") -> None:
        super().__init__([[1.0]] if kernel is None else kernel, boundary)
        self.is_blind = kernel is None

    def _make_latent(self, size: Size, like: Tensor) -> PaddedConvolution:
        if self.is_blind:
            raise ValueError("Blur() has no kernel yet: restore, and then use Blur(result.kernel)")
        return super()._make_latent(size, like)


class Denoising(Convolution):
    """A is the identity: the observation is the image plus noise."""

    def __init__(self) -> None:
        super().__init__([[1.0]], "open")


class BlurMosaic(Convolution):
    """Convolve N x 3 x H x W with `kernel`, and keep one colour per pixel, as a Bayer sensor does.

    The observation is N x 1 x H x W. `pattern` lists the colours of its top left 2 x 2 pixels, row
    by row.
    """

    mosaic: Tensor
    lag = 2
    input_channels, output_channels = (3,), (1,)

    def __init__(
        self, kernel: KernelLike | None = None, pattern: str = "RGGB", boundary: str = "open"
    ) -> None:
        check_choice("pattern", pattern, PATTERNS)
        super().__init__([[1.0]] if kernel is None else kernel, boundary)
        sites = [[site == colour for site in pattern] for colour in "RGB"]
        self.pattern, self.mosaic = pattern, torch.tensor(sites, device="cpu").view(3, 2, 2)

    def masks(self, y: Tensor) -> Tensor:
        """Return 1 x 3 x H x W: one where the mosaic y samples that colour, and zero elsewhere."""
        height, width = y.shape[-2:]
        return self.mosaic.to(y).tile(height // 2 + 1, width // 2 + 1)[None, :, :height, :width]

    def interpolate(self, y: Tensor) -> Tensor:
        """Return the image by bilinear demosaicing of y, with no deblurring."""
        masks = self.masks(y)  # two 2 x 2 box filters make the bilinear kernel
        sums, weights = (F.avg_pool2d(F.avg_pool2d(t, 2, 1, 1), 2, 1) for t in (y * masks, masks))
        return super().interpolate(torch.where(masks > 0, y, sums / weights.clamp(min=1e-3)))

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return output_shape[0], 3, *output_shape[2:]

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 1, *input_shape[2:]

    def with_kernel(self, kernel: KernelLike, boundary: str | None = None) -> "BlurMosaic":
        return BlurMosaic(kernel, self.pattern, boundary or self.boundary)

    def split_mosaic(self, y: Tensor) -> Tensor:
        """Return an RGB image of half the size, from the first site of each colour."""
        even = y[..., : y.shape[-2] // 2 * 2, : y.shape[-1] // 2 * 2]
        return F.pixel_unshuffle(even, 2)[:, [self.pattern.index(colour) for colour in "RGB"]]

    def _make_latent(self, size: Size, like: Tensor) -> PaddedConvolution:
        return PaddedMosaic(self.kernel, self.mosaic, self.get_padding(size), like)
