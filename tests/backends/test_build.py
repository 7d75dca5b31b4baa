"""A built package holds every kernel that a fit can ask for. `conftest.py` checks the same for those of each test."""

import shutil
import zipfile
from itertools import product

import pytest
from processes import PACKAGE, run

from fastgmm.backends.numba import (
    assignments,
    build,
    equal_rows,
    estep,
    evaluation,
    groups,
    kmeans,
    loader,
    program,
    screening,
    sketching,
    skipping,
)
from fastgmm.backends.numba.densities import DENSITIES, WithErrors, WithNoise
from fastgmm.core.covariance import Diagonal, Full, Spherical
from fastgmm.core.rows import DOUBLE, SINGLE
from fastgmm.core.scatter import DIAG, FULL, POOLED


def plans(dtype, d, K):
    """Yield each function that assembles a program, with arguments for rows of this type and width."""
    yield equal_rows._program, d
    yield sketching._sketch_program, dtype, d, K, 4, True, True
    yield from [(kmeans._for_hamerly, dtype, d, K), (kmeans._for_codes, dtype, d, K)]
    yield kmeans._for_seeding, dtype, d, K, 64
    for scatter in (DIAG, FULL, POOLED):
        yield assignments._for_labels, dtype, d, range(K), scatter
        yield assignments._for_responsibilities, d, K, scatter
    for form, options in DENSITIES.items():
        scatter = form.scatter if form.scatter in (DIAG, FULL) else POOLED
        for densities in filter(None, [options.complete, options.whitened, options.shifted]):
            yield estep.program_for, dtype, densities, d, K, scatter, True, True, False, ()
            yield groups._program, dtype, densities, d, K, scatter.matrices
        if options.shortlisted:
            yield skipping._program, dtype, options.shortlisted, d, K, scatter, 768, 2
        if form in (Full, Diagonal, Spherical):
            yield screening._program, dtype, options.shifted or options.complete, d, K, scatter
        for densities in (WithNoise(options.incomplete, True), WithErrors(scatter.matrices, d % 2)):
            yield estep.program_for, DOUBLE, densities, d, K, scatter, False, False, False, ()
    for output in evaluation.STEPS:
        yield evaluation._program, DOUBLE, DENSITIES[Full].incomplete, d, K, output
        if output != "imputed":
            yield evaluation._program, dtype, DENSITIES[Full].complete, d, K, output


def test_the_planners_ask_only_for_variants_that_are_built(monkeypatch):
    asked = set()
    monkeypatch.setattr(program, "address_of", lambda *variant: asked.add(loader.variant_name(*variant)) or 1)
    for dtype, d in product((SINGLE, DOUBLE), [*range(1, 42), 49, 64, 100, 257, 383, 768, 1001, 4096]):
        for planner, *arguments in plans(dtype, d, K=500 if d % 2 == (dtype == SINGLE) else 2):
            planner.__wrapped__(*arguments)
    assert not asked - build.variants().keys()
    assert len(asked) > len(build.variants()) / 2


FIT = """
import sys, numpy as np, fastgmm
X = np.random.default_rng(0).normal(size=(30_000, 7)) + np.arange(30_000)[:, None] % 3
print(fastgmm.GaussianMixture(3, random_state=0).fit(X).means_.tolist())
"""


@pytest.mark.native
def test_a_wheel_fits_without_a_compiler_and_gives_the_same_bits(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(PACKAGE, source / "fastgmm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(PACKAGE.parent / name, source)
    name = run("from setuptools.build_meta import build_wheel; print(build_wheel('.'))", root=source).split()[-1]
    assert "-py3-none-" in name and not name.endswith("-any.whl")
    zipfile.ZipFile(source / name).extractall(installed)
    assert {file.stem for file in installed.rglob("*.kernel")} == build.variants().keys()
    check = f"assert 'numba' not in sys.modules and fastgmm.__file__.startswith({str(installed)!r})"
    assert run(FIT, check, root=installed, NUMBA_CACHE_DIR=str(tmp_path / "empty")) == run(FIT)
