"""The classifier and the detector on sources, and in files of their own."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import groups
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import MixtureClassifier, MixtureOutlierDetector
from fastgmm.applications import base
from fastgmm.data import stream
from fastgmm.storage import archive

X, GROUPS = groups(600, 2, 3, separation=6)
Y = np.array(["a", "bb", "ccc"], object)[GROUPS]
FEATURES = pd.DataFrame(X, columns=["x", "y"])
TABLE = FEATURES.assign(species=Y, count=1 + np.arange(600) % 3)


def source_of(kind, table, folder):
    if kind == "function":
        return lambda: (table[start : start + 70] for start in range(0, len(table), 70))
    table.to_parquet(path := folder / f"{table.shape[1]}.parquet", row_group_size=100)
    if kind == "dask":
        return pytest.importorskip("dask.dataframe").read_parquet(path, split_row_groups=True)
    if kind == "polars":
        return pytest.importorskip("polars").scan_parquet(path)
    return pytest.importorskip("pyarrow.dataset").dataset(path)


every_source = pytest.mark.parametrize("kind", ["function", "arrow", "polars", "dask"])


@every_source
def test_a_source_gives_the_classifier_that_memory_does(kind, tmp_path):
    expected = MixtureClassifier(random_state=0).fit(FEATURES, Y, TABLE["count"])
    model = MixtureClassifier(random_state=0).fit(source_of(kind, TABLE, tmp_path), "species", "count")
    rows = source_of(kind, FEATURES, tmp_path)
    assert_allclose(model.predict_proba(rows), expected.predict_proba(FEATURES), atol=1e-9)
    assert_array_equal(model.predict(rows), expected.predict(FEATURES))


@every_source
def test_a_source_gives_the_detector_that_memory_does(kind, tmp_path):
    rows, expected = source_of(kind, FEATURES, tmp_path), MixtureOutlierDetector(random_state=0).fit(FEATURES)
    model = MixtureOutlierDetector(random_state=0).fit(rows)
    assert_allclose(model.decision_function(rows), expected.decision_function(FEATURES), atol=1e-5)
    assert_array_equal(model.predict(rows), expected.predict(FEATURES))


@every_source
def test_the_sample_of_a_large_source_holds_a_rare_class(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SOURCE_NUMBERS", 1)
    table = TABLE.drop(columns="count")
    table.loc[:7, ["x", "species"]] = 500.0, "rare"
    model = MixtureClassifier(1).fit(source_of(kind, table, tmp_path), "species")
    assert_allclose(model.class_prior_, table.species.value_counts(normalize=True).sort_index())
    assert_allclose(model.mixtures_[3].means_[0], table[["x", "y"]][:8].mean())
    assert model.mixtures_[0].n_samples_seen_ < 150
    assert model.score(table[["x", "y"]], table.species) > 0.98


def test_a_large_source_is_fitted_in_flat_memory_and_all_its_rows_set_the_threshold(monkeypatch):
    monkeypatch.setattr(base, "SOURCE_NUMBERS", 2**14)
    monkeypatch.setattr(stream, "CHUNK", 2**14)

    def blocks():
        rng, labels = np.random.default_rng(0), np.arange(2000) % 2
        return ({"X": rng.normal(size=(2000, 8)) + 3 * labels[:, None], "labels": labels} for _ in range(200))

    for model in (MixtureClassifier(1), MixtureOutlierDetector(2, contamination=0.001, random_state=0)):
        model.fit(blocks)  # loads the kernels
        tracemalloc.start()
        model.fit(blocks)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 400_000 * 8 * 8 / 5
    assert (model.predict(blocks) == -1).sum() == 400


def test_annotate_puts_the_answers_beside_the_other_columns(tmp_path):
    shuffled = TABLE[["count", "y", "species", "x"]]
    classifier, detector = MixtureClassifier(1).fit(FEATURES, Y), MixtureOutlierDetector(3).fit(FEATURES)
    classified = classifier.annotate(shuffled)
    assert list(classified) == [*shuffled, "class", "probability"]
    assert_array_equal(classified["class"], classifier.predict(FEATURES))
    assert_allclose(classified.probability, classifier.predict_proba(FEATURES).max(1))
    detector.annotate(source_of("arrow", shuffled, tmp_path), keep=["species"], output=tmp_path / "scored.parquet")
    scored = pd.read_parquet(tmp_path / "scored.parquet")
    assert list(scored) == ["species", "outlier", "score"]
    assert_array_equal(scored.outlier, detector.predict(FEATURES) == -1)
    assert_allclose(scored.score, detector.score_samples(FEATURES))


@pytest.mark.parametrize("params", [{"n_components": range(1, 4)}, {"covariance_type": ["VEI", "lowrank"]}], ids=str)
@pytest.mark.parametrize("kind", [MixtureClassifier, MixtureOutlierDetector])
def test_a_saved_model_answers_to_the_bit(kind, params, tmp_path):
    model = kind(random_state=0, rank=1, **params).fit(FEATURES, Y)
    model.save(tmp_path / "model.gmm")
    loaded = fastgmm.load(tmp_path / "model.gmm")
    assert type(loaded) is kind and vars(loaded).keys() == vars(model).keys()
    pd.testing.assert_frame_equal(loaded.annotate(TABLE), model.annotate(TABLE), check_exact=True)
    assert_array_equal(loaded.fit(FEATURES, Y).predict(FEATURES), model.predict(FEATURES))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (MixtureClassifier, "class_prior_", np.ones(2)),
        (MixtureClassifier, "mixtures_", []),
        (MixtureClassifier, "n_features_in_", 3),
        (MixtureOutlierDetector, "weights_", np.ones(5) / 5),
        (MixtureOutlierDetector, "offset_", np.nan),
    ],
)
def test_an_inconsistent_model_is_neither_saved_nor_loaded(kind, name, value, tmp_path):
    (model := kind(1).fit(X, Y)).save(path := tmp_path / "model.gmm")
    content = archive.read(path, "model")
    content["attributes"][name] = value
    archive.write(path, "model", content)
    with pytest.raises(ValueError, match=f"inconsistent.*{name}"):
        fastgmm.load(path)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.save(io.BytesIO())
