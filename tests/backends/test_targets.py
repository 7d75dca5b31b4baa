"""Run the kernel tests again for other register files: in their own instructions, where this CPU has those."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastgmm.backends.numba.simd import target

FILES = [
    "test_kernels.py",
    "test_low_rank_kernels.py",
    "test_screening.py",
    "test_shortlists.py",
    "test_batches.py",
    "test_bisection.py",
    "test_build.py",
]
OPTIONS = ["-qx", "-p", "no:cacheprovider", "-m", "not native"]


def test_a_cpu_runs_a_register_file_only_if_it_has_all_its_instructions():
    for name, (_, features) in target.X86_LEVELS.items():
        assert next(iter(target.instruction_sets("AMD64", features))) == name
        assert all(name not in target.instruction_sets("x86_64", features - {lacking}) for lacking in features)
    assert target.instruction_sets("arm64", set()) == {"neon": "generic"}
    assert target.instruction_sets("riscv64", set()) == {"sse2": "generic"}


@pytest.mark.parametrize("name", [name for name in target.REGISTER_FILES if name != target.NAME])
def test_kernels_for(name):
    tests = [str(Path(__file__).with_name(name)) for name in FILES]
    script = (
        "import pytest; from fastgmm.backends.numba.simd import target; "
        f"assert target.NAME == {name!r}; raise SystemExit(pytest.main({[*OPTIONS, *tests]!r}))"
    )
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_", "FASTGMM_"))}
    run = subprocess.run(
        [sys.executable, "-c", script], env=inherited | {"FASTGMM_REGISTERS": name}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
