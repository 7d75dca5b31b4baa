"""Run a script or module with scikit-learn's mixtures patched: ``python -m fastgmm script.py args``."""

import argparse
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import fastgmm


def main() -> None:
    """Patch, then hand over to the program as Python itself would."""
    parser = argparse.ArgumentParser(prog="python -m fastgmm", description=__doc__)
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module, not a script")
    parser.add_argument("program", help="the script or module to run")
    parser.add_argument("args", nargs="*", default=[], help="passed on to the program")
    own = 2 + (sys.argv[1:2] == ["-m"])  # argparse would swallow a "--" that is meant for the program
    options, sys.argv = parser.parse_args(sys.argv[1:own]), sys.argv[own - 1 :]
    script = Path(options.program).absolute()
    if options.module and not find_spec(options.program.partition(".")[0]):
        parser.error(f"No module named {options.program}")
    if not options.module and not script.exists():
        parser.error(f"can't open file {options.program!r}")
    fastgmm.patch()
    if options.module:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = str(script if script.is_dir() else script.resolve().parent)
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
