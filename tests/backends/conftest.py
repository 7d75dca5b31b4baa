import numpy as np
import pytest

from fastgmm.backends.numba import program, routes


@pytest.fixture(scope="module")
def poisoned_scratch():
    """Start scratch memory as NaN, so that a kernel that relies on padding it did not write gives itself away."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program.aligned, "__defaults__", (lambda size, dtype: np.full(size, np.nan, dtype), np.float64))
        patch.setattr(routes, "CHECKING", 0)  # so that small problems take the fast routes too
        yield
