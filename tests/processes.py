"""Run scripts in fresh Python processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import fastgmm

PACKAGE = Path(fastgmm.__file__).parent


@contextmanager
def started(script, root=PACKAGE.parent, **variables):
    """A Python process that imports the package under ``root``. A variable set to None is removed."""
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def run(*parts, **settings):
    """Return what the parts of a script print. ``settings`` are those of `started`."""
    with started("\n".join(map(dedent, parts)), **settings) as process:
        text = process.communicate(timeout=240)[0]
        assert process.returncode == 0
        return text.strip()
