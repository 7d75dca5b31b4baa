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
    "families",
    "functions storage",
    "estimators reference",
    "patching selection many",
    "applications plot __main__",
    "loading",
]
"""From the bottom up. A package may import those on lower floors, but none that shares its own."""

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


def each_module(*folders):
    """Repeat a test for each module in these folders, or in all."""
    paths = [path for path in MODULES if not folders or path.relative_to(PACKAGE).parts[0] in folders]
    assert all((PACKAGE / folder).is_dir() for folder in folders)
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(PACKAGE).as_posix())


@each_module()
def test_imports_run_downward(path):
    home = path.relative_to(PACKAGE).with_suffix("").parts[0]
    for name in imports(path):
        root, _, rest = name.partition(".")
        if root == "fastgmm" and (part := rest.partition(".")[0]) not in (home, "", "__version__"):
            assert FLOOR[part] < FLOOR[home], name
            assert part != "backends", name
        assert root != "sklearn" or FLOOR[home] >= FLOOR["estimators"] or path.match("families/*/attributes.py"), name
        assert root != "torch" or path.is_relative_to(PACKAGE / "backends" / "torch"), name
        assert root not in ("numba", "llvmlite") or path.is_relative_to(PACKAGE / "backends" / "numba"), name


@each_module("fitting", "selection")
def test_fits_leave_the_values_of_the_rows_to_the_backend(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    assert not [node.lineno for node in nodes if isinstance(node, ast.Attribute) and node.attr == "X"]


@each_module("fitting", "storage", "many")
def test_general_code_names_no_family(path):
    assert not [name for name in imports(path) if name.startswith("fastgmm.families")]


@each_module("families")
def test_only_attributes_import_attributes(path):
    """So a family can be fitted without scikit-learn."""
    assert path.name == "attributes.py" or not [name for name in imports(path) if "attributes" in name.split(".")]


def test_the_reference_loads_neither_numba_nor_scikit_learn():
    script = (
        "import sys, fastgmm; fastgmm.reference.cluster_stats([1.0, 2.0], [0, 0]); "
        "print({'numba', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
