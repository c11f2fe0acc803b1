"""Render the estimators' training images: python scripts/render_images.py images.pt

Image number n depends only on the seed n, so tests and benchmarks use seeds above the count.
"""

import argparse
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import torch

from kanpnp.simulation.images import render_image

IMAGE_COUNT, IMAGE_SIZE = 2000, 256


def render_seeded_image(seed: int) -> np.ndarray:
    """Return 1 x 3 x IMAGE_SIZE x IMAGE_SIZE values in half precision."""
    return render_image(np.random.default_rng(seed), IMAGE_SIZE).half().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_file", type=Path)
    output_file = parser.parse_args().output_file
    with Pool(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        images = pool.map(render_seeded_image, range(IMAGE_COUNT), chunksize=20)
    torch.save(torch.from_numpy(np.concatenate(images)), output_file)


if __name__ == "__main__":
    main()
