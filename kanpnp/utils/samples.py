"""Sample photos: crops of the public-domain and CC0 ones that ship inside scikit-image."""

import numpy as np
import skimage.data
import torch
from torch import Tensor

from kanpnp.utils.validation import check_choice

SIDE = 256  # pixels
CORNERS = {  # (top, left) of each crop
    "astronaut": (20, 100),
    "camera": (60, 130),  # grey
    "chelsea": (20, 100),
    "coffee": (60, 170),
    "rocket": (150, 200),
}


def sample_image(name: str = "astronaut") -> Tensor:
    """Return a 1 x C x 256 x 256 photo, with no download.

    `name` is "astronaut", "camera" (grey), "chelsea", "coffee" or "rocket".

    >>> sample_image().shape
    torch.Size([1, 3, 256, 256])
    """
    check_choice("name", name, CORNERS)
    top, left = CORNERS[name]
    crop = np.atleast_3d(getattr(skimage.data, name)())[top : top + SIDE, left : left + SIDE]
    return torch.from_numpy(crop / np.float32(255)).permute(2, 0, 1)[None].contiguous()
