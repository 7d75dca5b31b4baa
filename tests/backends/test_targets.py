"""Run the kernel tests again for other CPUs and register files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastgmm.backends.numba.simd import target

HOST = target.FEATURES.split(",")

FILES = ["test_kernels.py", "test_low_rank_kernels.py", "test_screening.py", "test_shortlists.py", "test_batches.py"]
OPTIONS = ["-qx", "-p", "no:cacheprovider", "-m", "not native"]

# The CPU to compile for, its features, and the register file that the kernels should then choose.
CPUS = {"avx2": ("haswell", "+avx,+avx2,+fma"), "sse2": ("x86-64", "+sse2")}


def environment(name):
    if name in CPUS and set(CPUS[name][1].split(",")) <= set(HOST):
        return dict(zip(("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"), CPUS[name], strict=True))
    return {"FASTGMM_REGISTERS": name}  # this machine cannot run those instructions, but it can run their shapes


@pytest.mark.parametrize("name", [name for name in target.REGISTER_FILES if name != target.NAME])
def test_kernels_for(name):
    tests = [str(Path(__file__).with_name(name)) for name in FILES]
    script = (
        "import pytest; from fastgmm.backends.numba.simd import target; "
        f"assert target.NAME == {name!r}; raise SystemExit(pytest.main({[*OPTIONS, *tests]!r}))"
    )
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_", "FASTGMM_"))}
    run = subprocess.run(
        [sys.executable, "-c", script], env=inherited | environment(name), capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
