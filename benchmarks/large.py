"""Measure fits on large data against their goals: ``python -m benchmarks.large``.

At full size this needs 6.4 GB of disk, 16 GB of memory and a few minutes. Private memory is measured on Linux only.
"""

import argparse
import math
import multiprocessing
import tempfile
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgmm import GaussianMixture

K, D, BLOCK = 16, 8, 250_000
CENTRES = np.random.default_rng(0).normal(scale=3, size=(K, D)).astype(np.float32)
MEMORY_GOAL, SPEED_GOAL = 500, 0.7


def generate(seed, n_rows=BLOCK):
    """Return float32 rows from a mixture of unit spheres."""
    rng = np.random.default_rng([1, seed])
    return CENTRES[rng.integers(K, size=n_rows)] + rng.standard_normal((n_rows, D), np.float32)


def true_model(**params):
    """Return the mixture that `generate` draws from."""
    covariances = np.tile(np.eye(D, dtype=np.float32), (K, 1, 1))
    return GaussianMixture.from_parameters(np.full(K, 1 / K), CENTRES, covariances, **params)


def seconds_per_pass(X, n_passes=3, **params):
    """Time EM passes from a fixed start."""
    model = true_model(tol=0, max_iter=n_passes, **params)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = perf_counter()
        model.fit(X)
    return (perf_counter() - start) / n_passes


def best_of_three(*measures):
    """Take turns, so that a busy moment does not fall on one side alone."""
    return np.min([[measure() for measure in measures] for _ in range(3)], axis=0)


def private_megabytes():
    """Resident memory that no file backs, of the whole process with its libraries."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6 if status.exists() else math.nan


@contextmanager
def watching_memory():
    """Yield a list of readings, taken every 10 ms."""
    readings, done = [private_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.01):
            readings.append(private_megabytes())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def report(name, value, goal=None, met=None):
    verdict = "" if goal is None else f"goal {goal}: {'met' if met else 'MISSED'}"
    print(f"  {name:<44}{value:>14}   {verdict}".rstrip(), flush=True)


def report_memory(readings):
    if math.isnan(peak := max(readings)):
        report("peak private memory", "not measured")
    else:
        report("peak private memory", f"{peak:.0f} MB", f"under {MEMORY_GOAL} MB", peak < MEMORY_GOAL)


def report_share(name, share):
    report(name, f"{share:.0%}", f"{SPEED_GOAL:.0%} or more", share >= SPEED_GOAL)


def on_disk(n_rows, folder):
    """Fit a file from a cold start, then compare passes over it with passes over the same rows in memory."""
    print(f"A file of {n_rows:,} x {D} float32 ({n_rows * D * 4 / 1e9:.2g} GB), K={K}")
    path = Path(folder) / "rows.f32"
    with path.open("wb") as file:
        for seed in range(n_rows // BLOCK):
            generate(seed).tofile(file)
    mapped = np.memmap(path, np.float32, "r", shape=(n_rows, D))
    with watching_memory() as readings:
        start = perf_counter()
        model = GaussianMixture(K, random_state=0).fit(mapped)
        report(f"fit, with its start and {model.n_iter_} passes", f"{perf_counter() - start:.1f} s")
    report_memory(readings)
    loaded = np.array(mapped)
    file, memory = best_of_three(lambda: seconds_per_pass(mapped), lambda: seconds_per_pass(loaded))
    report("pass over the cached file", f"{n_rows / file / 1e6:.1f}M rows/s")
    report("pass in memory", f"{n_rows / memory / 1e6:.1f}M rows/s")
    report_share("file against memory", memory / file)


def streamed(n_rows):
    """Make one EM pass over rows that are generated as they are read."""
    print(f"One pass over {n_rows:,} generated rows")
    with watching_memory() as readings:
        start = perf_counter()
        model = true_model().partial_fit(lambda: map(generate, range(n_rows // BLOCK)))
        report("time, with generating them", f"{perf_counter() - start:.1f} s")
    report("rows counted", f"{model.n_samples_seen_:,.0f}")
    report_memory(readings)


def on_dask(n_rows, n_blocks, n_tiny):
    """Compare two worker processes with two threads, and measure what a task costs."""
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    def persisted(n_blocks, size):
        blocks = (da.from_delayed(dask.delayed(generate)(i, size), (size, D), np.float32) for i in range(n_blocks))
        wait(array := da.concatenate(list(blocks)).persist())
        return array

    print(f"Two single-threaded Dask workers, {n_rows:,} rows in {n_blocks} blocks")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        spread, few, many = persisted(n_blocks, n_rows // n_blocks), persisted(2, 1000), persisted(n_tiny, 1000)
        loaded = np.concatenate([generate(i, n_rows // n_blocks) for i in range(n_blocks)])
        workers, threads, one_thread, with_few, with_many = best_of_three(
            lambda: seconds_per_pass(spread),
            lambda: seconds_per_pass(loaded, n_jobs=2),
            lambda: seconds_per_pass(loaded, 1, n_jobs=1),
            lambda: seconds_per_pass(few),
            lambda: seconds_per_pass(many, 1),
        )
    report("pass on two workers", f"{n_rows / workers / 1e6:.1f}M rows/s")
    report("pass on two threads", f"{n_rows / threads / 1e6:.1f}M rows/s")
    report_share("workers against threads", threads / workers)
    per_row, per_block = one_thread / n_rows, (with_many - with_few) / (n_tiny - 2)
    report("r, one thread's time for a row", f"{per_row * 1e9:.1f} ns")
    report("t, cost of a block's task and its merge", f"{per_block * 1e3:.2f} ms")
    report("f, fixed cost of a pass", f"{with_few * 1e3:.0f} ms")
    print("Estimate, not a measurement: f + 100 t + r n / 100, for 100 such workers with one block each")
    for n in (10**8, 10**9, 10**10):
        seconds = with_few + 100 * per_block + per_row * n / 100
        report(f"pass over {n:,} rows", f"{seconds:.2f} s, {per_row * n / seconds:.0f} times one thread")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only check that it runs; the figures mean little")
    parser.add_argument("--scale", type=float, default=1, help="share of the full numbers of rows")
    parser.add_argument("--folder", default=".", help="where to write the file, which is deleted afterwards")
    options = parser.parse_args()

    def rows(full, small):
        return small if options.small else max(1, round(full * options.scale / BLOCK)) * BLOCK

    def alone(benchmark, *arguments):
        """Run in a new process, so that no benchmark's memory counts against the next."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(benchmark, *arguments).result()

    GaussianMixture(K, random_state=0, init_size=1000).fit(generate(0))  # compile the kernels into the cache
    with tempfile.TemporaryDirectory(prefix="fastgmm-large-", dir=options.folder) as folder:
        alone(on_disk, rows(200e6, 9 * BLOCK), folder)
    alone(streamed, rows(1e9, 4 * BLOCK))
    on_dask(rows(50e6, BLOCK), 8, 20 if options.small else 200)


if __name__ == "__main__":
    main()
