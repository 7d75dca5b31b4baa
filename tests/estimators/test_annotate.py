"""`annotate`: answers beside the rows, from any frame or source to the same kind of frame or to Parquet."""

import os
from datetime import date
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.exceptions import NotFittedError

from fastgmm import BayesianGaussianMixture, GaussianMixture, MixtureOutlierDetector

N, ANSWERS = 600, ["cluster", "probability", "log_density"]
X = np.random.default_rng(0).normal(size=(N, 2)) + 3.0 * (np.arange(N) % 3)[:, None]
FRAME = pd.DataFrame(
    {
        "id": [f"{i:05}" for i in range(N)],
        "y": X[:, 1],
        "kind": pd.Categorical(np.array(["b", "a", None])[np.arange(N) % 3], ["b", "a"]),
        "when": pd.date_range("2024-03-30", periods=N, freq="h", tz="Europe/Paris"),
        "count": pd.array([None if i % 7 == 0 else 2**60 + i for i in range(N)], "Int64"),
        "x": X[:, 0],
    }
)
TABLE = pa.Table.from_pandas(FRAME)
CHUNKS = [FRAME[:0], FRAME[:1], FRAME[1:250], FRAME[250:]]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"scheduler": "sync", "dataframe.convert-string": False}):
        yield


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, random_state=0).fit(FRAME[["x", "y"]])


@pytest.fixture(scope="module")
def unnamed():
    return GaussianMixture(3, random_state=0).fit(X)


def folder():
    os.mkdir("rows")
    for i in range(3):
        pq.write_table(TABLE[200 * i : 200 * (i + 1)], f"rows/part-{i}.parquet")
    return "rows"


def check_answers(found, model, rows=FRAME[["x", "y"]], **options):
    np.testing.assert_array_equal(found["cluster"], model.predict(rows, **options))
    np.testing.assert_allclose(found["probability"], model.predict_proba(rows, **options).max(1), rtol=1e-6)
    np.testing.assert_allclose(found["log_density"], model.score_samples(rows, **options), rtol=1e-12)


SOURCES = {
    "pandas": lambda: FRAME,
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "folder": folder,
    "file": lambda: pq.write_table(TABLE, "rows.parquet", row_group_size=100) or "rows.parquet",
    "dataset": lambda: ds.dataset(folder()),
    "scanner": lambda: ds.dataset(folder()).scanner(),
    "reader": lambda: TABLE.to_reader(100),
    "dask": lambda: dd.from_pandas(FRAME, 3),
    "function": lambda: lambda: CHUNKS,
    "blocks with weights": lambda: lambda: ({"X": chunk, "sample_weight": 2} for chunk in CHUNKS),
    "list": lambda: CHUNKS,
    "iterator": lambda: iter(CHUNKS),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_a_file_has_the_columns_of_any_source_and_the_answers(model, kind):
    assert model.annotate(SOURCES[kind](), output="out.parquet") is None
    found = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(found.drop(columns=ANSWERS), FRAME)
    assert list(found) == [*FRAME, *ANSWERS]
    check_answers(found, model)


@pytest.mark.parametrize("kind", SOURCES)
def test_results_chain_and_keep_chooses_columns(model, kind):
    model.annotate(model.annotate(SOURCES[kind](), prefix="first_"), keep=["first_cluster", "id"], output="out.parquet")
    found = pq.read_table("out.parquet")
    assert found.column_names == ["first_cluster", "id", *ANSWERS]
    assert found["id"] == TABLE["id"] and found["first_cluster"] == found["cluster"]


def test_from_a_folder_to_a_file_of_ids_clusters_and_outlier_scores():
    features = ds.dataset(folder()).scanner(columns=["x", "y"])
    clusters = GaussianMixture(3, random_state=0).fit(features)
    detector = MixtureOutlierDetector(random_state=0).fit(features)
    detector.annotate(clusters.annotate("rows"), keep=["id", "cluster"], output="scored.parquet")
    found = pd.read_parquet("scored.parquet")
    assert list(found) == ["id", "cluster", "outlier", "score"] and found["id"].equals(FRAME["id"])
    np.testing.assert_array_equal(found["cluster"], clusters.predict(features))
    np.testing.assert_array_equal(found["outlier"], detector.predict(features) == -1)
    np.testing.assert_allclose(found["score"], detector.score_samples(features))


def test_frames_give_frames_of_their_kind(model):
    polars, indexed = pl.from_pandas(FRAME), FRAME.set_index(np.arange(N)[::-1] // 2)
    pd.testing.assert_frame_equal(model.annotate(indexed).drop(columns=ANSWERS), indexed)
    assert model.annotate(TABLE).drop_columns(ANSWERS).equals(TABLE, check_metadata=True)
    assert model.annotate(polars).drop(ANSWERS).equals(polars)
    assert model.annotate(polars.lazy()).collect().equals(model.annotate(polars))
    assert model.annotate(polars.lazy()).filter(cluster=1).select("id").collect().height == pytest.approx(200, abs=20)
    pd.testing.assert_frame_equal(model.annotate(dd.from_pandas(FRAME, 3)).compute(), model.annotate(FRAME))
    for frame in indexed, TABLE, polars:
        check_answers(model.annotate(frame), model)
        assert model.annotate(frame, keep=[]).shape == (N, 3) and model.annotate(frame[:0]).shape == (0, 9)
    for source in polars, polars.lazy():
        model.annotate(source, output=(path := f"{type(source).__name__}.parquet"))
        assert pl.read_parquet(path).equals(model.annotate(polars))
    assert "cluster" not in FRAME


def test_arrays_give_the_answers_alone(unnamed):
    check_answers(unnamed.annotate(X), unnamed, X)
    check_answers(unnamed.annotate(X.tolist()), unnamed, X)
    with h5py.File("rows.h5", "w") as file:
        for i, source in enumerate([X, file.create_dataset("X", data=X), da.from_array(X, (250, 1)), np.split(X, 3)]):
            unnamed.annotate(source, output=f"{i}.parquet")
            check_answers(pq.read_table(f"{i}.parquet"), unnamed, X)
    single = GaussianMixture(3, random_state=0).fit(rows := X.astype(np.float32))
    check_answers(single.annotate(rows), single, rows)


@pytest.mark.parametrize("index", [FRAME["id"], pd.RangeIndex(5, N + 5), [FRAME["kind"].astype(str), FRAME["id"]]])
def test_an_index_passes_through(model, index):
    frame = FRAME[["x", "y"]].set_index(index)
    sources = frame, pa.Table.from_pandas(frame), lambda: (frame[:100], frame[100:])
    for i, source in enumerate(sources):
        model.annotate(source, keep=[], output=f"{i}.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(f"{i}.parquet"), model.annotate(frame)[ANSWERS])


def test_other_kinds_of_model():
    rows, variances = FRAME[["x", "y"]].copy(), np.full((N, 2), 0.1)
    bayesian = BayesianGaussianMixture(n_components=3, random_state=0).fit(rows)
    check_answers(bayesian.annotate(FRAME), bayesian)
    exact = GaussianMixture(3, random_state=0).fit(rows, error_covariance=variances)
    found = exact.annotate(FRAME.assign(vx=0.1, vy=0.1), error_covariance=["vx", "vy"])
    check_answers(found, exact, error_covariance=variances)
    rows.loc[::9, "x"], rows.loc[1, "y"] = np.nan, 60
    noisy = GaussianMixture(3, noise=True, missing="marginalize", random_state=0).fit(rows)
    check_answers(found := noisy.annotate(rows), noisy, rows)
    assert found["cluster"][1] == -1


def test_columns_of_vectors_and_models_without_names(unnamed):
    table = pa.table({"id": TABLE["id"], "v": list(X), "z": X[::-1, 0]})
    for frame in table, table.to_pandas(), pl.from_arrow(table):
        check_answers(unnamed.annotate(frame), unnamed, X)
    both = GaussianMixture(3, random_state=0).fit(table.select(["z", "v"]))
    check_answers(both.annotate(table), both, table.select(["z", "v"]))
    check_answers((part := both.marginal(["v[1]"])).annotate(table), part, pa.table({"v[1]": X[:, 1]}))
    check_answers(unnamed.annotate(FRAME[["x", "id", "y"]], keep="id"), unnamed, X)
    with pytest.raises(ValueError, match="list all the others in keep"):
        unnamed.annotate(FRAME)


def test_values_in_the_names_of_folders_stay_text(model):
    pq.write_to_dataset(pa.table({"x": X[:, 0], "y": X[:, 1], "zip": ["01234"] * N}), "rows", ["zip"])
    model.annotate("rows", output="out.parquet")
    assert set(pd.read_parquet("out.parquet")["zip"]) == {"01234"}


def test_files_of_a_folder_may_differ_but_no_value_is_changed_or_lost(model):
    os.mkdir("rows")
    rows = FRAME[["x", "y"]][:2]
    rows.assign(note=None, code=7).to_parquet("rows/a.parquet")
    rows.assign(note="new", code=0.5, extra=1).to_parquet("rows/b.parquet")
    model.annotate("rows", keep=["note", "code", "extra"], output="out.parquet")
    assert [[*row.values()][:3] for row in pq.read_table("out.parquet").to_pylist()[1:3]] == [
        [None, 7, None],
        ["new", 0.5, 1],
    ]
    rows.assign(code="007").to_parquet("rows/b.parquet")
    for source in "rows", ds.dataset("rows"):
        with pytest.raises((TypeError, ValueError), match=r"code.*int64.*(text|string)"):
            model.annotate(source, output="out.parquet")


def test_an_index_that_a_file_holds_as_a_range_is_kept_or_refused(model):
    os.mkdir("rows")
    for name, start in ("a", 10), ("b", 50):
        FRAME[["x", "y"]][:2].set_axis(pd.RangeIndex(start, start + 2, name="key")).to_parquet(f"rows/{name}.parquet")
    model.annotate("rows/b.parquet", keep=["key"], output="out.parquet")
    assert pd.read_parquet("out.parquet").reset_index()["key"].tolist() == [50, 51]
    with pytest.raises(ValueError, match="index 'key' would be lost"):
        model.annotate("rows", output="out.parquet")


def test_a_column_that_is_left_out_leaves_no_trace(model):
    FRAME.assign(cluster=pd.array(["mine"] * N, "string")).set_index("id").to_parquet("rows.parquet")
    model.annotate(ds.dataset("rows.parquet").scanner(columns=["x", "y"]), output="out.parquet")
    check_answers(pd.read_parquet("out.parquet"), model)


def test_fitting_a_folder_with_text_ids_says_how_to_choose_the_features():
    with pytest.raises(ValueError, match=r"X\['id'\].*text.*scanner\(columns=\['x', 'y'\]\)"):
        GaussianMixture().fit(ds.dataset(TABLE.select(["id", "x", "y"])))


def test_a_lazy_result_is_that_of_the_model_when_it_was_asked_for():
    model = GaussianMixture(3, random_state=0).fit(FRAME[["x", "y"]])
    expected, lazy = model.annotate(FRAME), model.annotate(lambda: CHUNKS)
    model.means_ += 5
    pd.testing.assert_frame_equal(pd.concat(lazy), expected)


def test_blocks_may_reuse_a_buffer_and_differ_in_types_that_lose_nothing(model):
    def blocks():
        ids = np.empty(300, int)
        for start, note, count, n_kinds in (0, None, 1, 2), (300, "007", np.nan, 300):
            ids[:] = np.arange(start, start + 300)
            kinds = pd.Categorical((ids % n_kinds).astype(str))
            columns = {"id": ids, "note": note, "count": np.r_[[count], ids[1:]], "kind": kinds}
            yield pd.DataFrame(columns | {"x": X[ids, 0], "y": X[ids, 1]}, copy=False)

    model.annotate(blocks, output="out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert found["id"] == list(range(N)) and found["note"] == [None] * 300 + ["007"] * 300
    assert found["count"][299:302] == [299, None, 301] and found["kind"][-1] == "299"


@pytest.mark.parametrize("first, later", [(7, "007"), ("a", 7), (2**60 + 1, 0.5), (0.5, 2**60 + 1), (Decimal(1), 0.5)])
def test_a_later_block_is_not_forced_into_the_type_of_the_first(model, first, later):
    with pytest.raises(ValueError, match=r"column 'code' is .* in one block"):
        model.annotate([FRAME.assign(code=first), FRAME.assign(code=later)], output="out.parquet")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "values",
    [
        (1, 0.5, 2),
        (np.float32(1), 0.1, 3),
        (None, True, False),
        (np.nan, None, "007"),
        (None, date(2020, 1, 1), None),
        ({"a": "x"}, {"a": "y", "b": 7}, {"c": 0.5}),
        (np.float32([1]), np.array([2.0**24 + 1]), None),
        ([], ["a"], ["b", "c"]),
    ],
    ids=str,
)
def test_later_blocks_widen_the_types_of_the_first(model, values):
    blocks = [FRAME.assign(code=[value] * N) for value in values]
    model.annotate(blocks, keep=["code"], output="out.parquet")
    expected = pa.concat_tables(map(pa.table, (block[["code"]] for block in blocks[1:])), promote_options="permissive")
    found = pq.read_table("out.parquet")["code"]
    assert found[N:].to_pylist() == expected["code"].to_pylist() and os.listdir() == ["out.parquet"]
    assert found[:N] == pa.table(blocks[0])["code"].cast(found.type)
    assert pd.read_parquet("out.parquet")["cluster"].tolist() == 3 * model.predict(FRAME[["x", "y"]]).tolist()


def test_a_late_index_of_a_narrower_type_is_kept(model):
    frame = FRAME.set_axis(np.arange(N, dtype=np.int32)).drop(index=400)
    model.annotate([frame[:300], frame[300:]], output="out.parquet")
    assert pd.read_parquet("out.parquet").index.tolist() == frame.index.tolist()


@pytest.mark.parametrize("restarts", [False, True])
def test_an_index_whose_first_gap_comes_late_is_kept(model, restarts):
    blocks = [FRAME[:100], FRAME[100:200].reset_index(drop=True) if restarts else FRAME[100:200], FRAME[205:]]
    model.annotate(blocks, output="out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), model.annotate(pd.concat(blocks)))


def test_a_widening_leaves_the_other_columns_as_the_first_block_had_them(model):
    first = FRAME.assign(code=1, price=1.5, cost=Decimal("19.99"))
    later = FRAME.assign(code=0.5, price=pd.array([3] * N, "Int64"), cost=Decimal("20.5"), count=7)
    model.annotate([first, later, later.assign(cost=Decimal("0.125"))], output="out.parquet")
    found = pd.read_parquet("out.parquet")
    assert found["price"][[0, N]].tolist() == [1.5, 3]
    pd.testing.assert_series_equal(found["count"][:N], FRAME["count"])
    assert pl.read_parquet("out.parquet")["cost"][::N].to_list() == [*map(Decimal, ["19.99", "20.5", "0.125"])]


def test_categories_that_are_numbers_survive_a_widening(model):
    frame = FRAME.assign(rating=pd.Categorical(np.arange(N) % 5))
    model.annotate([frame.assign(code=1), frame.assign(code=0.5)], output="out.parquet")
    assert pq.read_table("out.parquet")["rating"].to_pylist() == 2 * frame["rating"].tolist()


def test_a_source_with_no_rows_gives_a_file_with_none(model):
    for i, source in enumerate([ds.dataset(TABLE).filter(ds.field("x") > 99), pl.from_arrow(TABLE[:0]).lazy()]):
        model.annotate(source, keep="id", output=f"{i}.parquet")
        assert pq.read_table(f"{i}.parquet").shape == (0, 4)


def test_an_interrupted_or_failed_call_leaves_what_was_there(model):
    def interrupted():
        yield FRAME
        assert not os.path.exists("out.parquet")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.annotate(interrupted, output="out.parquet")
    assert os.listdir() == []
    model.annotate(FRAME[:5], output="out.parquet")
    with pytest.raises(ValueError, match=r"NaN .* in row 603 .*column 'y'"):
        model.annotate([FRAME, FRAME.assign(y=FRAME["y"].mask(FRAME.index == 3))], output="out.parquet")
    assert os.listdir() == ["out.parquet"] and len(pq.read_table("out.parquet")) == 5
    model.annotate(folder(), output="out.parquet")
    assert len(pq.read_table("out.parquet")) == N


def test_answers_for_a_list_of_rows_replace_an_earlier_file():
    rows = np.random.default_rng(0).normal(size=(20, 2)).tolist()
    model = GaussianMixture().fit(rows)
    for size in 20, 5:
        model.annotate(rows[:size], output="out.parquet")
    assert len(pq.read_table("out.parquet")) == 5


@pytest.mark.parametrize("output", ["rows/part-1.parquet", "link.parquet", "hard.parquet", "alias/part-1.parquet"])
def test_the_input_is_never_overwritten(model, output):
    dataset = ds.dataset(folder())
    os.symlink("rows/part-1.parquet", "link.parquet")
    os.link("rows/part-1.parquet", "hard.parquet")
    os.symlink("rows", "alias")
    lazy = [dataset.scanner(), pl.scan_parquet("rows"), dd.read_parquet("rows"), dataset.to_batches]
    for source in "rows", "alias", "link.parquet", dataset, model.annotate(dataset, prefix="first_"), *lazy:
        with pytest.raises((ValueError, FileExistsError), match="the input"):
            model.annotate(source, keep=["id"], output=output)
    assert pq.read_table(output).column_names == TABLE.column_names


def test_no_file_is_added_to_a_folder_that_is_read(model):
    os.symlink(folder(), "alias")
    pq.write_to_dataset(TABLE.append_column("part", [np.arange(N) % 2]), "parts", partition_cols=["part"])
    open("parts/_SUCCESS", "w").close()
    for name, output in ("rows", "alias/new.parquet"), ("parts", "parts/new.parquet"), ("parts", "parts/part=0/new"):
        for source in name, ds.dataset(name), model.annotate(ds.dataset(name), prefix="first_"):
            with pytest.raises(ValueError, match="would change the input"):
                model.annotate(source, output=output)


@pytest.mark.parametrize("files", ["a.parquet", ["a.parquet", "b.parquet"]], ids=str)
def test_the_output_may_lie_beside_files_that_were_named(model, files):
    for name in "abc":
        pq.write_table(TABLE, f"{name}.parquet")
    model.annotate(dataset := ds.dataset(files), output="out.parquet")
    assert len(pq.read_table("out.parquet")) == dataset.count_rows()


def test_mistakes_are_named(model):
    for frame in FRAME.assign(cluster="mine"), FRAME.rename_axis("cluster"), pl.LazyFrame({"cluster": [1]}):
        with pytest.raises(ValueError, match=r"already has the columns \['cluster'\]"):
            model.annotate(frame)
    with pytest.raises(ValueError, match=r"lacks the columns \['y'\], which the model"):
        model.annotate(ds.dataset(TABLE.drop_columns("y")))
    with pytest.raises(ValueError, match=r"lacks the columns \['ID'\], which keep"):
        model.annotate(FRAME, keep=["ID"])
    with pytest.raises(ValueError, match="several columns of one name"):
        model.annotate(FRAME[["x", "y", "x"]])
    with pytest.raises(ValueError, match="has 1 features"):
        model.annotate(X[:, :1])
    with pytest.raises(ValueError, match="no blocks"):
        model.annotate(iter([]), output="out.parquet")
    with pytest.raises(ValueError, match="writes Parquet"):
        model.annotate(FRAME, output="out.csv")
    with pytest.raises(NotFittedError):
        GaussianMixture().annotate(FRAME)


def test_decimals_may_grow_longer_in_later_blocks(model):
    frame = FRAME[["x", "y"]].assign(price=[Decimal(f"{i * i}.25") for i in range(N)])
    model.annotate([frame[:3], frame[3:]], output="out.parquet")
    assert pq.read_table("out.parquet")["price"].to_pylist() == frame.price.tolist()
