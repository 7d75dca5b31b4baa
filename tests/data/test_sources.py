"""Files and functions give what the same rows give in memory."""

import itertools
import sqlite3
import threading
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr
from large_cases import (
    CENTRES,
    NAMES,
    assert_close,
    assert_same_stats,
    blobs,
    both_estimators,
    estimator,
    ragged,
    reusing,
)
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.data import dataset, files, sources, stream

X, WEIGHTS, CLUSTERS = blobs()
WORDS = np.array(["ant", "bee", "cicada"])[CLUSTERS]
KNOWN = np.arange(len(X)) % 7 == 0


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Make a few thousand rows span many chunks."""
    for module in (stream, files):
        monkeypatch.setattr(module, "CHUNK", 900)
    monkeypatch.setattr(sources, "SMALL_ROWS", 0)
    monkeypatch.setattr(dataset, "ANSWER_ROWS", 500)


def memmap(folder, *arrays):
    for i, array in enumerate(arrays):
        np.save(folder / f"{i}.npy", array)
    return [np.load(folder / f"{i}.npy", mmap_mode="r") for i in range(len(arrays))]


def fortran(folder, X, *others):
    return memmap(folder, np.asfortranarray(X), *others)


def hdf5(folder, *arrays):
    file = h5py.File(folder / "data.h5", "w")
    return [file.create_dataset(str(i), data=a, chunks=(70 + i, *a.shape[1:])) for i, a in enumerate(arrays)]


def zarr_arrays(folder, *arrays):
    return [zarr.create_array(folder / str(i), data=a, chunks=(1100 + i, *a.shape[1:])) for i, a in enumerate(arrays)]


def write_parquet(folder, **columns):
    table = pa.table(columns)
    for i, (start, stop) in enumerate(itertools.pairwise([0, 0, 700, 701, len(table)])):
        pq.write_table(table[start:stop], folder / f"{i}.parquet", row_group_size=450)
    return ds.dataset(folder)


def parquet(folder, X, *others):
    extra = {f"extra{i}": values for i, values in enumerate(others)}
    return [write_parquet(folder, **extra, **dict(zip(NAMES, X.T, strict=True))), *extra]


def parquet_and_arrays(folder, X, *others):
    return [*parquet(folder, X), *others]


def functions(folder, *arrays):
    return [ragged(array, seed=i) for i, array in enumerate(arrays)]


def one_buffer(folder, *arrays):
    return [reusing(array, 40 + 333 * i) for i, array in enumerate(arrays)]


def memmap_and_buffers(folder, X, *others):
    return [*memmap(folder, X), *(reusing(array, 1200) for array in others)]


def frames(folder, X, *others):
    frame = pd.DataFrame(X, columns=NAMES).assign(**{f"extra{i}": values for i, values in enumerate(others)})
    return [ragged(frame), *frame.columns[3:]]


def polars_frames(folder, X, *others):
    extra = {f"extra{i}": values for i, values in enumerate(others)}
    return [ragged(pl.DataFrame(dict(zip(NAMES, X.T, strict=True)) | extra)), *extra]


def lazy_polars_frame(folder, X, *others):
    names = parquet(folder, X, *others)[1:]
    return [pl.scan_parquet(folder / "*.parquet"), *names]


def series_and_lists(folder, X, *others):
    return [ragged(X.tolist()), *(pd.Series(values, index=np.arange(len(X))[::-1] / 2) for values in others)]


STORES = [memmap, fortran, hdf5, zarr_arrays, parquet, parquet_and_arrays, functions, one_buffer]
STORES += [memmap_and_buffers, frames, polars_frames, lazy_polars_frame, series_and_lists]
each_store_with_one_estimator = pytest.mark.parametrize(
    ("store", "cls"), list(zip(STORES, itertools.cycle([GaussianMixture, BayesianGaussianMixture])))
)


@each_store_with_one_estimator
def test_fit_and_predictions_equal_those_in_memory(cls, store, tmp_path):
    (source,) = store(tmp_path, X)
    model, expected = estimator(cls, n_init=2), estimator(cls, n_init=2).fit(X)
    assert_array_equal(model.fit_predict(source), expected.predict(X))
    assert_close(model, expected)
    assert_allclose(model.score(source), expected.score(X), 1e-10)
    assert_allclose(model.predict_proba(source), expected.predict_proba(X), atol=1e-9)


@each_store_with_one_estimator
def test_weights_and_labels_stay_with_their_rows(cls, store, tmp_path):
    labels = np.where(KNOWN, CLUSTERS * 10, -1)
    source, stored_weights, stored_labels = store(tmp_path, X, WEIGHTS, labels)
    model = estimator(cls).fit(source, sample_weight=stored_weights, labels=stored_labels)
    assert_close(model, estimator(cls).fit(X, sample_weight=WEIGHTS, labels=labels))
    assert_close(cls.from_labels(source, stored_labels, stored_weights), cls.from_labels(X, labels, WEIGHTS))
    stats = fastgmm.cluster_stats(source, stored_labels, stored_weights)
    assert_same_stats(stats, fastgmm.reference.cluster_stats(X, labels, WEIGHTS))


@pytest.mark.parametrize("store", [hdf5, parquet, functions])
def test_weighted_criteria(store, tmp_path):
    source, weights = store(tmp_path, X, WEIGHTS)
    model = estimator(GaussianMixture).fit(X)
    for method in (model.score, model.bic, model.aic, model.icl):
        assert_allclose(method(source, sample_weight=weights), method(X, sample_weight=WEIGHTS), 1e-11)
    assert_allclose(model.bic(source, weights), -2 * WEIGHTS @ model.score_samples(X) + 29 * np.log(WEIGHTS.sum()))


@pytest.mark.parametrize(
    "params",
    [{"covariance_type": name} for name in ("tied", "diag", "spherical", "VEV")]
    + [{"init_params": name} for name in ("k-means++", "random", "random_from_data")]
    + [{"assignment": "hard"}, {"backend": "numpy"}, {"means_init": CENTRES, "fixed": ("means",)}],
    ids=lambda params: str(params)[:32],
)
def test_every_kind_of_fit_streams(params):
    expected = estimator(GaussianMixture, **params).fit(X, sample_weight=WEIGHTS)
    assert_close(estimator(GaussianMixture, **params).fit(ragged(X, WEIGHTS)), expected)


@both_estimators
def test_float32_stays_float32(cls, tmp_path):
    single = (X - 9990).astype(np.float32)
    (source,) = hdf5(tmp_path, single)
    model = estimator(cls).fit(source)
    assert_close(model, estimator(cls).fit(single), rtol=1e-5)
    assert model.score_samples(source).dtype == np.float32


def test_blocks_may_be_dicts():
    labels = np.where(KNOWN, WORDS, None)
    source, expected = ragged(X, WEIGHTS, labels), estimator(GaussianMixture).fit(X, None, WEIGHTS, labels=labels)
    assert_close(estimator(GaussianMixture).fit(source), expected)
    assert_allclose(expected.score(source), expected.score(X, sample_weight=WEIGHTS), 1e-11)
    assert_same_stats(fastgmm.cluster_stats(source), fastgmm.cluster_stats(X, labels, WEIGHTS))


@pytest.mark.parametrize("weight", [2, np.float32(2), np.array(2.0)])
def test_one_number_weighs_every_row(weight):
    assert fastgmm.cluster_stats(ragged(X), CLUSTERS, weight).counts.sum() == 2 * len(X)


def test_labels_whose_type_differs_between_blocks():
    def labels():
        yield from (np.full(10, -1), np.full(10, np.nan), np.ma.masked_all(10, "U3"), WORDS[30:].tolist())

    expected = estimator(GaussianMixture).fit(X, labels=[None] * 30 + WORDS[30:].tolist())
    assert_close(estimator(GaussianMixture).fit(ragged(X), labels=labels), expected)


def test_string_labels_in_hdf5_and_zarr(tmp_path):
    with h5py.File(tmp_path / "words.h5", "w") as file:
        file["words"] = WORDS.astype(object)
        in_zarr = zarr.create_array(tmp_path / "words", data=WORDS.astype(np.dtypes.StringDType()))
        for words in (file["words"].asstr(), in_zarr):
            assert_same_stats(fastgmm.cluster_stats(ragged(X), words), fastgmm.cluster_stats(X, WORDS))


@pytest.mark.parametrize("kind", ["strings", "dictionary", "integers", "long integers"])
def test_null_labels_in_parquet_are_unknown(kind, tmp_path):
    values = {"integers": CLUSTERS, "long integers": CLUSTERS + 2**60}.get(kind, WORDS)
    known = KNOWN | (np.arange(len(X)) > 2000)
    column = pa.array(values, mask=~known)
    column = column.dictionary_encode() if kind == "dictionary" else column
    source = write_parquet(tmp_path, a=X[:, 0], y=column, b=X[:, 1])
    assert_same_stats(fastgmm.cluster_stats(source, "y"), fastgmm.cluster_stats(X[known, :2], values[known]))


def test_null_values_in_parquet_are_missing(tmp_path):
    holed = np.c_[X[:, :2], X[:, 2].round()]
    holed[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    holed[:700, 0] = np.nan
    a, b, c = (pa.array(column, from_pandas=True) for column in holed.T)
    source = write_parquet(tmp_path, a=a, b=b, c=c.cast(pa.int32()))
    with pytest.raises(ValueError, match="contains NaN"):
        estimator(GaussianMixture).fit(source)
    model, expected = (estimator(GaussianMixture, missing="marginalize").fit(data) for data in (source, holed))
    assert_close(model, expected)
    assert_allclose(model.impute(source), expected.impute(holed), 1e-10)


def test_parquet_columns_filters_and_a_pandas_index(tmp_path):
    frame = pd.DataFrame(X, columns=NAMES, index=pd.Index(WORDS, name="kind"))
    frame.to_parquet(tmp_path / "frame.parquet")
    source = ds.dataset(tmp_path / "frame.parquet")
    model = GaussianMixture.from_labels(source, "kind")
    assert_close(model, GaussianMixture.from_labels(X, WORDS))
    assert model.feature_names_in_.tolist() == NAMES
    assert_array_equal(model.predict_classes(source), model.predict_classes(frame))

    some = source.scanner(columns=["c", "a"], filter=ds.field("kind") != "bee")
    assert_close(estimator(GaussianMixture).fit(some), estimator(GaussianMixture).fit(X[CLUSTERS != 1][:, [2, 0]]))
    with pytest.raises(ValueError, match="feature names should match"):
        model.score(source.scanner(columns=NAMES[::-1]))
    with pytest.raises(ValueError, match="0 sample"):
        model.score(source.filter(ds.field("kind") == "wasp"))


def test_bad_parquet_columns_are_named(tmp_path):
    source = write_parquet(tmp_path, a=X[:, 0], kind=WORDS, w=pa.array(WEIGHTS, mask=KNOWN))
    with pytest.raises(ValueError, match=r"X\['kind'\] must hold real numbers"):
        GaussianMixture().fit(source)
    with pytest.raises(ValueError, match="labels='y' should name a column"):
        GaussianMixture().fit(source, labels="y")
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        GaussianMixture().fit(source, sample_weight="w", labels="kind")


def test_scalar_data_responsibilities_and_densities(tmp_path):
    (column,) = hdf5(tmp_path, X[:, 0])
    assert_same_stats(fastgmm.cluster_stats(column, CLUSTERS), fastgmm.cluster_stats(X[:, 0], CLUSTERS))
    resp = np.random.default_rng(0).dirichlet(np.ones(4), len(X))
    assert_same_stats(fastgmm.cluster_stats(ragged(X), resp=resp), fastgmm.cluster_stats(X, resp=resp))
    streamed, expected = (fastgmm.log_density(data, CENTRES, np.ones(3), "spherical") for data in (ragged(X), X))
    assert_allclose(streamed, expected, 1e-12)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
@pytest.mark.parametrize("source", [X, ragged(X)], ids=["array", "function"])
def test_predict_blocks(source, method):
    model = estimator(GaussianMixture).fit(X)
    pieces = list(model.predict_blocks(source, method))
    assert max(map(len, pieces)) <= 500
    assert_allclose(np.concatenate(pieces), getattr(model, method)(X), 1e-12)


def test_predict_blocks_reads_only_what_is_asked_for():
    model = estimator(GaussianMixture).fit(X)
    pieces = list(itertools.islice(model.predict_blocks(lambda: itertools.repeat(X)), 3))
    assert_array_equal(answers := np.concatenate(pieces), model.predict(X)[: len(answers)])
    with pytest.raises(ValueError, match="method must be one of"):
        model.predict_blocks(X, "fit")


def test_reading_overlaps_computing():
    """The job on the first chunk cannot finish until the second has been read."""
    second_was_read = threading.Event()

    def blocks():
        yield X[:300]
        second_was_read.set()
        yield X[300:600]

    data = sources.open_data(blocks, dataset.Reading())
    assert data.fold(lambda rows: [second_was_read.wait(30)]) == [True, True]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_in_reading_or_computing_ends_the_pass_and_leaves_no_job_running(error):
    failed, finished = threading.Event(), []

    def blocks():
        yield X[:300]
        failed.set()
        raise error

    def fail(rows):
        raise error

    with pytest.raises(error):
        sources.open_data(blocks, dataset.Reading()).fold(lambda rows: finished.append(failed.wait(30) and X.sum()))
    assert finished == [X.sum()]
    with pytest.raises(error):
        sources.open_data(lambda: itertools.repeat(X), dataset.Reading()).fold(fail)


def test_a_source_is_read_on_the_calling_thread():
    database = sqlite3.connect(":memory:")  # refuses use from any other thread
    database.execute("create table t (a, b, c)")
    database.executemany("insert into t values (?, ?, ?)", X.tolist())

    def blocks():
        cursor = database.execute("select * from t")
        return iter(lambda: cursor.fetchmany(100), [])

    assert_close(estimator(GaussianMixture).fit(blocks), estimator(GaussianMixture).fit(X))
    database.close()


def test_a_stream_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", 30_000)
    model, n_blocks = estimator(GaussianMixture, init_size=1000).fit(X), 300
    tracemalloc.start()
    try:
        model.fit(lambda: (X.copy() for _ in range(n_blocks)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.n_samples_seen_ == n_blocks * len(X)
    assert peak < n_blocks * X.nbytes / 10


def test_tiny_blocks_take_memory_in_proportion_to_their_values(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", 2**21)
    values = np.arange(10_000.0)
    tracemalloc.start()
    try:
        data = sources.open_data(lambda: iter(values[:, None, None]), dataset.Reading(), lambda: iter(values[:, None]))
        (rows,) = data.fold(lambda rows: [rows])
        in_memory = sources.open_data(values[:, None], dataset.Reading(), lambda: iter(values[:, None])).rows
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal([rows.X[:, 0], rows.weights, in_memory.weights], [values] * 3)
    assert peak < 10 * values.nbytes


def passes(*each):
    """Return a source that gives other blocks on each pass, and then repeats the last."""
    remaining = itertools.chain(each, itertools.repeat(each[-1]))
    return lambda: next(remaining)


def weighted(weights):
    return {"X": X, "sample_weight": weights}


FRAME = pd.DataFrame(X, columns=NAMES)
REFUSED = [
    (lambda: iter([X]), {}, "one-shot iterator"),
    (lambda: pa.table({"a": X[:, 0]}).to_reader(), {}, "one-shot iterator"),
    (lambda: passes(iter([X])), {}, "gave 3000 rows, then 0.*fresh iterator"),
    (lambda: passes([X], [X], [X[1:]]), {}, "gave 3000 rows, then 2999"),
    (lambda: passes([X], itertools.repeat(X)), {}, "gave 3000 rows, then more"),
    (lambda: passes([X], [X[:, :2]]), {}, "number of columns went from 3 to 2"),
    (lambda: passes([X, X[:, :2]]), {}, "number of columns went from 3 to 2"),
    (lambda: passes([FRAME, FRAME.rename(columns={"b": "z"})]), {}, r"has the columns \['a', 'z', 'c'\]"),
    (lambda: passes([weighted(WEIGHTS), X]), {}, "some of its blocks have sample_weight"),
    (lambda: passes([X.astype("f4"), X]), {}, "starts as float32, which would round"),
    (lambda: passes([X[:0]]), {}, "yielded no rows"),
    (lambda: passes(X), {}, "must return an iterator of blocks"),
    (lambda: passes(None), {}, "must return an iterator of blocks"),
    (lambda: passes(list(X)), {}, "Expected 2D array"),
    (lambda: passes([X, None]), {}, "Expected 2D array"),
    (lambda: passes([{"rows": X}]), {}, "A block must be"),
    (lambda: passes([(X, CLUSTERS)]), {}, 'must not be a tuple.*"labels": y'),
    (lambda: passes([X, X * np.inf]), {}, "infinity"),
    (lambda: passes([weighted(WEIGHTS[1:])]), {}, "sample_weight must have length 3000"),
    (lambda: passes([weighted(WEIGHTS), weighted(-WEIGHTS)]), {}, "Negative values"),
    (lambda: passes([weighted(0 * WEIGHTS)]), {}, "zero for every row"),
    (lambda: passes([weighted(WEIGHTS)]), {"sample_weight": WEIGHTS}, "given twice"),
    (lambda: ragged(X), {"sample_weight": WEIGHTS[1:]}, "shorter than X"),
    (lambda: ragged(X[1:]), {"labels": ragged(WORDS)}, "longer than X"),
    (lambda: ragged(X), {"sample_weight": iter(WEIGHTS)}, "sample_weight is a one-shot iterator"),
    (lambda: ragged(X), {"labels": WORDS.__iter__}, "must yield arrays"),
    (lambda: ragged(X), {"sample_weight": "w"}, "it has no column names"),
    (lambda: zarr.array(X), {"sample_weight": WEIGHTS[1:]}, "must have length 3000"),
    (lambda: zarr.array(X[:, 0]), {}, "Expected 2D array"),
    (lambda: zarr.zeros((0, 3)), {}, "0 sample"),
    (lambda: ragged(X[:2]), {}, "n_samples >= n_components"),
]


@pytest.mark.parametrize(("make", "arguments", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_source_is_refused(make, arguments, message):
    model = estimator(GaussianMixture)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(make(), **arguments)
    assert not hasattr(model, "means_")


def test_an_error_in_the_source_reaches_the_caller():
    def blocks():
        yield X
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        estimator(GaussianMixture).fit(blocks)
