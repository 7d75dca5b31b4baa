"""``python -m fastgmm`` runs a program as Python would, but patched."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastgmm

PROGRAM = """
import json, pickle, sys
import neighbour

class Local:
    pass

pickle.dumps(Local())
print(json.dumps({"argv": sys.argv[1:], "name": __name__, "file": __file__, "path": sys.path[0]}))
if "fastgmm" in sys.modules:
    from sklearn.mixture import GaussianMixture
    print(GaussianMixture().fit([[0.0], [1.0]]).means_, "fastgmm.backends.numba" in sys.modules)
sys.exit(3)
"""


def python(folder, *args):
    environment = os.environ | {"PYTHONPATH": str(Path(fastgmm.__file__).parents[1])}
    return subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("folder", "program"), [(".", ["app/__main__.py"]), (".", ["app"]), ("app", ["-m", "program"])], ids=str
)
def test_the_program_sees_what_python_would_show_it(tmp_path, folder, program):
    (tmp_path / "app").mkdir()
    for name, text in [("__main__", PROGRAM), ("program", PROGRAM), ("neighbour", "")]:
        (tmp_path / "app" / f"{name}.py").write_text(text)
    command = [*program, "--", "-m", "--help", "two words"]
    plain, patched = python(tmp_path / folder, *command), python(tmp_path / folder, "-m", "fastgmm", *command)
    assert plain.returncode == patched.returncode == 3, patched.stderr
    assert patched.stdout == plain.stdout + "[[0.5]] True\n"


@pytest.mark.parametrize(
    ("args", "message"), [([], "usage"), (["absent.py"], "can't open file"), (["-m", "absent"], "No module named")]
)
def test_a_missing_program_is_reported_plainly(tmp_path, args, message):
    result = python(tmp_path, "-m", "fastgmm", *args)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
