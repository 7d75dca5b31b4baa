"""What a source distribution holds and says, and what a user hears whose optional library is too old."""

import re
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from processes import run

from fastgmm import GaussianMixture

ROOT = Path(__file__).parents[1]
FOLDERS = ["benchmarks", "docs", "fastgmm", "tests"]


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Return a copy of the project, and the contents of each file in the source distribution that is built from it."""
    source = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, source)
    name = run("from setuptools.build_meta import build_sdist; print(build_sdist('.'))", root=source).split()[-1]
    with tarfile.open(source / name) as archive:
        files = [member for member in archive if member.isfile()]
        return source, {member.name.partition("/")[2]: archive.extractfile(member).read() for member in files}


def test_an_sdist_holds_the_tests_and_all_that_they_read(sdist):
    source, files = sdist
    wanted = {path.relative_to(source).as_posix() for name in FOLDERS for path in source.glob(f"{name}/**/*.*")}
    assert {name for name in wanted if (source / name).is_file()} | {"CHANGELOG.md", "mkdocs.yml"} <= files.keys()


def test_the_description_names_files_of_the_sdist_and_has_no_dead_link(sdist):
    files = sdist[1]
    description = files["PKG-INFO"].decode()
    assert re.findall(r"\]\((?!https?:)[^)]*\)", description) == []
    named = set(re.findall(r"\(`(\S+\.md)`\)", description))
    assert "docs/walk-through.md" in named and named <= files.keys()


def test_an_old_dask_is_refused_by_name(monkeypatch):
    rows = pytest.importorskip("dask.array").from_array(np.eye(3))
    monkeypatch.setitem(sys.modules, "dask.task_spec", None)
    monkeypatch.delitem(sys.modules, "fastgmm.data.distributed", raising=False)
    with pytest.raises(ImportError, match=r"needs Dask 2025\.1 or later"):
        GaussianMixture().fit(rows)


def test_an_old_polars_is_refused_by_name(monkeypatch, tmp_path):
    rows = pytest.importorskip("polars").LazyFrame({"a": [1.0, 2, 4]})
    model = GaussianMixture().fit(rows)
    monkeypatch.delattr(type(rows), "collect_batches")
    for call in (model.fit, lambda rows: model.annotate(rows, output=tmp_path / "out.parquet")):
        with pytest.raises(ImportError, match=r"needs Polars 1\.34 or later"):
            call(rows)
