"""Every constant of the method, and the one function that adapts them to an operator.

docs/method.md gives the reason for each value.
"""

import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Annotated, Any, Self

from kanpnp.denoisers.kan import BASES
from kanpnp.denoisers.splines import MAX_DEGREE
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.observations import Observation
from kanpnp.utils import validation
from kanpnp.utils.muon import Muon

# Each field's annotation carries the check of its value.
_check_count = partial(validation.check_integer, low=0)
Count = Annotated[int, _check_count]
PositiveCount = Annotated[int, partial(validation.check_integer, low=1)]
Positive = Annotated[float, validation.check_positive]
NonNegative = Annotated[float, partial(validation.check_number, low=0)]
AtLeastOne = Annotated[float, partial(validation.check_number, low=1)]
Fraction = Annotated[float, partial(validation.check_number, low=0, high=1)]
Flag = Annotated[bool, validation.check_flag]
Counts = Annotated[tuple[int, ...], partial(validation.check_items, check=_check_count)]
Factors = Annotated[
    tuple[float, ...], partial(validation.check_items, check=validation.check_positive)
]


def _check_fields(instance: Any) -> None:
    for field in fields(instance):
        annotation: Any = field.type
        (check,) = annotation.__metadata__
        check(f"{type(instance).__name__}.{field.name}", getattr(instance, field.name))


@dataclass(frozen=True)
class Strength:
    """The range of the denoiser's sigma, in multiples of the Wiener baseline's expected error."""

    first: Positive  # sigma decays from here
    last: Positive  # to here
    least: Positive  # training covers the sigmas from here to `first`
    weight: Positive  # the regularisation weight, a factor of mu

    def __post_init__(self) -> None:
        _check_fields(self)


CheckedStrength = Annotated[Strength, partial(validation.check_type, expected=Strength)]


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of KAN-PnP. The defaults are `effort="normal"`.

    Raises:
        ValueError: a field is invalid. The message names it.
    """

    # The budget is in steps, never in seconds, so that results are reproducible.
    rounds: Counts = (150, 550)  # training steps before each run of ADMM
    admm_steps: PositiveCount = 20  # of the last run
    certified_steps: Count = 300  # training steps of the certified prior
    early_admm_steps: PositiveCount = 6  # of the earlier runs, which only make training images

    # The KAN denoiser
    filters: Annotated[int, partial(validation.check_integer, low=4)] = 80  # at most
    hidden: PositiveCount = 32  # nodes
    degree: Annotated[int, partial(validation.check_integer, low=1, high=MAX_DEGREE)] = 1
    basis: Annotated[str, partial(validation.check_choice, choices=BASES)] = "bspline"

    # Training
    first_shrinks: Factors = (1.5, 2, 3)  # downsampling factors of the Wiener estimate
    later_shrinks: Factors = (1.25, 1.6, 2)  # and of a restoration, which is sharper
    rehearse: Flag = True  # after the first round, also train on pairs from ADMM iterates
    batch: PositiveCount = 4  # crops per step
    optimiser: Annotated[type[Muon], validation.check_callable] = Muon
    rate: Positive = 0.035  # the peak learning rate
    tied: Flag = True  # tie the weights for C4 (90-degree rotation) equivariance

    # The sigma schedule
    strength: CheckedStrength = Strength(first=3.9, last=0.8775, least=0.585, weight=0.6)
    first_sigma_to_deblur: NonNegative = 25.0  # a large sigma fills the unobserved margin quickly
    strength_to_denoise: CheckedStrength = Strength(first=1.5, last=0.45, least=0.45, weight=0.6)

    # The denoiser's wrappers, and the result
    views: Flag = True  # cycle spinning
    view_spacing: AtLeastOne = 8 / 3  # it downsamples until the samples are this many pixels apart
    regression_steps: Count = 12  # the number of final ADMM steps with NL-Ridge
    clip: Flag = True  # clamp the denoiser's output to the image's limits
    average: Flag = True  # return the mean of the iterates at the last sigma

    _: KW_ONLY

    # The KAN denoiser's formula
    grid: PositiveCount = 2  # spline intervals
    filter_size: Annotated[int, partial(validation.check_integer, low=4)] = 6
    threshold: Positive = 2.5  # in sigmas
    energy_offset: Positive = 2.0
    energy_gain: Positive = 4.0

    # Training data and optimisation
    crop_size: PositiveCount = 32
    noisy_crops: PositiveCount = 80  # training pairs with Gaussian noise, per shuffle buffer
    simulated_crops: PositiveCount = 8  # crops that are restored by ADMM, per shuffle buffer
    simulated_steps: PositiveCount = 10  # ADMM steps on those, each of which gives a pair
    shrink_to_denoise: Positive = 0.8  # multiplies the downsampling factors, for denoising
    shrink_exponent: NonNegative = 0.7  # and so does (scale / 2)^this, for upscaling
    momentum: Fraction = 0.8
    warmup_fraction: Fraction = 0.1

    # ADMM
    initial_steps: PositiveCount = 2  # with the Wiener denoiser, for the initial estimate
    initial_steps_to_demosaic: PositiveCount = 5
    constant_fraction: Fraction = 1 / 3  # of the steps, at the end, in which sigma is constant
    max_sigma_decay: AtLeastOne = 1.35  # per step, or the noise that the data step amplifies stays
    noise_free_ratio: NonNegative = 0.01  # noise / standard deviation below which z is returned
    cg_atol: NonNegative = 1e-3  # the data step's tolerance, in standard deviations of y
    cg_rtol: NonNegative = 0.025  # or in sigmas, if that is larger
    cg_steps: PositiveCount = 500

    # Cycle spinning and NL-Ridge
    view_downsampling: AtLeastOne = 1.0  # the largest factor; `view_spacing` may raise it
    view_scales: PositiveCount = 4  # the number of factors, from there to 1
    patch_sizes: Counts = (5, 9)  # used alternately
    group_size: PositiveCount = 16  # patches
    group_stride: PositiveCount = 10  # pixels between reference patches
    search_size: PositiveCount = 30  # the side of a block within which patches are matched
    regression_weight: Fraction = 0.65  # of NL-Ridge's estimate, in the denoiser's output

    def __post_init__(self) -> None:
        _check_fields(self)
        for name, is_valid, requirement in [
            ("hidden", self.hidden % 4 == 0 or not self.tied, "a multiple of 4 while tied=True"),
            ("filter_size", self.filter_size % 2 == 0, "even"),
            ("crop_size", self.crop_size % 2 == 0, "even"),
            ("crop_size", self.crop_size >= 2 * self.filter_size, "at least 2 * filter_size"),
            ("momentum", self.momentum < 1, "below 1"),
            ("warmup_fraction", 0 < self.warmup_fraction < 1, "between 0 and 1"),
            ("constant_fraction", self.constant_fraction < 1, "below 1"),
            ("max_sigma_decay", 1 < self.max_sigma_decay < math.inf, "finite and above 1"),
            ("patch_sizes", min(self.patch_sizes) >= 2, "at least 2"),
            ("group_size", self.group_size <= self.search_size**2, "at most search_size^2"),
            ("group_stride", self.group_stride <= self.search_size, "at most search_size"),
        ]:
            if not is_valid:
                value = getattr(self, name)
                raise ValueError(f"Settings.{name} must be {requirement}, not {value!r}")

    def for_wide_gaps(self) -> Self:
        """Return the settings for an operator with a large null space, such as CT or inpainting.

        Its artefacts cover the whole image, and take more steps and one more round to remove.
        """
        *early, last = self.rounds
        return replace(
            self,
            rounds=(*early, last // 3, last - last // 3),
            admm_steps=2 * self.admm_steps,
            early_admm_steps=max(1, 2 * self.admm_steps // 3),
            strength=Strength(first=2.5, last=0.35, least=0.35, weight=0.45),
        )


EFFORTS = {
    "fast": Settings(rounds=(50, 100), admm_steps=15, certified_steps=100, regression_steps=6),
    "normal": Settings(),
    "best": Settings(
        rounds=(200, 700, 1500),
        admm_steps=30,
        certified_steps=1200,
        early_admm_steps=12,
        filters=108,
        hidden=64,
        regression_steps=18,
    ),
}
# Training costs the same at any size, so on a large photo it is cheaper than ADMM steps.
FAST_ON_LARGE_PHOTO = replace(
    EFFORTS["fast"], rounds=(80, 320), hidden=16, admm_steps=7, regression_steps=0
)
LARGE_PHOTO_PIXELS = 2_000_000  # of the result


def choose_settings(effort: str | Settings, observation: Observation) -> Settings:
    """Return the settings for one observation. Only this function depends on its operator.

    The result's `strength`, shrinks, `rehearse`, `first_sigma_to_deblur`, `initial_steps` and
    `view_downsampling` are final: the solver and the training use them as they are.
    """
    op, settings = observation.op, EFFORTS[effort] if isinstance(effort, str) else effort
    if not isinstance(op, Convolution) or observation.mask is not None:
        settings = settings.for_wide_gaps() if isinstance(effort, str) else settings
        return replace(settings, rehearse=False, first_sigma_to_deblur=0)
    pixel_count = math.prod(op.get_image_size(observation.y))
    if effort == "fast" and op.has_open_boundary and pixel_count > LARGE_PHOTO_PIXELS:
        settings = FAST_ON_LARGE_PHOTO

    # An upscaled estimate is blurrier than a denoised one, so it needs more downsampling.
    strength, factor = settings.strength, max(1, op.scale / 2) ** settings.shrink_exponent
    if op.is_identity:
        strength, factor = settings.strength_to_denoise, settings.shrink_to_denoise
    # Behind a blur, ADMM's errors are mostly noise, and the kernel may be wrong. With samples more
    # than two pixels apart, the training images are too small.
    can_simulate = op.is_builtin and op.period == 2 and not op.is_ill_conditioned
    return replace(
        settings,
        strength=strength,
        first_shrinks=tuple(factor * shrink for shrink in settings.first_shrinks),
        later_shrinks=tuple(factor * shrink for shrink in settings.later_shrinks),
        rehearse=settings.rehearse and can_simulate,
        first_sigma_to_deblur=settings.first_sigma_to_deblur if op.is_open_deblurring else 0,
        initial_steps=(
            settings.initial_steps if op.mosaic is None else settings.initial_steps_to_demosaic
        ),
        view_downsampling=max(settings.view_downsampling, op.scale / settings.view_spacing),
    )
