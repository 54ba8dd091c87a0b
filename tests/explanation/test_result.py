import numpy as np
import pandas as pd
import pytest
from explanation_support import build_explanation, build_module_explanation
from support import build_model, generate_bars, generate_modules, randomize_weights

import gi_keras as gi

X, GROUPS, FACTORS = generate_modules(400, regimes=2)
FRAME = pd.DataFrame(X, index=[f"cell {index}" for index in range(400)]).add_prefix("g")
Y = np.where(FACTORS[:, 0] > 0, "high", "low")


@pytest.fixture(scope="module")
def explanation():
    return build_module_explanation(400, regimes=2)


def assert_members_match_modules(explanation):
    members = explanation.group_members()
    expected = {frozenset(FRAME.columns[row == group]) for row in GROUPS for group in range(3)}
    assert set(members.groupby(["regime", "group"])["feature"].agg(frozenset)) == expected
    member = members.iloc[0]
    rows = explanation.regime == member["regime"]
    matrix = np.corrcoef(FRAME[member["feature"]][rows], explanation.values[rows, member["group"]])
    assert member["correlation"] == pytest.approx(matrix[0, 1], abs=1e-5)
    assert members["correlation"].min() < -0.8


def test_model_explanation_end_to_end(tmp_path):
    model = build_model(3, 2)
    model.adapt(FRAME, Y == "high")
    randomize_weights(model.selector)
    explanation = model.explain(FRAME)
    assert_members_match_modules(explanation)
    assert all(name in repr(explanation) for name in explanation.group_summary()["name"])
    assert list(explanation.index) == list(FRAME.index)
    np.testing.assert_array_equal(explanation.to_frame()["value"], X.ravel())
    assert explanation.selection_rates()["overall"].between(0.01, 0.99).any()

    model.save(tmp_path / "model.keras")
    assert gi.load_model(tmp_path / "model.keras").explain(X).feature_names == list(FRAME.columns)


@pytest.mark.parametrize(
    ("indexer", "indices"),
    [(3, [3]), (-1, [399]), (slice(2, 5), [2, 3, 4]), (pd.Series(np.arange(400) < 2), [0, 1])],
)
def test_indexing_selects_rows(explanation, indexer, indices):
    subset = explanation[indexer]
    assert isinstance(subset, gi.Explanation)
    assert list(subset.index) == [f"cell {index}" for index in indices]
    np.testing.assert_array_equal(subset.mask, explanation.mask[indices])
    np.testing.assert_array_equal(subset.predictions, explanation.predictions[indices])


def test_to_frame_has_one_record_per_row_and_feature(explanation):
    frame = explanation.to_frame().set_index(["row", "feature"])
    assert len(frame) == X.size
    record = frame.loc["cell 7", "g5"]
    expected = X[7, 5], explanation.groups[7, 5], explanation.mask[7, 5], explanation.regime[7]
    assert (record["value"], record["group"], record["selected"], record["regime"]) == expected


def test_to_frame_omits_padding():
    explanation = build_explanation(np.ones((2, 3, 4)), [[0, 1, -1], [1, -1, -1]])
    records = explanation.to_frame()[["row", "feature", "group"]].to_numpy().tolist()
    assert records == [[0, "0", 0], [0, "1", 1], [1, "0", 1]]


def test_group_members_lists_modules_with_signed_correlations(explanation):
    assert_members_match_modules(explanation)


def test_selection_rates_are_means_of_the_mask(explanation):
    rates = explanation.selection_rates(by=Y)
    assert list(rates) == ["overall", "high", "low"]
    assert rates["overall"].between(0.01, 0.99).any()
    np.testing.assert_allclose(rates["overall"], explanation.mask.mean(axis=0))
    np.testing.assert_allclose(rates["low"], explanation.mask[Y == "low"].mean(axis=0))
    with pytest.raises(ValueError, match="each of the 400 rows"):
        explanation.selection_rates(by=Y[:10])


def test_repr_counts_rows(explanation):
    assert "400 rows" in repr(explanation)
    assert ": 0 rows" in repr(explanation[:0])


def test_image_features_are_named_by_pixel_index():
    x, _, is_ink = generate_bars(4)
    explanation = build_explanation(x, is_ink[..., 0].astype(int))
    assert explanation.selection_rates().index[7] == "1,1"
    assert explanation.group_summary()["size"].tolist() == pytest.approx([30, 6])
