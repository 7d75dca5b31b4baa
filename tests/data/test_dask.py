"""Dask collections, on the local schedulers and on a cluster of worker processes."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of, wait
from large_cases import NAMES, assert_close, assert_identical, assert_same_stats, blobs, both_estimators, estimator
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture

X, WEIGHTS, CLUSTERS = blobs()
WORDS = np.where(np.arange(len(X)) % 7 == 0, np.array(["ant", "bee", "cicada"])[CLUSTERS], None)
LENGTHS = (0, 1, 299, 450, 0, 250, 500, 500, 400, 600, 0)
FRAME = pd.DataFrame(X, columns=NAMES)


def array(values=X):
    return da.from_array(values, chunks=(LENGTHS, *values.shape[1:]))


def frame(values=FRAME):
    return dd.from_pandas(values, npartitions=5)


def merged():
    """Return a frame whose rows come in another order each time."""
    left = frame(FRAME.assign(key=np.arange(len(X)), w=WEIGHTS))
    return left.merge(frame(pd.DataFrame({"key": np.arange(len(X)), "y": CLUSTERS})[::-1]), on="key")


@pytest.fixture(scope="module")
def cluster():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    # On a busy machine the scheduler would move blocks to the idler worker, unless it takes the network to be slow.
    scheduler = {"distributed.scheduler.work-stealing": False, "distributed.scheduler.bandwidth": 1000}
    with (
        dask.config.set(scheduler),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current(), dask.config.set(scheduler=cluster):
        yield cluster


COLLECTIONS = {
    "array": array,
    "split columns": lambda: da.from_array(X, chunks=(700, 2)),
    "unknown chunks": lambda: array()[array()[:, 0] > 0],
    "one block": lambda: da.from_array(X),
    "frame": frame,
    "nullable frame": lambda: frame(FRAME.astype({"a": "Float64"})),
    "columns in other orders": lambda: dd.from_map(
        lambda part: part, [FRAME[:900], FRAME[900:][["c", "a", "b"]]], meta=FRAME[:0], enforce_metadata=False
    ),
    "empty partitions": lambda: frame(pd.concat([FRAME, -FRAME], ignore_index=True)).query("a > 0"),
}


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_fit_equals_that_in_memory(kind):
    source, expected = COLLECTIONS[kind](), estimator(GaussianMixture).fit(X)
    model = estimator(GaussianMixture).fit(source)
    assert_close(model, expected)
    assert list(getattr(model, "feature_names_in_", [])) == ([] if isinstance(source, da.Array) else NAMES)
    assert_allclose(model.score(source), expected.score(X), 1e-10)
    assert_allclose(model.predict_proba(source).compute(), expected.predict_proba(X), atol=1e-9)
    assert_array_equal(np.concatenate(list(model.predict_blocks(source))), expected.predict(X))


WEIGHTS_AND_LABELS = {
    "NumPy arrays": lambda: (array(), WEIGHTS, WORDS),
    "other chunks": lambda: (array(), da.from_array(WEIGHTS, 999), da.from_array(WORDS, 1700)),
    "column names": lambda: (frame(FRAME.assign(w=WEIGHTS, y=WORDS)), "w", "y"),
    "categories": lambda: (frame(FRAME.assign(y=pd.Categorical(WORDS))), WEIGHTS.tolist(), "y"),
    "series": lambda: (frame(), frame(pd.Series(WEIGHTS)), dd.from_pandas(pd.Series(WORDS), npartitions=2)),
}


@pytest.mark.parametrize("kind", WEIGHTS_AND_LABELS)
def test_weights_and_labels_on_a_cluster(kind, client):
    source, weights, labels = WEIGHTS_AND_LABELS[kind]()
    model, expected = estimator(GaussianMixture), estimator(GaussianMixture).fit(X, sample_weight=WEIGHTS, labels=WORDS)
    assert_array_equal(model.fit_predict(source, sample_weight=weights, labels=labels).compute(), expected.predict(X))
    assert_close(model, expected)
    assert_same_stats(fastgmm.cluster_stats(source, labels, weights), fastgmm.cluster_stats(X, WORDS, WEIGHTS))


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_a_series_from_a_merge_stays_with_its_rows(where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    joined, expected = merged(), fastgmm.cluster_stats(X, CLUSTERS, 2 * WEIGHTS)
    stats = fastgmm.cluster_stats(joined[NAMES], joined["y"], 2 * joined["w"])
    assert_same_stats(stats, expected)
    assert stats.columns == tuple(NAMES)
    assert_same_stats(fastgmm.cluster_stats(joined["a"], joined["y"]), fastgmm.cluster_stats(X[:, 0], CLUSTERS))
    matrix = joined[[*NAMES, "y", "w"]].to_dask_array(lengths=True)
    assert_same_stats(fastgmm.cluster_stats(matrix[:, :3], matrix[:, 3], 2 * matrix[:, 4]), expected)
    with pytest.raises(ValueError, match="shuffle or merge"):
        fastgmm.cluster_stats(joined[NAMES].values, joined["y"].values)


@both_estimators
def test_every_scheduler_gives_the_same_bits(cls, client):
    on_cluster = estimator(cls, init_size=200).fit(array(), sample_weight=WEIGHTS)
    assert_close(on_cluster, estimator(cls, init_size=200).fit(X, sample_weight=WEIGHTS))
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            assert_identical(estimator(cls, init_size=200).fit(array(), sample_weight=WEIGHTS), on_cluster)


@pytest.mark.parametrize("make", [array, frame])
def test_predictions_are_lazy(make):
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    source, rows = make(), X if make is array else FRAME
    model = GaussianMixture.from_labels(rows, WORDS)
    for method in ("predict", "predict_proba", "score_samples", "predict_classes", "impute"):
        with dask.config.set(scheduler=refuse):
            answer = getattr(model, method)(source)
        expected = np.asarray(getattr(model, method)(rows))
        assert isinstance(answer, da.Array)
        assert (answer.dtype, answer.shape[1:]) == (expected.dtype, expected.shape[1:])
        assert_array_equal(answer.compute(), expected, strict=True)


def test_a_lazy_answer_outlives_a_change_to_the_model():
    model = estimator(GaussianMixture).fit(X)
    answer, expected = model.score_samples(array()), model.score_samples(X)
    model.means_ += 1
    assert_array_equal(answer.compute(), expected)


def test_missing_values_scalars_responsibilities_and_checkpoints(tmp_path):
    holed = FRAME.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    holed.astype("Float64").to_parquet(tmp_path / "holed.parquet")
    model = estimator(GaussianMixture, missing="marginalize")
    model.fit(dd.read_parquet(tmp_path / "holed.parquet").repartition(npartitions=3), checkpoint=tmp_path / "fit")
    assert_close(model, estimator(GaussianMixture, missing="marginalize").fit(holed))
    assert_identical(estimator(GaussianMixture, missing="marginalize").fit(holed, checkpoint=tmp_path / "fit"), model)
    for column in (array()[:, 0], frame()["a"]):
        assert_same_stats(fastgmm.cluster_stats(column, CLUSTERS, 2), fastgmm.cluster_stats(X[:, 0], CLUSTERS, 2))
    resp = np.eye(3)[CLUSTERS]
    assert_same_stats(fastgmm.cluster_stats(array(), resp=resp), fastgmm.cluster_stats(X, CLUSTERS))


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (array, {"sample_weight": da.ones(7)}, "sample_weight must have length 3000"),
        (array, {"labels": WORDS[1:]}, "labels must have length 3000"),
        (array, {"sample_weight": -da.ones(3000)}, "Negative values"),
        (frame, {"labels": "y"}, "labels='y' should name a column"),
        (lambda: array()[:, 0], {}, "Expected 2D array"),
        (lambda: array() * np.nan, {}, "contains NaN"),
        (lambda: frame().query("a < 0"), {}, "0 sample"),
        (lambda: frame(FRAME.assign(kind="ant")), {}, r"X\['kind'\] must hold real numbers"),
        (frame, {"labels": pd.Series(WORDS)[::-1]}, "labels has the index of X in another order"),
        (frame, {"labels": dd.from_pandas(pd.Series(WORDS)[::-1], 2, sort=False)}, "index of X in another order"),
        (lambda: merged()[NAMES], {"sample_weight": WEIGHTS}, "shuffle or merge"),
        (lambda: merged()[NAMES], {"labels": frame(FRAME.assign(y=CLUSTERS)).shuffle("a")["y"]}, "shuffle or merge"),
        (lambda: merged()[NAMES].values, {"labels": merged()["y"].values}, "shuffle or merge"),
        (lambda: dask.delayed(X), {}, "must be a Dask array or DataFrame"),
    ],
)
def test_bad_collections_are_refused(make, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator(GaussianMixture).fit(make(), **arguments)


def generated(n_blocks, n_rows):
    """Return rows that the workers make, and can make again."""
    blocks = [dask.delayed(blobs)(n_rows, seed)[0] for seed in range(n_blocks)]
    return da.concatenate([da.from_delayed(block, (n_rows, 3), float) for block in blocks])


def test_the_rows_stay_on_their_workers(client):
    def moved():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    client.wait_for_workers(2)  # in case one has just been killed
    source = generated(8, 100_000).persist()
    wait(source)
    assert all(client.has_what().values())
    before = moved()
    model = estimator(GaussianMixture, init_size=1000).fit(source)
    assert model.n_samples_seen_ == 800_000
    assert 0 < moved() - before < source.blocks[0].nbytes / 2


@pytest.mark.filterwarnings("ignore:Best performing")
def test_a_killed_worker_changes_nothing(client):
    class Killing(GaussianMixture):
        def _print_verbose_msg_iter_end(self, n_iter, change):
            if n_iter == 2:
                holder = client.who_has(futures_of(source))[futures_of(source)[0].key][0]
                killed.append(client.run(os.getpid)[holder])
                os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    killed, source, weights = [], generated(12, 2000).persist(), np.random.default_rng(0).random(24_000)
    expected = estimator(GaussianMixture, tol=0, max_iter=5).fit(source, sample_weight=weights)
    model = Killing(**expected.get_params() | {"verbose": 1}).fit(source, sample_weight=weights)
    assert len(killed) == 1 and model.n_iter_ > 2
    assert_identical(model, expected)
