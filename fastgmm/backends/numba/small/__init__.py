"""Kernels that serve a whole batch of small problems in one call. `core.small.SmallKernels` says what each promises."""

from .acceleration import Accelerating as accelerating
from .algebra import eigh, factors
from .partitions import partitions, regrouped
from .passes import Passes as passes

__all__ = ["accelerating", "eigh", "factors", "partitions", "passes", "regrouped"]
