"""The layers of docs/architecture.md: imports run downward, and only the top floors know scikit-learn."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastgmm

PACKAGE = Path(fastgmm.__file__).parent
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})

FLOORS = [
    "core",
    "backends data",
    "models",
    "fitting",
    "functions storage",
    "estimators reference",
    "patching loading selection many",
    "applications plot __main__",
]
FLOOR = {name: height for height, names in enumerate(FLOORS) for name in names.split()}


def imports(path):
    """Yield the full dotted name of everything that a module imports, at any depth."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_imports_run_downward(path):
    home = path.relative_to(PACKAGE).with_suffix("").parts[0]
    for name in imports(path):
        root, _, rest = name.partition(".")
        if root == "fastgmm" and (part := rest.partition(".")[0]) not in (home, "", "__version__"):
            assert FLOOR[part] < FLOOR[home], name
            assert part != "backends", name
        assert root != "sklearn" or FLOOR[home] >= FLOOR["estimators"], name
        assert root not in ("numba", "llvmlite") or path.is_relative_to(PACKAGE / "backends" / "numba"), name


def test_the_reference_loads_neither_numba_nor_scikit_learn():
    script = (
        "import sys, fastgmm; fastgmm.reference.cluster_stats([1.0, 2.0], [0, 0]); "
        "print({'numba', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
