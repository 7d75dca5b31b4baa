"""Memory. A process's peak is mostly libraries and data, so the bytes that one call allocates are tracked too."""

import tracemalloc
from collections.abc import Callable

from . import jobs
from .cases import SKLEARN_SETTINGS, TYPICAL, WORKLOADS


def allocated(call: Callable[[], object]) -> int:
    """Return the most bytes that ``call`` holds at once. Kernels allocate nothing, so NumPy's count is complete."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Allocation:
    params = (["pixels", "spectra", "codebook"], ["fit", "predict", "score_samples", "cluster_stats"])
    param_names = ("workload", "call")
    unit = "bytes"

    def setup(self, name: str, call: str) -> None:
        case = WORKLOADS[name]
        self.call = jobs.cluster_stats(case) if call == "cluster_stats" else jobs.query(case, call)
        self.call()

    def track_peak(self, *_: object) -> int:
        return allocated(self.call)


class OneRowBlocks:
    unit = "bytes"

    def setup(self) -> None:
        self.X = TYPICAL.but(n=30_000, d=1).data()
        self.model = jobs.estimator(**SKLEARN_SETTINGS).fit(self.X)
        self.model.score(self.X)

    def track_peak(self) -> int:
        return allocated(lambda: self.model.score(lambda: (row[None] for row in self.X)))


class Process:
    def setup_cache(self) -> None:
        """Compile in another process, so that the compiler's memory is not counted."""
        self.setup()
        self.peakmem_fit()

    def setup(self) -> None:
        self.call = jobs.stock_fit(TYPICAL.but(n=1_000_000, d=3), max_iter=3)

    def peakmem_fit(self) -> None:
        self.call()
