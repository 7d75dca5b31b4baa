"""Execute the GPU benchmark on CPU tensors at a small size, without judging time."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_the_command_runs() -> None:
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "benchmarks.gpu", "0", "1", "--device", "cpu", "--scale", "0.00003"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "scikit-learn's array API" in printed and "beside the CPU's" in printed and "nan" not in printed
