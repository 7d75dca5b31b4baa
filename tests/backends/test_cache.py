"""The cache of machine code loads when it is sound, and never when it is damaged or stale."""

import ast
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite
import numba
import pytest
from processes import PACKAGE, run

from fastgmm.backends.numba import compiler

BACKEND = PACKAGE / "backends" / "numba"

STATISTICS = """
import json, numba, numpy as np, fastgmm

compiled, cfunc = [], numba.cfunc
numba.cfunc = lambda *args, **kwargs: compiled.append(1) or cfunc(*args, **kwargs)
stats = fastgmm.cluster_stats(np.arange(6.0), [0, 0, 0, 1, 1, 1])
print(json.dumps([stats.means.ravel().tolist(), stats.scatter.ravel().tolist(), len(compiled)]))
"""


def compiles(folder):
    """Check the statistics of a new process that caches in ``folder``, and return how many kernels it compiled."""
    elsewhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(folder / "home"))
    means, scatter, count = json.loads(run(STATISTICS, NUMBA_CACHE_DIR=str(folder), **elsewhere))
    assert (means, scatter) == ([1, 4], [2, 2])
    return count


def test_later_processes_compile_only_what_was_damaged(tmp_path):
    count, files = compiles(tmp_path), list(tmp_path.rglob("*.kernel"))
    assert count == len(files) > 1
    damaged = bytearray(files[0].read_bytes())
    damaged[len(damaged) // 2] ^= 1
    files[0].write_bytes(damaged)
    assert compiles(tmp_path) == 1
    assert compiles(tmp_path) == 0


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The two places of the cache, empty."""
    places = tmp_path / "first", tmp_path / "second"
    monkeypatch.setattr(compiler, "_paths", lambda name: [place / name for place in places])
    return places


@pytest.mark.parametrize("kept", [0, 10, 32, 40])
def test_a_truncated_file_is_not_read(folders, kept):
    compiler.write_cached("a", b"some machine code")
    os.truncate(folders[0] / "a", kept)
    assert compiler.read_cached("a") is None


def test_a_file_under_another_name_is_not_read(folders):
    compiler.write_cached("a", b"code")
    (folders[0] / "a").rename(folders[0] / "b")
    assert compiler.read_cached("b") is None


def test_a_read_only_cache_is_read_and_new_kernels_go_elsewhere(folders, monkeypatch):
    def write_bytes(path, content, write=Path.write_bytes):  # permissions would not stop the superuser
        if path.parent == folders[0]:
            raise PermissionError(path)
        return write(path, content)

    compiler.write_cached("a", b"old")
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    compiler.write_cached("b", b"new")
    assert (compiler.read_cached("a"), compiler.read_cached("b")) == (b"old", b"new")
    assert [os.listdir(folder) for folder in folders] == [["a"], ["b"]]


def test_nowhere_to_write(folders):
    for folder in folders:
        folder.touch()  # a file where the folder should be
    compiler.write_cached("a", b"code")
    assert compiler.read_cached("a") is None


def test_readers_see_a_whole_file_while_others_write_it(folders):
    versions = [bytes([i]) * 10**5 * (i + 1) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert set(
            pool.map(lambda code: compiler.write_cached("a", code) or compiler.read_cached("a"), versions * 8)
        ) <= set(versions)
    assert os.listdir(folders[0]) == ["a"]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba.config, "OPT", 0),
        (numba.config, "LOOP_VECTORIZE", 0),
        (numba, "__version__", "0"),
        (llvmlite, "__version__", "0"),
        (compiler.target, "NAME", "another"),
    ],
)
def test_the_digest_follows_the_compiler_and_its_settings(owner, name, value, monkeypatch):
    before = compiler.digest.__wrapped__()
    monkeypatch.setattr(owner, name, value)
    assert compiler.digest.__wrapped__() != before


def test_the_digest_follows_every_file_that_is_compiled(tmp_path, monkeypatch):
    copy = shutil.copytree(BACKEND, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(compiler, "files", lambda _: copy)
    digests = [compiler.digest.__wrapped__()]
    assert digests == [compiler.digest()]
    for file in [copy / "compiler.py", *copy.glob("kernels/*.py"), *copy.glob("simd/*.py")]:
        file.write_bytes(file.read_bytes().swapcase())
        digests.append(compiler.digest.__wrapped__())
    assert len(set(digests)) == len(digests) > 1 + len(list(BACKEND.glob("kernels/*.py"))) > 10


def test_kernels_import_nothing_of_ours_that_the_digest_leaves_out():
    for file in [*BACKEND.glob("kernels/*.py"), *BACKEND.glob("simd/*.py")]:
        imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            package = (node.module or "").partition(".")[0]
            assert package != "fastgmm" and (node.level < 2 or (node.level, package) == (2, "simd")), file
