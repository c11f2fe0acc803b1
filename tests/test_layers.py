"""The package is layered: a module imports only from its own layer and from lower ones."""

import ast
from pathlib import Path

import pytest

import kanpnp

PACKAGE = Path(kanpnp.__file__).parent
LAYERS = [  # lowest first
    "utils",
    "operators",
    "simulation",
    "denoisers",
    "settings",
    "optim",
    "training",
    "baselines",
    "lipschitz",
    "estimation",
    "problems",
    "io",
    "registry",
    "restoration",
    "cli",
    "experiments",
    "teaching",
]


def find_imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, layer, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "kanpnp":
                    yield layer or "teaching"  # the public names come from every layer


def test_layer_list_covers_package():
    assert {path.stem for path in PACKAGE.iterdir() if path.name[0] not in "_."} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    paths = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert paths
    imports = [(path.name, imported) for path in paths for imported in find_imported_layers(path)]
    assert not [(name, imported) for name, imported in imports if imported not in allowed]
