"""Checks for notebook 05."""

from functools import partial
from itertools import product, starmap

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.teaching.exercises import Answer, exercise, expect, is_close
from kanpnp.utils.filters import make_dct_filters


@exercise
def hard_threshold(answer: Answer) -> None:
    for size, t in [(3, 0.6), (4, 1.1)]:
        bank, v = make_dct_filters(1, size, size**2 - 2), 1 + torch.randn(1, 1, 9, 12)
        hard, soft, projection, patch_count = torch.zeros(4, *v.shape)
        for top, left in product(range(10 - size), range(13 - size)):
            patch = (..., slice(top, top + size), slice(left, left + size))
            responses = (bank * v[patch]).sum((1, 2, 3), keepdim=True)
            hard[patch] += (responses * (responses.abs() < t) * bank).sum(0)
            soft[patch] += (responses.clamp(-t, t) * bank).sum(0)
            projection[patch] += (responses * bank).sum(0)
            patch_count[patch] += 1

        actual, expected = answer(v.clone(), bank.clone(), t), v - hard / patch_count
        if is_close(actual, expected):
            continue
        expect(
            not is_close(actual, v - soft / patch_count),
            "That clips. Leave a large response alone.",
        )
        expect(not is_close(actual, hard / patch_count), "That is the noise. Subtract it from v.")
        expect(
            not is_close(actual, v - hard / size**2),
            "The middle is right, and the border is not. Count the patches that cover each pixel.",
        )
        expect(
            not is_close(actual, (projection - hard) / patch_count),
            "That rebuilds v from the large responses. The bank is not complete, so subtract the "
            "small ones from v instead.",
        )
        expect(False, "Compare each response's size with t, and average over the patches.")


@exercise
def noise_after_shrinking(answer: Answer) -> None:
    bicubic = partial(F.interpolate, size=(4, 5), mode="bicubic", antialias=True)
    for resize, size, sigma in [(bicubic, 9, 0.2), (partial(F.avg_pool2d, kernel_size=2), 6, 3.0)]:
        weights = resize(torch.eye(size**2).view(-1, 1, size, size))[:, 0]
        actual, expected = answer(resize, size, sigma), sigma * weights.norm(dim=0)
        expect(not is_close(actual, expected**2), "That is the variance. Take its square root.")
        expect(not is_close(actual, expected / sigma), "That is right for sigma = 1. Now scale it.")
        expect(
            is_close(actual, expected),
            "Variances add, and a weight scales a variance by its square. Resizing an image with "
            "one white pixel gives that pixel's weights exactly.",
        )


@exercise
def self_ensemble(answer: Answer) -> None:
    v = torch.rand(1, 1, 6, 8)
    expect(
        is_close(answer(lambda image, sigma: image * sigma, v.clone(), 0.5), v / 2),
        "A denoiser that treats each pixel alike should give its usual answer. Pass sigma on, undo "
        "the margin and the turn, and take the mean.",
    )

    def apply_spatial_gain(image: Tensor, sigma: float) -> Tensor:
        return image * torch.arange(image[0].numel()).view(image.shape[1:]).sin()

    def denoise_transformed(rotation_count: int, margin: int) -> Tensor:
        image = F.pad(v, [margin] * 4).rot90(
            rotation_count, (2, 3)
        )  # the padding's values have no effect
        return F.pad(apply_spatial_gain(image, 0.1).rot90(-rotation_count, (2, 3)), [-margin] * 4)

    expect(
        is_close(
            answer(apply_spatial_gain, v.clone(), 0.1),
            sum(starmap(denoise_transformed, product(range(4), (0, 1)))) / 8,
        ),
        "Some views are missing. There are eight: four turns, each with and without the margin.",
    )
