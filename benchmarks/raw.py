"""Compare a developed RAW file with LibRaw's own result: python benchmarks/raw.py RAW IMAGE"""

import argparse

import numpy as np
import rawpy
from scipy.ndimage import gaussian_filter
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.measure import block_reduce

import kanpnp as kp

BLOCK_SIZE = 16


def reduce_blocks(image: np.ndarray, statistic: object) -> np.ndarray:
    height, width = (length // BLOCK_SIZE * BLOCK_SIZE for length in image.shape[:2])
    return block_reduce(image[:height, :width], (BLOCK_SIZE, BLOCK_SIZE, 1), statistic)


def compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    return np.hypot(*np.gradient(gaussian_filter(rgb2lab(image)[..., 0], 1.5)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw")
    parser.add_argument("image", help="the output of kanpnp demosaic")
    args = parser.parse_args()
    with rawpy.imread(args.raw) as raw:
        libraw = raw.postprocess(use_camera_wb=True, gamma=(2.4, 12.92), output_bps=16) / 65535
    restored = kp.load_image(args.image)[0].permute(1, 2, 0).double().numpy()

    gradient = compute_gradient_magnitude(libraw)
    is_edge = gradient > np.quantile(gradient, 0.97)
    block_gradient = reduce_blocks(gradient[..., None], np.mean)[..., 0]
    is_homogeneous = block_gradient < np.median(block_gradient)
    colours = (rgb2lab(reduce_blocks(image, np.mean)) for image in (restored, libraw))
    print(f"colour difference (CIEDE2000): {deltaE_ciede2000(*colours).mean():.2f}")
    for name, image in (("LibRaw", libraw), ("kanpnp", restored)):
        chroma = rgb2lab(image)[..., 1:]
        fringes = np.linalg.norm(chroma - gaussian_filter(chroma, (2, 2, 0)), axis=2)[is_edge]
        noise = 255 * reduce_blocks(image, np.std)[is_homogeneous].mean()
        slope = compute_gradient_magnitude(image)[is_edge].mean()
        print(f"{name}: noise {noise:.2f}, fringes {fringes.mean():.2f}, edge slope {slope:.2f}")


if __name__ == "__main__":
    main()
