"""Ablation study of the default prior: python benchmarks/ablation.py --shake KERNEL

The images are crops of scikit-image's and scikit-learn's samples. All but one were held out from
hyperparameter tuning.
"""

import argparse
import copy
import math
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from tasks import Task, make_simulated_tasks
from torch import Tensor

import kanpnp as kp
from kanpnp.utils.muon import Muon


def load_task_images() -> dict[str, np.ndarray]:
    """Return one uint8 image per task name."""
    motorcycle = skimage.data.stereo_motorcycle()[0]
    return {
        "bicubic-x2": motorcycle[130:386, 300:556],
        "paper-x2": skimage.data.text()[:168, 60:380],
        "paper-x8": load_sample_image("flower.jpg")[80:336, 170:426],
        "paper-joint": skimage.data.immunohistochemistry()[:256, :256],
        "photo-x2": motorcycle[:256, 480:736],
        "photo-deblur": motorcycle[200:456, 60:316],
        "demosaic": skimage.data.rocket()[100:356, 192:448],
        # Not held out: the tuning set contains this image at a lower resolution.
        "paper-x4": skimage.data.brick()[256:, 256:],
    }


class AdamAdapter(Muon):
    """Adam with Muon's interface. It halves the learning rate, which gives better results."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self.adam = torch.optim.Adam(self.weights, betas=(0.9, 0.99))

    def step(self, gradients: Iterable[Tensor], rate: Tensor) -> None:
        for weights, gradient in zip(self.weights, gradients, strict=True):
            weights.grad = gradient
        self.adam.param_groups[0]["lr"] = rate.item() / 2
        self.adam.step()


# Ablations that require retraining: the prior, and the overrides of kp.Settings.
TRAINING_ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "no prior": ("none", {}),
    # Equal parameter count, a tuned learning rate, and more steps because each is faster.
    "MLP instead of KAN, equal time": ("mlp", {"rounds": (200, 750), "rate": 0.05}),
    "cubic splines": ("kan", {"degree": 3}),
    "no training on ADMM iterates": ("kan", {"rehearse": False}),
    "untied weights": ("kan", {"tied": False}),
    "Adam instead of Muon": ("kan", {"optimiser": AdamAdapter}),
    "one round, equal step count": ("kan", {"rounds": (sum(kp.Settings().rounds),)}),
    "training images not downsampled": ("kan", {"first_shrinks": (1,), "later_shrinks": (1,)}),
}
# Ablations that reuse the trained prior.
INFERENCE_ABLATIONS: dict[str, dict[str, Any]] = {
    "no NL-Ridge": {"regression_steps": 0},
    "no cycle spinning": {"views": False},
    "no multiscale cycle spinning": {"view_spacing": math.inf},
    "no clipping": {"clip": False},
    "no high initial sigma for deblurring": {"first_sigma_to_deblur": kp.Settings().strength.first},
    "no iterate averaging": {"average": False},
}


def zero_network_output(prior: Any) -> Any:
    """Return a copy of `prior` whose network outputs 0: soft thresholding of filter responses."""
    prior = copy.deepcopy(prior)
    for weights in prior.network.layers[-1].parameters():
        torch.nn.init.zeros_(weights)
    return prior


def run_ablations(
    tasks: dict[str, Task], paths: dict[str, list[Path]], keywords: list[str] | None, seed: int
) -> None:
    """Print the default's mean PSNR per task, then one row of PSNR differences per ablation.

    Args:
        tasks: The degradations by name.
        paths: Image files by task name, equally many for each task.
        keywords: Run only the ablations whose label contains one of these. None selects all.
        seed: The seed of `restore`.
    """
    cases = [(name, path) for name, task_paths in paths.items() for path in task_paths]

    def evaluate_variant(
        label: str, priors: list[Any], overrides: dict[str, Any], reference: np.ndarray | float = 0
    ) -> tuple[list[Any], np.ndarray]:
        # CPU only: CUDA graph capture does not support AdamAdapter.
        runs = [
            tasks[name]
            .make_trial(path)
            .run_restore(prior=prior, effort=kp.Settings(**overrides), seed=seed, device="cpu")
            for (name, path), prior in zip(cases, priors, strict=True)
        ]
        results, psnrs, seconds = zip(*runs, strict=True)
        means = np.reshape(psnrs, (len(paths), -1)).mean(1)
        cells = " | ".join(f"{x:.2f}" for x in [*(means - reference), np.mean(means - reference)])
        print(f"| {label} | {cells} | {np.mean(seconds):.1f} |", flush=True)
        return [result.prior for result in results], means

    print(f"| | {' | '.join(paths)} | Mean | Seconds |")
    trained_priors, default_psnrs = evaluate_variant("default", ["kan"] * len(cases), {})
    variants = {
        label: ([prior] * len(cases), overrides)
        for label, (prior, overrides) in TRAINING_ABLATIONS.items()
    }
    variants["network output set to zero"] = [*map(zero_network_output, trained_priors)], {}
    for label, overrides in INFERENCE_ABLATIONS.items():
        variants[label] = trained_priors, overrides
    for label, (priors, overrides) in variants.items():
        if not keywords or any(keyword in label for keyword in keywords):
            evaluate_variant(label, priors, overrides, default_psnrs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shake", required=True, help="a camera-shake kernel")
    parser.add_argument("--images", type=Path, help="run each task on this directory's PNG files")
    parser.add_argument("--tasks", nargs="+", default=list(load_task_images()))
    parser.add_argument("--only", nargs="+", metavar="WORD", help="rows whose label contains WORD")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    tasks = make_simulated_tasks(kp.load_kernel(args.shake))
    tasks["demosaic"] = Task(kp.BlurMosaic(), noise=0.002)
    tasks["light-blur"] = Task(kp.Blur(kp.gaussian_kernel(0.5)), noise=0.005)
    with TemporaryDirectory() as directory:
        for name, pixels in load_task_images().items():
            Image.fromarray(pixels).save(Path(directory, f"{name}.png"))
        user_paths = args.images and sorted(args.images.glob("*.png"))
        paths = {name: user_paths or [Path(directory, f"{name}.png")] for name in args.tasks}
        run_ablations(tasks, paths, args.only, args.seed)


if __name__ == "__main__":
    main()
