"""The single-cell flow: sparse counts in an AnnData, through the estimator, and back."""

import tracemalloc

import anndata
import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from support import EAGER, GRAPH, LOSS, assert_same_weights, build_head, generate_cells, to_numpy

import gi_keras as gi
from gi_keras.grouping import summarize

TYPES = np.array(["T", "B", "NK", "erythrocyte"])


def build_anndata(n, seed, d=300):
    x, y = generate_cells(n, d, seed)
    obs = pd.DataFrame({"cell_type": TYPES[y]}, [f"cell{index}" for index in range(n)])
    var = pd.DataFrame(index=[f"g{index}" for index in range(d)])
    return anndata.AnnData(scipy.sparse.csr_matrix(x), obs.astype("category"), var)


TRAIN, TEST = build_anndata(1500, seed=0), build_anndata(600, seed=1)
ERYTHROCYTE_INDEX = int(np.flatnonzero(TEST.obs["cell_type"] == "erythrocyte")[0])


@pytest.fixture(scope="module")
def model():
    return gi.GIClassifier(random_state=0, steps=600).fit(TRAIN, "cell_type")


@pytest.fixture(scope="module")
def explanation(model):
    return model.explain(TEST)


def test_a_rare_program_is_selected_only_where_it_is_on(model, explanation):
    assert model.score(TEST, "cell_type") > 0.99
    is_rare = (TEST.obs["cell_type"] == "erythrocyte").to_numpy()
    assert explanation.mask[is_rare, 24:32].all()
    assert explanation.mask[~is_rare, 24:32].mean() < 0.05
    assert not explanation.mask[:, 32:].any()
    assert (explanation.selected >= explanation.salience).all()
    top_groups = explanation.get_main_contributions()[is_rare].argmax(axis=1)
    assert (top_groups == explanation.groups[0, 24]).all()


def test_oversampling_rare_classes_keeps_the_class_probabilities():
    y = np.random.default_rng(5).choice(4, TRAIN.n_obs, p=[0.8, 0.1, 0.08, 0.02])
    probabilities = gi.GIClassifier(random_state=0, steps=600).fit(TRAIN, y).predict_proba(TEST)
    np.testing.assert_allclose(probabilities.mean(axis=0), np.bincount(y) / len(y), atol=0.02)


def test_suggest_num_groups_agrees_with_auto(explanation):
    assert gi.suggest_num_groups(TRAIN, "cell_type").num_groups == explanation.num_groups == 6


def test_names_are_fixed_and_a_row_prints_its_contributions(model, explanation):
    names = explanation.group_summary()["name"].tolist()
    assert names[-1] == "unassigned"
    assert model.explain(TEST[:1]).group_summary()["name"].tolist() == names
    header, first_line, *_ = repr(explanation[ERYTHROCYTE_INDEX]).splitlines()
    assert header.startswith(f"Row cell{ERYTHROCYTE_INDEX}: erythrocyte, ")
    contribution = explanation.get_main_contributions()[ERYTHROCYTE_INDEX].max()
    expected = [names[explanation.groups[0, 24]], "high", f"{contribution:+.2f}"]
    assert first_line.split()[:3] == expected


def test_a_name_marks_a_member_that_falls_as_the_value_rises():
    factors = np.random.default_rng(0).normal(size=(300, 2))
    noise = np.random.default_rng(1).normal(size=(300, 6)) * [0.1, 0.1, 0.6, 0.6, 0.3, 0.3]
    x = factors[:, [0, 0, 0, 0, 1, 1]] * [-1, 1, 1, 1, 1, 1] + noise
    model = gi.GIModel(2, feature_names=list("abcdef"))
    model.adapt(x)
    assert model.explain(x).get_group_names()[0] == "b/-a"


FORMS = {
    "dense": lambda cells: cells.to_df(),
    "integers": lambda cells: anndata.AnnData(cells.X.astype("int32").tocsc(), var=cells.var),
    "sparse frame": lambda cells: cells.to_df().astype(pd.SparseDtype("float32", 0)),
    "sparse frame filled with NaN": lambda cells: cells.to_df().astype(pd.SparseDtype("float32")),
    "reversed genes": lambda cells: cells[:, ::-1],
    "further genes": lambda cells: anndata.concat(
        [build_anndata(600, 2, 310)[:, 300:], cells], axis=1
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_cells_gives_the_same_predictions(model, explanation, form):
    np.testing.assert_array_equal(model.predict_proba(FORMS[form](TEST)), explanation.predictions)


def test_a_file_backed_anndata_gives_the_same_predictions(model, explanation, tmp_path):
    TEST.write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    np.testing.assert_array_equal(gi.explain(model, cells).predictions, explanation.predictions)


def test_duplicate_entries_are_summed_without_changing_the_matrix(model, explanation):
    x = TEST.X
    halves = scipy.sparse.csr_matrix(
        (x.data.repeat(2) / 2, x.indices.repeat(2), 2 * x.indptr), x.shape
    )
    np.testing.assert_array_equal(gi.explain(model, halves).predictions, explanation.predictions)
    assert halves.nnz == 2 * x.nnz


def test_bad_cells_are_refused_by_name(model):
    with pytest.raises(ValueError, match="Missing: 'g0'"):
        model.predict(TEST[:, 1:])
    with pytest.raises(ValueError, match=r"column of `obs`: 'cell_type'.*y='type'"):
        gi.GIClassifier().fit(TRAIN, "type")
    cells = TEST.copy()
    cells.X.data[cells.X.indptr[5]] = np.nan
    with pytest.raises(
        ValueError, match=rf"X\[5, {(j := cells.X[5].indices[0])}\]=nan, in column 'g{j}'"
    ):
        model.predict(cells)
    cells.obs.loc["cell3", "cell_type"] = None
    with pytest.raises(ValueError, match="1 missing values in obs"):
        gi.GIClassifier().fit(cells, "cell_type")


def test_the_host_and_the_graph_encode_alike(model, explanation):
    keras_model, x = model.model_, TEST.X.toarray()
    rows, grouping = keras_model.encode_rows(scipy.sparse.csr_array(x)), keras_model.encoder(x)
    expected = summarize(grouping, with_penalty=True)
    assert rows.summary.salience.any()
    for name in ("scores", "sizes", "salience", "penalty"):
        actual = getattr(rows.summary, name)
        np.testing.assert_allclose(
            actual, to_numpy(getattr(expected, name)), atol=1e-4, err_msg=name
        )
    error = to_numpy(keras_model.decoder.error(grouping))
    np.testing.assert_allclose(rows.reconstruction_error, error, rtol=1e-4)
    x_hat = to_numpy(keras_model.decoder.reconstruct(grouping))
    np.testing.assert_allclose(explanation.reconstruction, x_hat, atol=1e-4)
    assert np.square(x_hat - x)[:, :8].mean() < 0.3 * x[:, :8].var()


def test_a_sparse_matrix_is_never_made_dense():
    x, y = generate_cells(1000, 100)
    x = scipy.sparse.hstack([x, scipy.sparse.csr_array((1000, 20_000))], format="csr")
    model = gi.GIClassifier(random_state=0, steps=1).fit(x, y)
    large = scipy.sparse.vstack([x] * 20, format="csr")
    tracemalloc.start()
    explanation = model.explain(large)
    repr(explanation), repr(explanation[0]), explanation.selection_rates()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < large.shape[0] * large.shape[1] / 10


@pytest.mark.parametrize("has_own_predictor", [False, True])
def test_gi_model_trains_alike_on_sparse_and_dense_rows(has_own_predictor):
    (x, y), models = generate_cells(200, 50), []
    for rows in (x, x.toarray()):
        keras.utils.set_random_seed(0)
        options = {"predictor": build_head(units=4)} if has_own_predictor else {"num_classes": 4}
        models.append(model := gi.GIModel(6, **options))
        model.compile("sgd", LOSS, **EAGER)
        model.fit(rows, y, batch_size=80, validation_split=0.2, shuffle=False, verbose=0)
    assert_same_weights(*models, atol=1e-6)
    options = {"batch_size": 200, "verbose": 0}
    np.testing.assert_allclose(
        model.predict(x, **options), model.predict(rows, **options), atol=1e-5
    )
    assert model.evaluate(x, y, **options) == pytest.approx(
        model.evaluate(rows, y, **options), rel=1e-4
    )


def test_write_to_anndata_matches_labels_and_survives_h5ad(explanation, tmp_path):
    cells = TEST[::-2, ::-1].copy()
    explanation.write_to_anndata(cells)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells, expected = anndata.read_h5ad(tmp_path / "cells.h5ad"), explanation[::-2]
    np.testing.assert_array_equal(cells.obsm["gi_values"], expected.values)
    np.testing.assert_array_equal(cells.obsm["gi_selected"], expected.selected)
    np.testing.assert_array_equal(cells.obsm["gi_contributions"], expected.get_main_contributions())
    np.testing.assert_array_equal(cells.var["gi_group"], explanation.groups[0, ::-1])
    assert list(cells.uns["gi"]["group_names"]) == explanation.get_group_names()
    assert np.mean(cells.obs["gi_prediction"].astype(str) == cells.obs["cell_type"]) > 0.99
    with pytest.raises(ValueError, match="Missing: 'cell2'"):
        explanation[:2].write_to_anndata(untouched := TEST[:3].copy())
    assert not untouched.obsm


def test_write_gmt_lists_each_program_and_keeps_names_in_their_cells(explanation, tmp_path):
    names = ["a\tb\nc", *explanation.feature_names[1:]]
    explanation.replace(feature_names=names).write_gmt(tmp_path / "groups.gmt")
    lines = [line.split("\t") for line in (tmp_path / "groups.gmt").read_text().splitlines()]
    expected = np.reshape(["a b c", *names[1:40]], (5, 8))
    assert {frozenset(line[2:]) for line in lines} == set(map(frozenset, expected))
    assert len(lines) == len({line[0] for line in lines}) == 5


def test_the_waterfall_runs_from_the_baseline_to_the_prediction(explanation):
    row = explanation[ERYTHROCYTE_INDEX]
    ax = gi.plot.contributions(explanation, ERYTHROCYTE_INDEX, Figure().subplots())
    output = row.predictions.argmax()
    assert len(ax.patches) == row.selected.sum()
    assert ax.patches[0].get_x() == pytest.approx(row.baseline[0, output])
    last_bar = ax.patches[-1]
    assert last_bar.get_x() + last_bar.get_width() == pytest.approx(row.predictions.max(), abs=1e-5)
    assert ax.get_yticklabels()[0].get_text() == f"{row.get_group_names()[row.groups[0, 24]]} high"
    with pytest.raises(ValueError, match="row_index=600"):
        gi.plot.contributions(explanation, 600)


def test_the_dot_plot_shows_each_mean_value_and_selection_rate(explanation):
    by = TEST.obs["cell_type"].to_numpy()
    ax = gi.plot.values_by_class(explanation, by, Figure().subplots())
    groups = [explanation.get_group_names().index(text.get_text()) for text in ax.get_xticklabels()]
    masks = [by == text.get_text() for text in ax.get_yticklabels()]
    means = [explanation.values[mask][:, groups].mean(axis=0) for mask in masks]
    rates = [explanation.selected[mask][:, groups].mean(axis=0) for mask in masks]
    np.testing.assert_allclose(ax.collections[0].get_array(), np.ravel(means), atol=1e-5)
    assert np.corrcoef(ax.collections[0].get_sizes(), np.ravel(rates))[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    "name", ["groups", "selection", "co_grouping", "row", "selection_by_class"]
)
def test_other_plots_label_the_programs_of_a_sparse_table(explanation, name):
    arguments = [TEST.obs["cell_type"]] if name == "selection_by_class" else []
    ax = getattr(gi.plot, name)(explanation, *arguments, ax=Figure().subplots())
    labels = " ".join(text.get_text() for text in ax.get_xticklabels() + ax.get_yticklabels())
    assert explanation.get_group_names()[0].split("/")[0] in labels
    assert "g100" not in labels


@pytest.mark.slow
def test_audit_measures_the_salience_and_stability_finds_the_programs(model):
    report = gi.audit(model, TEST, "cell_type")
    assert report.beats_chance("salience alone")
    assert not report.beats_chance("groups alone")
    features = gi.stability(model, TRAIN, "cell_type", runs=2, verbose=False).features
    stable = {int(name[1:]) for name in features.query("stable")["feature"]}
    assert set(range(24)) <= stable <= set(range(40))


@pytest.mark.slow
def test_a_learned_generator_takes_sparse_rows():
    x, y = generate_cells(100, 2600)
    estimator = gi.GIClassifier(2, objective="joint", steps=3, random_state=0).fit(x, y)
    np.testing.assert_array_equal(estimator.explain(x).mask, estimator.explain(x.toarray()).mask)
    model = gi.GIModel(2, num_classes=4, generator="mlp")
    model.compile("adam", LOSS, **GRAPH)
    assert np.isfinite(model.fit(x, y, validation_data=(x, y), verbose=0).history["val_loss"]).all()
