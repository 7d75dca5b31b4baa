"""Show how an iteration's time and memory grow with rows, columns, components and threads."""

import argparse
from collections.abc import Sequence
from copy import copy

from joblib import cpu_count

from . import report, timing
from .report import figure, ms, table
from .suites.cases import TYPICAL, Case
from .suites.memory import allocated
from .suites.models import stepper

CORES = cpu_count()

SWEEPS = {
    "rows": [(TYPICAL.but(n=n), CORES) for n in (10**4, 10**5, 10**6, 10**7)],
    "columns": [(TYPICAL.but(d=d), CORES) for d in (1, 4, 16, 64, 128)],
    "components": [(TYPICAL.but(K=K), CORES) for K in (1, 4, 16, 64, 256, 1024)],
    "threads": [(TYPICAL.but(n=2 * 10**6), n) for n in sorted({CORES, *(2**i for i in range(CORES.bit_length()))})],
}


def measure(case: Case, threads: int) -> list[object]:
    """Return one line of a table."""
    model, X = stepper(case, threads), case.data()
    (seconds,) = timing.fastest(lambda: copy(model).fit(X))
    memory = allocated(lambda: copy(model).fit(X))
    return [case, threads, ms(seconds), f"{figure(seconds * 1e9 / len(X) / case.K)} ns", f"{figure(memory / 1e6)} MB"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command."""
    args = report.arguments(argparse.ArgumentParser(description=__doc__), SWEEPS, argv)
    header = ["Case", "Threads", "One iteration", "Per row and component", "Memory allocated"]
    for name in args.names:
        report.publish(args.page, f"growth-{name}", table(header, (measure(*point) for point in SWEEPS[name])))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
