"""Specifications of the paper's tables and figures, and the runs that each requires."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from kanpnp.operators.convolution import BlurMosaic, Convolution, SuperResolution
from kanpnp.operators.kernels import gaussian_kernel

# The paper does not specify its kernels. These are from the examples of Delta-Prox, which it
# used. The boundary conditions are periodic and the observations are noise-free.
TASKS: dict[str, Convolution] = {
    **{f"x{s}": SuperResolution(s, gaussian_kernel(3, size=5), "periodic") for s in (2, 4, 8)},
    "joint": BlurMosaic(gaussian_kernel(5, size=15), "RGGB", "periodic"),
}
LINEAR_BASELINES = ("interpolation", "none")
SINGLE_SHOT_METHODS = ("n2s-ffdnet", "n2s-unet", "inr", "paper", "mlp", "kan")
DETERMINISTIC_METHODS = (*LINEAR_BASELINES, "tv", "bm3d", "ffdnet", "drunet")


class Run(NamedTuple):
    """One restoration. The field names are columns of runs.csv."""

    image: str
    crop: int  # the size of the square centre crop, or 0 for the full image
    task: str  # a key of TASKS
    method: str  # a value of `prior=`, or "interpolation"
    seed: int


@dataclass(frozen=True)
class TableSpec:
    """A results table: per task, one row per method and one column per image."""

    title: str
    tasks: tuple[str, ...]
    methods: tuple[str, ...]  # in addition to LINEAR_BASELINES
    seed_count: int = 1
    crop_size: int = 0
    max_images: int | None = None

    @property
    def all_methods(self) -> tuple[str, ...]:
        """The methods in row order."""
        return (*LINEAR_BASELINES, *self.methods)

    def list_cell_runs(self, image_name: str, task: str, method: str) -> list[Run]:
        """Return the runs of one cell: one per seed, or one for a deterministic method."""
        seed_count = 1 if method.partition(":")[0] in DETERMINISTIC_METHODS else self.seed_count
        return [Run(image_name, self.crop_size, task, method, seed) for seed in range(seed_count)]

    def list_runs(self, image_names: Sequence[str]) -> list[Run]:
        """Return the runs of all cells, for the first `max_images` of `image_names`."""
        cells = product(image_names[: self.max_images], self.tasks, self.all_methods)
        return [run for cell in cells for run in self.list_cell_runs(*cell)]


TABLES = {
    "1": TableSpec("Table 1: super-resolution", ("x2", "x4", "x8"), SINGLE_SHOT_METHODS),
    "2": TableSpec(
        "Table 2: joint demosaicing and deconvolution",
        ("joint",),
        ("tv", "drunet", "ffdnet", *SINGLE_SHOT_METHODS, "certified"),
    ),
    "3": TableSpec(
        "Table 3: basis functions", ("joint",), ("kan", "kan-fourier", "kan-symbolic"), seed_count=3
    ),
    # With 600 BM3D calls per image, one small crop limits the run time to minutes on two cores.
    "4": TableSpec(
        "Table 4: methods without a training set",
        ("x2", "x4"),
        ("bm3d", "bm3d:100", "bm3d:200", "dip:100", "dip:200", "paper", "kan"),
        crop_size=96,
        max_images=1,
    ),
    "seeds": TableSpec(
        "KAN versus MLP", ("x2", "joint"), ("inr", "paper", "mlp", "kan"), seed_count=3
    ),
}


class FigureSpec(NamedTuple):
    """A visual comparison of one table's methods on one task and image."""

    table_name: str  # a key of TABLES
    task: str
    image_index: int  # modulo the number of images

    def list_runs(self, image_names: Sequence[str]) -> list[Run]:
        """Return the seed-0 run of each method, on the selected one of `image_names`."""
        table, name = TABLES[self.table_name], image_names[self.image_index % len(image_names)]
        return [table.list_cell_runs(name, self.task, method)[0] for method in table.all_methods]


FIGURES = {
    "figure2": FigureSpec("1", "x2", 0),
    "figure3": FigureSpec("1", "x4", 2),
    "figure4": FigureSpec("2", "joint", 2),
    "figure5": FigureSpec("2", "joint", 0),
}
