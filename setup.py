"""Compile the kernels into the package, and describe it from the README. The rest of the build is in pyproject.toml.

The kernels are compiled for this CPU's register file, or with ``FASTGMM_BUILD=all`` for all of its architecture's.
"""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

BACKEND = Path("fastgmm/backends/numba")


def targets() -> dict[str, str]:
    """Return the register files to compile for, each with its instruction set."""
    target = runpy.run_path(str(BACKEND / "simd/target.py"))
    if (wanted := os.environ.get("FASTGMM_BUILD", "")) not in ("", "all"):
        raise ValueError(f'FASTGMM_BUILD must be "all" or unset, got {wanted!r}.')
    return target["instruction_sets"](platform.machine()) if wanted else {target["NAME"]: target["CPU"]}


def description() -> str:
    """Return the README for the package's metadata, where a link to a file would lead nowhere and so names the file."""
    text = Path("README.md").read_text(encoding="utf-8")
    text = re.sub(r"!\[[^]]*\]\((?!https?:)[^)]*\)\n*", "", text)  # pictures
    text = re.sub(r"\[([^]]*)\]\((?!https?:)([^)#]+)[^)]*\)", r"\1 (`\2`)", text)
    return f"{text}\nThe files named here are in the source distribution.\n"


class BuildWithKernels(build_py):
    def run(self) -> None:
        if self.editable_mode:  # its kernels may be edited, so they are compiled on demand
            return super().run()
        shutil.rmtree(Path(self.build_lib, "fastgmm"), ignore_errors=True)  # what an earlier build left
        super().run()
        for registers, cpu in targets().items():
            # With PYTHONSAFEPATH set, -m would not look in the working folder.
            environment = os.environ | {"FASTGMM_REGISTERS": registers, "FASTGMM_CPU": cpu, "PYTHONSAFEPATH": ""}
            command = [sys.executable, "-B", "-m", "fastgmm.backends.numba.build"]
            subprocess.run(command, cwd=self.build_lib, env=environment, check=True)


setup(
    cmdclass={"build_py": BuildWithKernels},
    long_description=description(),
    long_description_content_type="text/markdown",
    options={"bdist_wheel": {"plat_name": sysconfig.get_platform()}},  # the machine code suits any version of Python
)
