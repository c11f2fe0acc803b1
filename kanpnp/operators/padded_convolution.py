"""Convolution and subsampling on a padded periodic domain, where the FFT diagonalises it."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.fft import irfftn, rfftn
from torch.nn import functional as F

from kanpnp.operators.base import CirculantGram, LinearOperator, Shape
from kanpnp.utils.colour import from_opponent, to_opponent
from kanpnp.utils.padding import Padding, Size, Window


class PaddedConvolution(LinearOperator):
    """A maps a latent image, which fills the padded domain, to samples in the field of view.

    The pixels in the margin are unknowns like any other: the blur mixes them into the samples.

    Args:
        kernel: the point spread function (PSF), centred on `size // 2`.
        scale: A keeps every `scale`-th pixel along each axis.
        padding: locates the field of view. Its offset and padded size are multiples of the sampling
            period.
        like: sets the dtype and the device.
    """

    def __init__(self, kernel: Tensor, scale: int, padding: Padding, like: Tensor) -> None:
        self.scale, self.padding, self.dtype = scale, padding, like.dtype
        self.size = padding.padded_size
        self.sample_size = tuple(length // scale for length in self.size)
        self._axes = tuple(range(-len(self.size), 0))
        self._samples: Window = (..., *[slice(None, None, scale)] * len(self.size))
        self._field_of_view = tuple(
            slice(start // scale, math.ceil((start + length) / scale))
            for start, length in zip(padding.offset, padding.size, strict=True)
        )
        self.otf, self._eigenvalues = None, like.new_ones(())  # subsampling alone has A A^T = I
        if not kernel.numel() == 1 == kernel.item():
            # The spectra span many orders of magnitude, so they are computed in float64.
            otf = compute_otf(kernel.to(like.device, torch.float64), self.size)
            autocorrelation = self._subsample_lags(irfftn(otf.abs().square(), self.size))
            self.otf = otf.to(like.dtype.to_complex())
            self._eigenvalues = rfftn(autocorrelation, dim=self._axes).real.clamp(min=0).to(like)

    def A(self, x: Tensor) -> Tensor:
        return self._select(self._blur(x.to(self.dtype))[self._samples])

    def A_adjoint(self, y: Tensor) -> Tensor:
        samples = x = self._scatter(y.to(self.dtype))
        if self.sample_size != self.size:
            x = samples.new_zeros(*samples.shape[:2], *self.size)
            x[self._samples] = samples
        return self._blur(x, is_adjoint=True)

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return *output_shape[:2], *self.size

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return *input_shape[:2], *(span.stop - span.start for span in self._field_of_view)

    @property
    def preconditioner(self) -> CirculantGram:
        is_periodic = self.padding.size == self.size
        return CirculantGram(
            self._eigenvalues,
            self.sample_size,
            self._convolve,
            lambda shift: partial(self._convolve, self._eigenvalues + shift),
            is_periodic,
        )

    def pad(self, image: Tensor) -> Tensor:
        return self.padding(image)

    def crop(self, latent: Tensor) -> Tensor:
        return self.padding.crop(latent)

    def _blur(self, x: Tensor, is_adjoint: bool = False) -> Tensor:
        if self.otf is None:
            return x.clone()
        otf = self.otf.conj() if is_adjoint else self.otf
        return irfftn(rfftn(x, dim=self._axes) * otf, self.size)

    def _convolve(self, spectrum: Tensor, y: Tensor) -> Tensor:
        """Filter the zero-padded y by a scalar, a spectrum, or one for each opponent channel."""
        if spectrum.ndim == 0:
            return spectrum * y
        is_per_channel = spectrum.shape[: -len(self.size)].numel() > 1
        filtered = rfftn(self._scatter(to_opponent(y) if is_per_channel else y), dim=self._axes)
        y = self._select(irfftn(filtered * spectrum, self.sample_size))
        return from_opponent(y) if is_per_channel else y

    def _subsample_lags(self, autocorrelation: Tensor) -> Tensor:
        """Keep the lags that separate two measurements."""
        return autocorrelation[self._samples]

    def _select(self, samples: Tensor) -> Tensor:
        window: Window = (..., *self._field_of_view)
        return samples[window]

    def _scatter(self, y: Tensor) -> Tensor:
        """The adjoint of `_select`: zero wherever nothing was measured."""
        spans = zip(self._field_of_view[::-1], self.sample_size[::-1], strict=True)
        return F.pad(y, [n for span, length in spans for n in (span.start, length - span.stop)])


class PaddedMosaic(PaddedConvolution):
    """Also keep one colour at each pixel, as the 3 x 2 x 2 Bayer mask `mosaic` selects."""

    def __init__(self, kernel: Tensor, mosaic: Tensor, padding: Padding, like: Tensor) -> None:
        self._repeats = [length // 2 for length in padding.padded_size]
        self._masks = mosaic.to(like).tile(self._repeats)
        super().__init__(kernel, 1, padding, like)

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return output_shape[0], 3, *self.size

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 1, *self.padding.size

    def _subsample_lags(self, autocorrelation: Tensor) -> Tensor:
        # The lags between samples of one colour do not depend on the pattern.
        lags = torch.tensor([[[1, 0], [0, 0]], [[1, 0], [0, 1]], [[1, 0], [0, 0]]])
        return autocorrelation * lags.to(autocorrelation.device).tile(self._repeats)

    def _select(self, samples: Tensor) -> Tensor:
        return super()._select((samples * self._masks).sum(1, keepdim=True))

    def _scatter(self, y: Tensor) -> Tensor:
        return super()._scatter(y) * self._masks


class BoundaryExtension(LinearOperator):
    """`latent` applied to a field of view, whose margin is filled by mirroring or wrapping."""

    def __init__(self, latent: PaddedConvolution) -> None:
        self.latent = latent

    def A(self, x: Tensor) -> Tensor:
        return self.latent.A(self.latent.pad(x))

    def A_adjoint(self, y: Tensor) -> Tensor:
        return self.latent.padding.apply_adjoint(self.latent.A_adjoint(y))

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return *self.latent.get_input_shape(output_shape)[:2], *self.latent.padding.size

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return self.latent.get_output_shape(input_shape)

    @property
    def preconditioner(self) -> CirculantGram:
        gram = self.latent.preconditioner

        def make_shifted_gram(shift: Tensor) -> Callable[[Tensor], Tensor]:
            return lambda y: self.A(self.A_adjoint(y)) + gram.convolve(shift, y)

        return gram._replace(make_shifted_gram=make_shifted_gram)


def compute_otf(kernel: Tensor, size: Size) -> Tensor:
    """Return the optical transfer function: the rfftn, at `size`, of the kernel centred on 0."""
    indices = [
        (torch.arange(length, device=kernel.device) - length // 2) % period
        for length, period in zip(kernel.shape, size, strict=True)
    ]
    grid = torch.meshgrid(*indices, indexing="ij")
    return rfftn(kernel.new_zeros(size).index_put_(grid, kernel, accumulate=True))
