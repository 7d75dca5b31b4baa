"""List and run the asv suites without asv."""

from collections.abc import Callable
from functools import partial
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple


class Benchmark(NamedTuple):
    """One method of a suite, with one choice of its parameters."""

    suite: Any
    method: str
    params: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.suite.__name__}.{self.method}({', '.join(map(str, self.params))})"

    def prepare(self) -> Callable[[], Any]:
        """Run ``setup``, and return the call to measure."""
        instance = self.suite()
        instance.setup(*self.params)
        return partial(getattr(instance, self.method), *self.params)


def benchmarks(*modules: ModuleType) -> list[Benchmark]:
    """Return every benchmark that asv would find in ``modules``."""
    return [
        Benchmark(suite, method, params)
        for module in modules
        for suite in vars(module).values()
        if isinstance(suite, type)
        for params in product(*getattr(suite, "params", ()))
        for method in dir(suite)
        if method.startswith(("time_", "timeraw_", "track_", "peakmem_"))
    ]
