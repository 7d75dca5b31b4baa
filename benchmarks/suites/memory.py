"""Memory. A process's peak is mostly libraries and data, so the bytes that one call allocates are tracked too."""

import tracemalloc
from collections.abc import Callable

from .cases import TYPICAL, WORKLOADS
from .models import api


def allocated(call: Callable[[], object]) -> int:
    """Return the most bytes that ``call`` holds at once. Kernels allocate nothing, so NumPy's count is complete."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Allocation:
    params = (["pixels", "speech", "speaker-model"], ["fit", "predict", "score_samples", "cluster_stats"])
    param_names = ("workload", "call")
    unit = "bytes"

    def setup(self, name: str, call: str) -> None:
        case, stats = WORKLOADS[name], api("cluster_stats")
        X, labels = case.data(), case.labels()
        model = api("GaussianMixture")(max_iter=1, n_jobs=1, **case.start()).fit(X)
        self.call = (lambda: stats(X, labels, n_jobs=1)) if call == "cluster_stats" else lambda: getattr(model, call)(X)
        self.call()

    def track_peak(self, *_: object) -> int:
        return allocated(self.call)


class OneRowBlocks:
    unit = "bytes"

    def setup(self) -> None:
        self.X = TYPICAL.but(n=30_000, d=1).data()
        self.model = api("GaussianMixture")(n_jobs=1).fit(self.X)
        self.model.score(self.X)

    def track_peak(self) -> int:
        return allocated(lambda: self.model.score(lambda: (row[None] for row in self.X)))


class Process:
    def setup_cache(self) -> None:
        """Compile in another process, so that the compiler's memory is not counted."""
        self.setup()
        self.peakmem_fit()

    def setup(self) -> None:
        case = TYPICAL.but(n=1_000_000, d=3)
        self.model, self.X = api("GaussianMixture")(max_iter=3, random_state=0, n_jobs=1, **case.model), case.data()

    def peakmem_fit(self) -> None:
        self.model.fit(self.X)
