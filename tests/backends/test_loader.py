"""Machine code loads when it is sound, never when it is damaged or stale, and is compiled once."""

import ast
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from processes import PACKAGE, run

from fastgmm.backends.numba import loader

BACKEND = PACKAGE / "backends" / "numba"

STATISTICS = """
import logging, sys, numpy as np, fastgmm
from fastgmm.backends.numba import loader

logging.basicConfig(stream=sys.stdout)
loader.BUILT /= "nothing"
loader.compiled = lambda *variant, compiled=loader.compiled: print("+") or compiled(*variant)
stats = fastgmm.cluster_stats(np.arange(6.0), [0, 0, 0, 1, 1, 1])
assert (stats.means.ravel().tolist(), stats.scatter.ravel().tolist()) == ([1, 4], [2, 2])
"""


def compiles(folder, **variables):
    """Check the statistics of a new process that caches in ``folder``, and return how many kernels it compiled."""
    return run(STATISTICS, NUMBA_CACHE_DIR=str(folder), **variables).splitlines().count("+")


def test_workers_share_one_compilation_and_later_ones_repeat_only_what_was_damaged(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        count = sum(pool.map(compiles, [tmp_path] * 3))
    files = list(tmp_path.rglob("*.kernel"))
    assert count == len(files) > 1
    damaged = bytearray(files[0].read_bytes())
    damaged[len(damaged) // 2] ^= 1
    files[0].write_bytes(damaged)
    printed = run(STATISTICS, NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.splitlines().count("+") == printed.count("is compiling kernels") == 1
    assert run(STATISTICS, "print('numba' in sys.modules)", NUMBA_CACHE_DIR=str(tmp_path)) == "False"


def test_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop the superuser
    assert compiles(tmp_path / "file") > 1


@pytest.mark.skipif(os.name == "nt", reason="Windows does not look for a home in the password database")
def test_a_user_with_no_home(tmp_path):
    homeless = f"import os, pwd, fastgmm; pwd.getpwuid = {{}}.__getitem__; os.chdir({str(tmp_path)!r})"
    assert "+" in run(homeless, STATISTICS, HOME=None, XDG_CACHE_HOME=None, NUMBA_CACHE_DIR=None).splitlines()
    assert not list(tmp_path.iterdir())


def test_a_worker_that_was_suspended_while_compiling_does_not_hold_up_others(tmp_path):
    compiles(tmp_path)
    (file := next(tmp_path.rglob("*.kernel"))).unlink()
    impatient = "from fastgmm.backends.numba import loader; loader.LONGEST_WAIT = 0.1"
    with FileLock(file.with_suffix(".lock")):
        assert run(impatient, STATISTICS, NUMBA_CACHE_DIR=str(tmp_path)).splitlines().count("+") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_a_system_that_forbids_executable_memory_gives_an_error():
    script = """
        import ctypes, numpy as np, fastgmm
        PR_SET_MDWE = 65
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0:
            try:
                print(fastgmm.cluster_stats(np.arange(6.0), [0, 0, 0, 1, 1, 1]))
            except OSError as error:
                print(error)
    """
    if not (printed := run(script)):
        pytest.skip("Linux can forbid this from version 6.3")
    assert "executable memory" in printed


def test_the_users_settings_for_numba_do_not_change_the_code(tmp_path):
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_OPT": "0", "NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"}
    assert compiles(tmp_path / "usual") == compiles(tmp_path / "unusual", **settings) > 1
    usual, unusual = ({f.name: f.read_bytes() for f in folder.rglob("*.kernel")} for folder in tmp_path.iterdir())
    assert usual == unusual


@pytest.mark.parametrize("kept", [0, 10, 32, 40])
def test_a_truncated_file_is_not_read(tmp_path, kept):
    loader.write(tmp_path / "a", b"some machine code")
    assert loader.read(tmp_path / "a") == b"some machine code"
    os.truncate(tmp_path / "a", kept)
    assert loader.read(tmp_path / "a") is None


@pytest.mark.parametrize("other", ["old/b", "new/a"])
def test_a_file_under_another_name_is_not_read(tmp_path, other):
    loader.write(tmp_path / "old/a", b"code")
    os.renames(tmp_path / "old/a", tmp_path / other)
    assert loader.read(tmp_path / other) is None


@pytest.mark.parametrize("name", ["NAME", "CPU"])
def test_the_folder_follows_the_target(name, monkeypatch):
    before = loader.folder_name()
    monkeypatch.setattr(loader.target, name, "another")
    assert loader.folder_name.__wrapped__() != before


def test_the_folder_follows_every_file_that_is_compiled(tmp_path, monkeypatch):
    names = [loader.folder_name()]
    copy = shutil.copytree(BACKEND, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(loader, "BACKEND", copy)
    assert names == [loader.folder_name.__wrapped__()]
    for file in [copy / "compiler.py", *copy.glob("kernels/*.py"), *copy.glob("simd/*.py")]:
        file.write_bytes(file.read_bytes().swapcase())
        names.append(loader.folder_name.__wrapped__())
    assert len(set(names)) == len(names) > 1 + len(list(BACKEND.glob("kernels/*.py"))) > 10


def test_kernels_import_nothing_of_ours_that_the_folder_does_not_follow():
    for file in [*BACKEND.glob("kernels/*.py"), *BACKEND.glob("simd/*.py")]:
        imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            package = (node.module or "").partition(".")[0]
            assert package != "fastgmm" and (node.level < 2 or (node.level, package) == (2, "simd")), file
