"""Observers that tell the user how a fit is going."""

from time import perf_counter
from typing import Any

from ..extras import require
from ..fitting.em import Search


class Verbose:
    """scikit-learn's ``verbose`` text."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def began(self, search: Search) -> None:
        self._model._print_verbose_msg_init_beg(search.n_finished)

    def stepped(self, search: Search, change: float) -> None:
        assert search.current is not None
        self._model._print_verbose_msg_iter_end(len(search.current.bounds), change)

    def ended(self, search: Search) -> None:
        assert search.current is not None
        if search.current.bounds:
            self._model._print_verbose_msg_init_end(search.current.bound, search.current.converged)


class ProgressBar:
    """A tqdm bar with the lower bound, its last change, and the rows per second of the last pass."""

    def __init__(self, max_iter: int, n_init: int, n_rows: int) -> None:
        self._bar = require("tqdm.auto", "progress").tqdm(total=max_iter, unit="pass")
        self._n_init, self._n_rows = n_init, n_rows

    def began(self, search: Search) -> None:
        self._bar.reset()
        self._bar.set_description(f"EM {search.n_finished + 1}/{self._n_init}" if self._n_init > 1 else "EM")
        self._bar.set_postfix_str("", refresh=False)
        self._bar.n = len(search.current.bounds) if search.current else 0
        self._last = perf_counter()

    def stepped(self, search: Search, change: float) -> None:
        assert search.current is not None
        before, self._last = self._last, perf_counter()
        rate = self._n_rows / (self._last - before)
        text = f"log-likelihood={search.current.bound:.6g}, change={change:.2g}, {self._bar.format_sizeof(rate)} rows/s"
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update()

    def ended(self, search: Search) -> None:
        self._bar.refresh()

    def close(self) -> None:
        """Leave the last state on the screen."""
        self._bar.close()
