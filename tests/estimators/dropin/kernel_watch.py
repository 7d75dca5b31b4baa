"""Proof that the compiled kernels ran, without replacing anything."""

import os
import sys
import threading
from contextlib import contextmanager

from fastgmm import GaussianMixture
from fastgmm.backends.numba.program import call


@contextmanager
def kernel_runs():
    """Collect one entry for each call that this thread makes to compiled code."""
    runs, previous, code = [], sys.getprofile(), call.__code__
    sys.setprofile(lambda frame, event, _: runs.append(1) if frame.f_code is code and event == "call" else None)
    try:
        yield runs
    finally:
        sys.setprofile(previous)


def on_kernels(function, *args, **kwargs):
    """Return the result of a call that must reach the kernels."""
    with kernel_runs() as runs:
        result = function(*args, **kwargs)
    assert runs, f"{function} ran no kernel"
    return result


class Witness(GaussianMixture):
    """Fails unless its fit runs on the kernels, and remembers where that was."""

    def fit(self, X, y=None, sample_weight=None):
        on_kernels(super().fit, X, y, sample_weight)
        self.worker_ = os.getpid(), threading.current_thread() is threading.main_thread()
        return self
