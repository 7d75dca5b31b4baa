"""Refuse a model that cannot fit in memory, before any row is read."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from .rows import GRAIN
from .scatter import Scatter
from .threads import HELD_PER_THREAD, thread_count

COPIES = 8
"""Arrays as large as the covariances that a fit on one thread holds: statistics, factors and their temporaries."""

SMALL = 2**20
"""Bytes of covariances below which the system is not asked, because that takes longer than a small fit."""


def container_limit(root: Path = Path("/")) -> float:
    """Return the bytes that this process's Linux control groups allow, or infinity."""
    limits = [np.inf]
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            for folder in (Path(group), *Path(group).parents):  # a group is bound by those above it
                with suppress(OSError, ValueError):  # no such file, or it says "max"
                    limits.append(int(Path(f"{root}/sys/fs/cgroup/{controllers}/{folder}/{name}").read_text()))
    return min(limits)


def _is_available(n_bytes: int) -> bool:
    try:
        np.empty(n_bytes, np.uint8)  # never touched, so this only asks the system
    except (MemoryError, ValueError):
        return False
    return n_bytes <= container_limit()


def check_size(
    n_components: int, n_features: int, scatter: Scatter, n_jobs: int | None, n_rows: int | None = None
) -> None:
    """Raise MemoryError if a fit would not fit. Give ``n_rows`` if it is known: few rows occupy few threads."""
    size = 8 * (1 if scatter.pooled else int(n_components)) * int(n_features) ** (2 if scatter.matrices else 1)
    if size < SMALL:
        return
    n_threads = thread_count(n_jobs)
    held = HELD_PER_THREAD * n_threads if n_threads > 1 else 0  # statistics of blocks that wait to be added
    needed = size * (COPIES + (held if n_rows is None else min(held, n_rows // GRAIN)))
    if _is_available(needed):
        return
    remedy = "Use fewer components or columns" + (', or a "diag" or "tied" model.' if scatter.matrices else ".")
    if _is_available(size * COPIES):
        remedy = f"Lower n_jobs: with n_jobs=1 it takes about {size * COPIES / 1e9:,.1f} GB."
    raise MemoryError(
        f"The covariances of {n_components} components in {n_features} dimensions take {size / 1e9:,.1f} GB, and "
        f"fitting them with n_jobs={n_threads} about {needed / 1e9:,.1f} GB, which this machine or container cannot "
        f"provide. {remedy}"
    )


def check_groups_size(n_groups: int, n_components: int, n_features: int, scatter: Scatter) -> None:
    """Raise MemoryError if the statistics of so many groups would not fit."""
    size = 8 * n_groups * int(n_components) * int(n_features) * (1 + (int(n_features) if scatter.matrices else 1))
    if size > 2**28 and not _is_available(size):
        raise MemoryError(
            f"The statistics of {n_groups:,} groups take {size / 1e9:,.1f} GB, which this machine or container cannot "
            "provide. Take fewer groups at a time" + (', or give scatter="diag".' if scatter.matrices else ".")
        )
