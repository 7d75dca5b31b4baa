"""Fits of a file, of a stream and on Dask."""

import tempfile
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from ..suites import jobs
from ..suites.cases import BLOCK, is_trial, scaled
from ..suites.memory import allocated
from . import floors
from .report import Section, duration, figure
from .timing import fastest


def _memory(out: Section, what: str, call: jobs.Call) -> None:
    out.row(f"{what}: most memory allocated", f"{figure(megabytes := allocated(call) / 1e6)} MB")
    out.judged(f"{what}: MB", floors.memory(megabytes, target=300))


def _share(out: Section, what: str, share: float) -> None:
    out.row(what, f"{share:.0%} of the speed")
    out.judged(f"{what}: share of the speed", floors.speed(share, target=0.7))


def _on_dask(out: Section, n_blocks: int) -> None:
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    X, n_tiny = np.tile(BLOCK.data(), (n_blocks, 1)), scaled(200, least=4)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    processes = not is_trial()  # they take longer to start than a trial takes in all
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, processes=processes, protocol="tcp", **local)
    with cluster, Client(cluster):
        block = da.from_array(BLOCK.data(), chunks=-1).persist()
        arrays = [da.concatenate([block[:size]] * n) for n, size in ((n_blocks, None), (2, 200), (n_tiny, 200))]
        wait(arrays := [array.map_blocks(np.copy).persist() for array in arrays])
        calls = [jobs.iteration(BLOCK, array) for array in arrays]
        workers, few, many, one, two = fastest(*calls, *(jobs.iteration(BLOCK, X, n_jobs=n) for n in (1, 2)))
    _share(out, f"Two single-threaded Dask workers on {len(X):,} rows, against two threads", two / workers)
    out.row("`r`, one thread's time for a row", f"{figure(one / len(X) * 1e9)} ns")
    out.row("`t`, a block's task and its share of the merging", duration((many - few) / (n_tiny - 2)))
    out.row("`f`, the fixed cost of a pass on Dask", duration(few))


def beyond_memory(out: Section) -> None:
    """Measure each source on copies of one block of rows."""
    out.row(f"Blocks of {BLOCK}", "Measured")
    block, n_blocks = BLOCK.data(), scaled(32, least=2)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "rows.npy", loaded := np.tile(block, (n_blocks, 1)))
        mapped, model = (
            np.load(path, mmap_mode="r"),
            jobs.estimator(n_jobs=2, **BLOCK.model),
        )  # each thread holds blocks
        model.fit(mapped[: 2 * len(block)]).partial_fit(lambda: iter([block]))  # so that compiling is not counted
        _memory(out, f"Default fit of a memmap of {len(mapped):,} rows", partial(model.fit, mapped))
        file, memory = fastest(*(jobs.iteration(BLOCK, X, n_jobs=None) for X in (mapped, loaded)), rounds=2)
    _share(out, "A pass over that file when cached, against one in memory", memory / file)
    stream = partial(copy(model).partial_fit, lambda: (block.copy() for _ in range(3 * n_blocks)))
    _memory(out, f"One pass over a stream of {3 * len(mapped):,} rows", stream)
    _on_dask(out, scaled(16, least=2))
