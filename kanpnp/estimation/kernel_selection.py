"""Choose between a given kernel and its variants, blind estimates, and no blur, by one score."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.estimation.blind import STARTS, estimate_kernel, is_plausible
from kanpnp.estimation.kernel_scorer import MAX_WIDTH, MIN_IMAGE_SIZE, sample_otf, score_kernels
from kanpnp.estimation.saturation import SATURATION_THRESHOLD
from kanpnp.operators import kernels as psf
from kanpnp.operators.convolution import Convolution
from kanpnp.optim.tiling import sample_patches
from kanpnp.utils.filters import apply_dihedral_transform, blur_gaussian

PATCH_SIZE, PATCH_COUNT, BLIND_PATCH_SIZE, BLIND_PATCH_COUNT = 176, 8, 512, 3  # of a large image
STRETCHES, FINE_STRETCHES = (0.56, 0.67, 0.78, 0.89, 1.12, 1.27), (0.94, 0.97, 1, 1.03, 1.06)
MIN_WIDTH = 0.2  # pixels of y: a narrower kernel is the same as no blur
# Thresholds on the log odds between two hypotheses. docs/blind.md has their error rates.
REPLACEMENT_ODDS, UNCERTAIN_ODDS, WIDENING_ODDS, ALIASING_ODDS = 2.0, 1.3, 2.0, 1.0
ORIENTATION_ODDS = 0.3  # a rotation keeps the spectrum, so its odds are small, but rarely reversed
BLIND_ODDS, CONFIDENT_BLIND_ODDS, COARSE_ALLOWANCE = 1.0, 3.3, 2.0
CONFIDENT_PIXEL_COUNT = 128**2  # as in training on blurs: a smaller image is weaker evidence
MAX_KURTOSIS = 30  # of the fine detail in most photographs; that of stars is far higher
DITHER = 1e-3  # as a fraction of the maximum: about the quantisation noise of 8 bits
UNCERTAIN_TRUST = 0.25  # this blend improves on the input even if the kernel is far too wide
ERROR_TOLERANCE = 0.06  # the scorer predicts up to this error for most exact kernels
ERROR_FACTOR = 3  # of an estimate's predicted error, tuned on simulated shake
MIN_OTF_CHANGE = 0.3  # an orientation that changes the OTF by less causes little ringing


@dataclass(frozen=True)
class KernelHypothesis:
    """A kernel, and its relation to the given one. `Result` describes the shared fields."""

    kernel: Tensor
    stretch: float = 1.0
    trust: float = 1.0
    kernel_error: float = 0.0  # the RMS error of the OTF
    replaces_kernel: bool = False
    findings: tuple[str, ...] = ()


def select_kernel(y: Tensor, op: Convolution, sigma: float, white_level: float) -> KernelHypothesis:
    """Return the kernel with which to restore y, 1 x C x H x W, whose noise level is `sigma`.

    A given kernel stands unless another has far higher odds, or y is not a photo of enough pixels.
    """
    if op.is_blind:
        return _select_blind(y, op, sigma, white_level)
    given, width = KernelHypothesis(op.kernel), psf.measure_width(op.kernel) / op.scale
    is_testable = op.has_open_boundary and min(y.shape[-2:]) >= max(MIN_IMAGE_SIZE, 8 * width)
    if not (is_testable and (op.is_ill_conditioned or op.scale > 1) and width > MIN_WIDTH):
        return given
    size = round(PATCH_SIZE * max(1, width / MAX_WIDTH))
    sample = _sample_grey(y, op, sigma, white_level, size, PATCH_COUNT)
    variants = _list_variants(op.kernel) if op.is_ill_conditioned else [given]
    scores, errors = score_kernels(*sample, op, [variant.kernel for variant in variants])
    # A few isolated sources are weak evidence, since their true shapes are unknown.
    power = (sample[0] - blur_gaussian(sample[0], width + 3)).double().square() + 1e-30
    weight = min(1, MAX_KURTOSIS * power.mean().item() ** 2 / power.square().mean().item())
    scores *= weight * min(1, power.numel() / CONFIDENT_PIXEL_COUNT if op.is_ill_conditioned else 1)
    # A smooth image mimics a wider blur, so widening needs more evidence. No blur scores 0.
    odds = scores - scores[0] - WIDENING_ODDS * torch.tensor([v.stretch > 1 for v in variants])
    threshold = REPLACEMENT_ODDS if op.is_ill_conditioned else ALIASING_ODDS
    if -scores[0] > max(threshold, odds.max().item() - UNCERTAIN_ODDS):
        no_blur = psf.rescale_kernel(op.kernel, 1e-3)  # which keeps the kernel's shift
        finding = "The kernel does not fit: the image is "
        if op.scale > 1:
            finding += "aliased, like pixel art, so it was mostly interpolated."
            return KernelHypothesis(no_blur, 0, UNCERTAIN_TRUST, 0, True, (finding,))
        finding += "much sharper than it predicts, so no deblurring was applied."
        return KernelHypothesis(no_blur, 0, 1, 0, True, (finding,))
    if odds.max() <= threshold:
        given = replace(given, kernel_error=weight * max(0, errors[0] - ERROR_TOLERANCE))
        finding = "The kernel may not fit, so the restoration was blended with the input."
        limits = torch.tensor(
            [ORIENTATION_ODDS if v.stretch == 1 else UNCERTAIN_ODDS for v in variants]
        )
        is_uncertain = (odds > limits).any() or -scores[0] > UNCERTAIN_ODDS
        return replace(given, trust=UNCERTAIN_TRUST, findings=(finding,)) if is_uncertain else given
    index = int(scores.where(odds > threshold, -torch.inf).argmax())
    kernel, stretch, change = variants[index].kernel, variants[index].stretch, "rotated or mirrored"
    if stretch != 1:
        kernels = [psf.rescale_kernel(op.kernel, stretch * factor) for factor in FINE_STRETCHES]
        scores, errors = score_kernels(*sample, op, kernels)
        index = int(scores.argmax())
        kernel, stretch = kernels[index], stretch * FINE_STRETCHES[index]
        change = f"rescaled to {stretch:.2f} times its width"
    finding = f"The kernel does not fit the image, so it was {change}."
    return KernelHypothesis(kernel, stretch, 1, ERROR_FACTOR * errors[index], True, (finding,))


def _select_blind(y: Tensor, op: Convolution, sigma: float, white_level: float) -> KernelHypothesis:
    """Return the blind estimate with the highest score, and a trust that grows with its odds."""
    if min(y.shape[-2:]) < MIN_IMAGE_SIZE:
        return _reject_blind(op, f"It is too small: a side is under {MIN_IMAGE_SIZE} pixels.")
    sample = _sample_grey(y, op, sigma, white_level, BLIND_PATCH_SIZE, BLIND_PATCH_COUNT)
    means = F.avg_pool2d(sample[0], 4)  # divides the noise by 4
    if max(means.diff(dim=axis).abs().max() for axis in (2, 3)) < 3 * sigma + DITHER * means.max():
        return _reject_blind(op, "It has no edges above the noise level to estimate a blur from.")
    kernels = [estimate_kernel(*sample, start) for start in STARTS]
    scores, errors = score_kernels(*sample, op, kernels)
    kernel, error = kernels[index := int(scores.argmax())], ERROR_FACTOR * errors[index]
    # An estimate overfits y. A true blur also scores at half size, and leaves no sharp edges.
    coarse = score_kernels(*sample, op, [kernel], min_factor=2)[0] + COARSE_ALLOWANCE
    sharpness = -score_kernels(*sample, op, [psf.gaussian_kernel(1)])[0].clamp(max=1)
    odds = (min(scores[index], coarse) - sharpness).item()
    odds *= min(1, sample[0].numel() / CONFIDENT_PIXEL_COUNT)
    trust = min(1, (odds - BLIND_ODDS) / (CONFIDENT_BLIND_ODDS - BLIND_ODDS))
    if trust <= 0 or scores[index] < UNCERTAIN_ODDS or not is_plausible(kernel, sample[0]):
        return _reject_blind(op, "It is sharp, at least in part, or no single blur kernel fits it.")
    finding = f"Found a blur about {2 * psf.compute_support_radius(kernel) + 1:.0f} pixels across."
    finding += " It is uncertain, so the restoration was blended with the input." * (trust < 1)
    return KernelHypothesis(kernel, 1, trust, error, True, (finding,))


def _reject_blind(op: Convolution, reason: str) -> KernelHypothesis:
    return KernelHypothesis(op.kernel, 0, 0, 0, True, (f"The image was left as it is. {reason}",))


def _sample_grey(
    y: Tensor, op: Convolution, sigma: float, white_level: float, size: int, count: int
) -> tuple[Tensor, Tensor, float]:
    """Return grey patches of y, the fraction of unsaturated channels, and the patches' sigma."""
    y = sample_patches(y, size, count * size**2).cpu().float()
    valid = (y < SATURATION_THRESHOLD * white_level).float().mean(1, keepdim=True)
    grey = (y if op.mosaic is None else op.interpolate(y)).mean(1, keepdim=True)
    if op.scale == 1:  # no training image has an empty stopband, as noise-free data does
        grey += DITHER * grey.max() * torch.randn(grey.shape, generator=torch.Generator("cpu"))
    return grey, valid, sigma / y.shape[1] ** 0.5


def _list_variants(kernel: Tensor) -> list[KernelHypothesis]:
    """Return `kernel`, its distinct orientations at about the same centroid, and its stretches."""
    variants, size = [KernelHypothesis(kernel)], (2 * max(kernel.shape),) * 2
    otfs = [sample_otf(kernel, size, 1)]
    for other in (apply_dihedral_transform(kernel, index) for index in range(1, 8)):
        centroids = zip(psf.compute_centroid(kernel), psf.compute_centroid(other), strict=True)
        dy, dx = (2 * round(expected - actual) for expected, actual in centroids)
        other = F.pad(other, [max(padding, 0) for padding in (dx, -dx, dy, -dy)])
        otf = sample_otf(other, size, 1)
        if all((otf - known).abs().max() > MIN_OTF_CHANGE for known in otfs):
            otfs.append(otf)
            variants.append(KernelHypothesis(other))
    return variants + [KernelHypothesis(psf.rescale_kernel(kernel, s), s) for s in STRETCHES]
