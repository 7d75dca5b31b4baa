"""Values reach the row and the column that they belong to, however a library stores them."""

import datetime

import dask.array as da
import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from large_cases import NAMES, assert_close, assert_identical, assert_same_stats, blobs, estimator, ragged
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm import GaussianMixture
from fastgmm.core.rows import ROW_COLUMNS, RowColumn, Rows
from fastgmm.data.arrays import as_parameter
from fastgmm.data.dataset import InMemory, Reading
from fastgmm.data.sampling import everything
from fastgmm.data.sources import open_data

each = pytest.mark.parametrize

X, WEIGHTS, CLUSTERS = blobs(600)
FRAME = pd.DataFrame(X, columns=NAMES)


def read(source, **row_columns):
    return everything(open_data(source, Reading(missing=True), **row_columns))


def stored(table, folder):
    pq.write_table(table, folder / "table.parquet", row_group_size=250)
    return folder / "table.parquet"


ARROW_ROUTES = {
    "table": lambda table, folder: table,
    "batches": lambda table, folder: lambda: table.to_batches(100),
    "dataset": lambda table, folder: ds.dataset(stored(table, folder)),
    "scanner": lambda table, folder: ds.dataset(stored(table, folder)).scanner(),
}
ROUTES = ARROW_ROUTES | {
    "pandas": lambda table, folder: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table, folder: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, folder: pl.read_parquet(stored(table, folder)),
    "lazy polars": lambda table, folder: pl.scan_parquet(stored(table, folder)),
    "dask": lambda table, folder: dd.read_parquet(
        stored(table, folder), split_row_groups=True, arrow_to_pandas={"integer_object_nulls": True}
    ),
    "dask on arrow": lambda table, folder: dd.read_parquet(stored(table, folder), dtype_backend="pyarrow"),
}
every_route = each("route", ROUTES.values(), ids=ROUTES)


# ------------------------------------------------------------ columns


@every_route
def test_a_stored_index_is_not_a_feature(route, tmp_path):
    source = route(pa.Table.from_pandas(FRAME.set_axis(np.arange(len(X)) ** 2)), tmp_path)
    assert open_data(source, Reading()).columns == NAMES
    assert_array_equal(read(source).X, X)


@each("route", ARROW_ROUTES.values(), ids=ARROW_ROUTES)
def test_a_named_index_is_not_a_feature_but_may_be_the_labels(route, tmp_path):
    source = route(pa.Table.from_pandas(FRAME.set_axis(pd.Index(CLUSTERS, name="kind"))), tmp_path)
    assert_array_equal(read(source).X, X)
    assert_array_equal(read(source, labels="kind").labels, CLUSTERS)


def test_a_scanner_may_select_the_index(tmp_path):
    dataset = ds.dataset(stored(pa.Table.from_pandas(FRAME.set_index("a")), tmp_path))
    assert_array_equal(read(dataset.scanner(columns=["a", "c"])).X, X[:, [0, 2]])


@each("titles", [NAMES, [0, 1, 2]])
def test_blocks_are_matched_by_column_title(titles):
    frame = pd.DataFrame(X, columns=titles)
    assert_array_equal(read(lambda: [frame[:100], frame[100:][[titles[2], *titles[:2]]]]).X, X)


def test_a_parameter_is_matched_by_column_name():
    means, turned = FRAME[:2], FRAME[["c", "a", "b"]]
    for frame in (turned[:2], pa.table(turned[:2]), pl.DataFrame(turned[:2])):
        assert_array_equal(as_parameter(frame, "means", (2, 3), NAMES), means)
    assert_array_equal(as_parameter(turned.mean(), "mean", (3,), NAMES), turned.mean()[NAMES])
    assert_array_equal(as_parameter(turned.cov(), "covariance", (3, 3), NAMES), turned.cov().loc[NAMES, NAMES])
    with pytest.raises(ValueError, match=r"'means' has the columns \['a', 'z', 'c'\].*\['a', 'b', 'c'\]"):
        as_parameter(means.rename(columns={"b": "z"}), "means", (2, 3), NAMES)


@each("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_naming_a_column_keeps_a_frame_in_memory(make):
    frame = make(FRAME.assign(w=WEIGHTS))
    assert isinstance(open_data(frame, Reading(), "w"), InMemory)
    model = estimator(GaussianMixture).fit(frame, sample_weight="w")
    assert_identical(model, estimator(GaussianMixture).fit(FRAME, sample_weight=WEIGHTS))


# ------------------------------------------------------------ vectors


@every_route
@each("size", [-1, 3], ids=["list", "fixed size"])
def test_a_column_of_vectors_is_a_matrix(route, size, tmp_path):
    single, vectors = X.astype("f4"), list(X.astype("f4"))
    single[7], single[8, 1], vectors[7], vectors[8] = np.nan, np.nan, None, [single[8, 0], None, single[8, 2]]
    column = pa.array(vectors, pa.list_(pa.float32(), size))
    data = open_data(route(pa.table({"v": column}), tmp_path), Reading(missing=True))
    assert data.columns is None
    assert_array_equal(everything(data).X, single, strict=True)
    data = open_data(route(pa.table({"v": column, "z": WEIGHTS}), tmp_path), Reading(missing=True))
    assert data.columns == ["v[0]", "v[1]", "v[2]", "z"]
    assert_array_equal(everything(data).X, np.c_[single, WEIGHTS])


def test_vectors_give_the_model_of_the_matrix(tmp_path):
    source = ds.dataset(stored(pa.table({"v": list(X)}), tmp_path))
    assert_close(estimator(GaussianMixture).fit(source), estimator(GaussianMixture).fit(X))
    assert_array_equal(read(pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)})).X, X)


@every_route
def test_vectors_of_different_lengths_are_refused(route, tmp_path):
    with pytest.raises(ValueError, match=r"X\['v'\] must hold vectors of one length.* from 1 to 3"):
        read(route(pa.table({"v": [[1.0, 2], [3.0], [4.0, 5, 6]]}), tmp_path))


# ------------------------------------------------------------ nulls, fill values and packing


@every_route
def test_nulls_in_a_dictionary_column_are_missing(route, tmp_path):
    table = pa.table({"c": pa.array([10.0, None, 30.0]).dictionary_encode(), "d": [1, 2, None]})
    assert_array_equal(read(route(table, tmp_path)).X, [[10, 1], [np.nan, 2], [30, np.nan]])


def hdf5(folder, values, **attributes):
    array = h5py.File(folder / f"{values.ndim}.h5", "w").create_dataset("x", data=values)
    array.attrs.update(attributes)
    return array


def zarr_array(folder, values, **attributes):
    return zarr.create_array(folder / str(values.ndim), data=values, attributes=attributes)


def dask_on_hdf5(folder, values, **attributes):
    return da.from_array(hdf5(folder, values, **attributes), chunks=1 + len(values) // 3)


def inlined_in_dask(folder, values, **attributes):
    return da.from_array(zarr_array(folder, values, **attributes), chunks=1, inline_array=True)


@each("store", [hdf5, zarr_array, dask_on_hdf5, inlined_in_dask])
@each("key", ["_FillValue", "missing_value"])
def test_fill_values_are_missing(store, key, tmp_path):
    values = store(tmp_path, np.array([[1, 2], [-99.9, 4]], "f4"), **{key: -99.9, "scale_factor": 1.0})
    labels = store(tmp_path, np.array([255, 3], "u1"), **{key: 255})
    for rows in (read(values, labels=labels), read(np.asarray(values) * [[1], [np.nan]], labels=labels)):
        assert np.isnan(rows.X[1, 0]) and rows.X[0].tolist() == [1, 2]
        assert rows.labels.tolist() == [None, 3]


def test_a_fill_value_that_xarray_wrote_to_zarr(tmp_path):
    values = zarr_array(tmp_path, np.array([[1.0, -999]]), _FillValue="AAAAAAA4j8A=")
    assert_array_equal(read(values).X, [[1, np.nan]])


@each("zarr_format", [2, 3])
@each("dtype", ["f4", "i2"])
def test_zarr_from_xarray_has_the_missing_values_that_xarray_sees(zarr_format, dtype, tmp_path):
    values, dims = np.array([[0, np.nan], [3, 4]]), ("row", "column")
    both = xr.Dataset({"holed": (dims, values), "whole": (dims, np.eye(2, dtype=dtype))})
    encoding = {"holed": {"_FillValue": -99, "dtype": dtype}}
    both.to_zarr(tmp_path, mode="w", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    for name in both:
        for source in (zarr.open(tmp_path / name), da.from_zarr(str(tmp_path / name))):
            assert_array_equal(read(source).X, both[name])
    assert_array_equal(read(zarr.array(np.eye(2), zarr_format=zarr_format, fill_value=0)).X, np.eye(2))


def test_an_unusual_value_for_unwritten_entries_is_refused_if_it_occurs(tmp_path):
    in_hdf5 = h5py.File(tmp_path / "x.h5", "w").create_dataset("x", (2, 2), "f4", fillvalue=-99.9)
    for array in (in_hdf5, zarr.full((2, 2), -99.9, dtype="f4", zarr_format=2)):
        array[0] = 1, 2
        for source in (array, da.from_array(array)):
            with pytest.raises(ValueError, match=r"hold -99.9.*fill value"):
                read(source)
        array[1] = 3, 4
        assert_array_equal(read(array).X, [[1, 2], [3, 4]])


@each("store", [dask_on_hdf5, inlined_in_dask])
def test_a_derived_dask_array_must_have_masked_its_fill_values(store, tmp_path):
    raw = store(tmp_path, np.array([[1.0, 2], [-99, 4]]), _FillValue=-99.0)
    for derived in (raw.rechunk(2) + 0, raw[:, :1], da.concatenate([raw, raw]).astype("f4")):
        with pytest.raises(ValueError, match=r"fill value.*masked_equal\(array, -99"):
            read(derived)
    for masked in (da.ma.masked_equal(raw, -99), da.where(raw == -99, np.nan, raw)):
        for source in (masked, masked.persist()):
            assert_array_equal(read(source).X, [[1, 2], [np.nan, 4]])
    assert_array_equal(read(raw[:, 1:]).X, [[2], [4]])


@each("store", [hdf5, zarr_array, dask_on_hdf5, inlined_in_dask])
@each("key", ["scale_factor", "add_offset"])
def test_packed_values_are_refused(store, key, tmp_path):
    with pytest.raises(ValueError, match=f"{key}=0.5.*netCDF4 or xarray"):
        read(store(tmp_path, X, **{key: 0.5}))
    with pytest.raises(ValueError, match=key):
        read(X, sample_weight=store(tmp_path, WEIGHTS, **{key: 0.5}))


def test_a_netcdf_variable_is_masked_and_unpacked(tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("row", 2), file.createDimension("column", 2)
        values = file.createVariable("x", "i2", ("row", "column"), fill_value=-9)
        labels = file.createVariable("y", "i4", ("row",))
        values.scale_factor = 0.5
        values[:], labels[0] = np.ma.masked_equal([[1.5, 2], [0, 4]], 0), 7
        for rows in (read(values, labels=labels), read(lambda: [values], labels=labels)):
            assert_array_equal(rows.X, [[1.5, 2], [np.nan, 4]])
            assert rows.labels.tolist() == [7, None]


# ------------------------------------------------------------ types


@every_route
@each("kind", [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.duration("s"), pa.date32(), pa.time32("ms")], ids=str)
def test_a_column_of_times_is_refused_by_name(route, kind, tmp_path):
    with pytest.raises(ValueError, match=r"X\['when'\] holds times.*Convert"):
        read(route(pa.table({"x": [1.0, 2], "when": pa.array([1, None], kind)}), tmp_path))


@each("time", [np.datetime64(5, "s"), np.timedelta64(5, "ms"), datetime.timedelta(5), pd.Period(2020)], ids=repr)
def test_an_array_of_times_is_refused(time):
    for values in (np.array([[time]]), np.array([[1.0, time]], object), pd.DataFrame([[time]])):
        with pytest.raises(ValueError, match="holds times"):
            read(values)


def test_float32_never_rounds_later_values(tmp_path):
    single = X.astype("f4")
    assert_array_equal(read(lambda: [X, single]).X, np.r_[X, single])
    assert_array_equal(read(lambda: [single, X.astype(int)]).X, np.r_[single, X.astype(int)])
    pq.write_table(pa.table({"a": single[:, 0]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": X[:, 0]}), tmp_path / "1.parquet")
    parts = [FRAME.astype("f4"), FRAME]
    lazy = dd.from_map(lambda part: part, parts, meta=parts[0], enforce_metadata=False)
    for source in (ds.dataset(tmp_path), ds.dataset(tmp_path).scanner(), lazy):
        with pytest.raises(ValueError, match="float32"):
            read(source)
    widened = ds.dataset(tmp_path, schema=pa.schema({"a": pa.float64()}))
    assert_array_equal(read(widened).X[:, 0], np.r_[single[:, 0], X[:, 0]])


def test_float32_vectors_never_round_those_of_a_later_file(tmp_path):
    for i, dtype in enumerate(["f4", "f8"]):
        pq.write_table(pa.table({"v": list(X.astype(dtype))}), tmp_path / f"{i}.parquet")
    with pytest.raises(ValueError, match="'v' is float32 in one file"):
        read(ds.dataset(tmp_path))
    asked_for = ds.dataset(tmp_path / "1.parquet", schema=pa.schema({"v": pa.list_(pa.float32())}))
    assert_array_equal(read(asked_for).X, X.astype("f4"))


IDS = np.array([5, 2**63 + 1, 2**63 + 3], np.uint64)
KNOWN = np.arange(len(X)) % 50 > 0


def assert_exact_classes(stats):
    assert stats.classes.tolist() == IDS.tolist()
    assert_array_equal(stats.counts, np.bincount(CLUSTERS[KNOWN]))


@every_route
def test_long_integer_labels_in_a_column_stay_exact(route, tmp_path):
    source = route(pa.table({"a": X[:, 0], "id": pa.array(IDS[CLUSTERS], mask=~KNOWN)}), tmp_path)
    assert_exact_classes(fastgmm.cluster_stats(source, "id"))


def test_long_integer_labels_of_their_own_stay_exact():
    nullable = pd.Series(IDS[CLUSTERS], dtype="UInt64").where(KNOWN)
    for labels in (nullable, nullable.astype("category"), np.ma.array(IDS[CLUSTERS], mask=~KNOWN)):
        assert_exact_classes(fastgmm.cluster_stats(X, labels))
    assert_exact_classes(fastgmm.cluster_stats(dd.from_pandas(FRAME, 5), dd.from_pandas(nullable, 2)))
    small, large = (
        fastgmm.cluster_stats(X[rows], IDS[CLUSTERS[rows]])
        for rows in (KNOWN & (CLUSTERS == 0), KNOWN & (CLUSTERS > 0))
    )
    assert_exact_classes(small + large)
    for labels in (IDS[CLUSTERS[KNOWN]], IDS[CLUSTERS[KNOWN]].tolist()):
        assert_exact_classes(fastgmm.cluster_stats(ragged(X[KNOWN]), labels))
        model = estimator(GaussianMixture).fit(X[KNOWN], labels=labels)
        assert model.classes_.tolist() == IDS.tolist()


# ------------------------------------------------------------ rows


@each("argument", ["labels", "sample_weight"])
def test_a_series_with_the_index_in_another_order_is_refused(argument):
    frame, values = FRAME.sort_values("a"), pd.Series(CLUSTERS)
    for source, arguments in [
        (frame, {argument: values}),
        (ragged(frame), {argument: values}),
        (frame, {argument: ragged(values)}),
        (lambda: [{"X": frame, argument: values}], {}),
    ]:
        with pytest.raises(ValueError, match=f"{argument} has the index of X in another order"):
            read(source, **arguments)


def test_a_series_with_the_same_or_an_unrelated_index_is_paired_by_position():
    frame, expected = FRAME[::-1], fastgmm.cluster_stats(X, CLUSTERS)
    for index in (frame.index, frame.index + 1, frame.index.astype(str)):
        for source in (frame, ragged(frame), dd.from_pandas(frame, 3, sort=False)):
            assert_same_stats(fastgmm.cluster_stats(source, pd.Series(CLUSTERS[::-1], index)), expected)


def test_responsibilities_are_paired_with_their_rows_as_labels_are(tmp_path):
    resp, expected = pd.get_dummies(pd.Series(CLUSTERS)), fastgmm.cluster_stats(X, CLUSTERS)
    in_file = ds.dataset(stored(pa.table({"v": list(X), "r": list(resp.to_numpy(float))}), tmp_path))
    for source, given in [(FRAME, resp), (in_file, "r"), (lambda: [{"X": X, "resp": resp}], None)]:
        assert_same_stats(fastgmm.cluster_stats(source, resp=given), expected)
    with pytest.raises(ValueError, match="resp has the index of X in another order"):
        fastgmm.cluster_stats(FRAME[::-1], resp=resp)
    with pytest.raises(ValueError, match=r"resp cannot be paired.*Dask shuffle"):
        fastgmm.cluster_stats(dd.from_pandas(FRAME, 3).shuffle("a"), resp=resp.to_numpy())
    with pytest.raises(ValueError, match=r"should be \(600, K\), but is \(600,\)"):
        fastgmm.cluster_stats(X, resp=WEIGHTS)
    with pytest.raises(ValueError, match="blocks have 'resp'"):
        GaussianMixture().fit(lambda: [{"X": X, "resp": resp}])
    assert Rows(X, resp=resp.to_numpy(), columns=np.array([1])).take(slice(5)).resp.shape == (5, 3)


@each("source", [FRAME, ragged(FRAME)], ids=["memory", "stream"])
def test_dask_labels_go_with_other_rows_unless_they_were_shuffled(source):
    lazy = dd.from_pandas(FRAME.assign(kind=CLUSTERS), 3)
    for labels in (lazy["kind"], lazy["kind"].values):
        assert_array_equal(read(source, labels=labels).labels, CLUSTERS)
    with pytest.raises(ValueError, match=r"labels cannot be paired.*Dask shuffle"):
        read(source, labels=lazy.shuffle("a")["kind"])


def test_a_polars_query_in_no_fixed_order_takes_labels_only_as_a_column():
    lazy = pl.LazyFrame(FRAME.assign(kind=CLUSTERS))
    assert_array_equal(read(lazy.drop("kind").filter(pl.col("a") > 0), labels=CLUSTERS).labels, CLUSTERS)
    for query in (lazy.join(lazy.select("a"), on="a"), lazy.group_by("a").first(), lazy.unique()):
        assert_same_stats(fastgmm.cluster_stats(query, "kind"), fastgmm.cluster_stats(X, CLUSTERS))
        with pytest.raises(ValueError, match=r"labels cannot be paired.*Polars"):
            read(query.drop("kind"), labels=CLUSTERS)
    with pytest.raises(TypeError, match="labels is a LazyFrame"):
        read(lazy, labels=lazy.select("kind"))


def test_a_polars_query_takes_labels_apart_only_if_every_step_promises_an_order():
    lazy = pl.LazyFrame(FRAME).with_row_index("key")
    halves, keys = [lazy.head(100), lazy.slice(100)], lazy.select("key")
    ordered = [
        lazy.join(keys, "key", maintain_order="left"),
        lazy.sort("key", maintain_order=True).unique(maintain_order=True),
        lazy.group_by("key", maintain_order=True).first(),
        pl.concat(halves),
        lazy.with_columns(pl.col("a").reverse().reverse()),
    ]
    for query in ordered:
        assert_same_stats(fastgmm.cluster_stats(query.drop("key"), CLUSTERS), fastgmm.cluster_stats(X, CLUSTERS))
    unordered = [
        lazy.unpivot("a").select("value"),
        pl.union(halves),
        lazy.sort("a"),
        lazy.map_batches(lambda rows: rows),
        lazy.join(keys, "key").join(keys, "key", maintain_order="left"),
        pl.concat([lazy.head(1), lazy.slice(1).join(keys, "key")]),
        lazy.select(pl.col("a").unique()),
        lazy.select(pl.col("a").shuffle()),
    ]
    for query in unordered:
        with pytest.raises(ValueError, match=r"labels cannot be paired.*Polars"):
            read(query, labels=CLUSTERS)


def test_a_mixture_of_names_and_numbers_for_columns_is_refused():
    mixed, model = FRAME.set_axis(["a", 1, 2], axis=1), GaussianMixture().fit(FRAME.set_axis(range(3), axis=1))
    for call in (model.fit, model.predict, lambda rows: fastgmm.cluster_stats(ragged(rows), CLUSTERS)):
        with pytest.raises(TypeError, match=r"\['int', 'str'\].*astype\(str\)"):
            call(mixed)


@each("index", [pd.Index(np.arange(600) ** 2, name="id"), np.arange(600).astype(str), pd.RangeIndex(5, 605)])
def test_impute_keeps_the_index_of_an_arrow_table(index):
    frame = FRAME.round().astype({"a": "Int64"}).mask(np.eye(600, 3, dtype=bool)).set_axis(index)
    model = GaussianMixture(missing="marginalize").fit(frame)
    for table in (pa.Table.from_pandas(frame), pa.RecordBatch.from_pandas(frame)):
        filled = model.impute(table)
        assert filled.column_names == table.column_names
        pd.testing.assert_frame_equal(filled.to_pandas(), model.impute(frame))


def test_log_density_refuses_means_whose_columns_are_in_another_order():
    with pytest.raises(ValueError, match=r"means has the columns \['c', 'b', 'a'\]"):
        fastgmm.log_density(FRAME, FRAME[:2][NAMES[::-1]], np.ones((2, 3)), "diag")


@each("shape", [(3,), (3, 3)])
def test_a_declared_column_with_feature_axes_comes_from_every_source(shape, monkeypatch):
    monkeypatch.setitem(ROW_COLUMNS, "weights", RowColumn("sample_weight", "numbers", "must match", ("d", "dd")))
    values, frame = np.random.default_rng(0).normal(size=(len(X), *shape)), dd.from_pandas(FRAME, 3)
    for source, given in [(X, values), (ragged(X), ragged(values, seed=1)), (ragged(X, values), None), (frame, values)]:
        assert_array_equal(read(source, sample_weight=given).weights, values)
    column = pa.table({"v": list(X), "error": values.tolist()})
    assert_array_equal(read(column, sample_weight="error").weights, values)
    kept = np.array([2, 0])
    subset = Rows(X, values, columns=kept).take(slice(5))
    assert_array_equal(subset.weights, values[np.ix_(range(5), *[kept] * len(shape))])
    with pytest.raises(ValueError, match=r"should be \(600, 3\) or \(600, 3, 3\)"):
        read(X, sample_weight=WEIGHTS)


@each("store", [ragged, lambda values: da.from_array(values, 250)], ids=["stream", "dask"])
def test_labels_and_weights_are_judged_over_the_whole_source(store):
    source, normalised = store(X), store(np.full(len(X), 1 / len(X)))  # each block holds one or two classes
    with pytest.raises(ValueError, match="-1 is ambiguous"):
        estimator(GaussianMixture).fit(source, labels=store(CLUSTERS - 1))
    with pytest.raises(ValueError, match="n_components=4"):
        GaussianMixture(4).fit(source, labels=store(CLUSTERS))
    model = estimator(GaussianMixture).fit(source, labels=store(np.where(np.arange(len(X)) % 9, -1, CLUSTERS)))
    assert model.classes_.tolist() == [0, 1, 2]
    for call in (model.bic, model.icl, fastgmm.BayesianGaussianMixture().fit):
        with pytest.raises(ValueError, match="600 rows have a total weight of only 1"):
            call(source, sample_weight=normalised)


# ------------------------------------------------------------ errors point the way


@each("backend", ["numba", "numpy"])
@each("store", [lambda frame: frame, ragged, lambda frame: dd.from_pandas(frame, 4)], ids=["memory", "stream", "dask"])
def test_the_error_for_nan_names_its_row_and_column(store, backend):
    frame, model = FRAME.copy(), estimator(GaussianMixture, backend=backend).fit(FRAME)
    frame.loc[432, "b"] = np.nan
    for call in (model.fit, model.score, lambda X: fastgmm.cluster_stats(X, CLUSTERS, backend=backend)):
        with pytest.raises(ValueError, match=r"NaN .* in row 432 .* column 'b'"):
            call(store(frame))


@each("block", [(X, CLUSTERS), [X, CLUSTERS]], ids=["tuple", "list"])
def test_the_error_for_unnamed_parts_shows_their_names(block):
    with pytest.raises(ValueError, match=r'"sample_weight": w.*"labels": y'):
        read(lambda: [block])


def test_the_error_for_an_image_keeps_its_channels_apart():
    with pytest.raises(ValueError, match=r"X.reshape\(-1, 3\)"):
        read(np.zeros((4, 5, 3)))
