import numpy as np
import pytest
from explanation_support import build_explanation, build_module_explanation
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV

from gi_keras.evaluation.auditing.probes import MIN_ROWS_FOR_FOREST, build_probe_inputs, fit_probe

pytestmark = pytest.mark.filterwarnings("error")

X_TRAIN, X_TEST = np.random.default_rng(0).normal(size=(2, 500, 2))


def compute_xor(x):
    return (x[:, 0] * x[:, 1] > 0).astype(int)


def test_forest_is_chosen_for_a_nonlinear_target():
    probe = fit_probe(X_TRAIN, compute_xor(X_TRAIN), is_classification=True)
    assert isinstance(probe[-1], ExtraTreesClassifier)
    assert probe["scaler"].n_samples_seen_ == len(X_TRAIN)
    assert probe.score(X_TEST, compute_xor(X_TEST)) > 0.9


def test_linear_model_is_chosen_for_a_linear_target():
    probe = fit_probe(X_TRAIN, X_TRAIN.sum(axis=1), is_classification=False)
    assert isinstance(probe[-1].regressor_, RidgeCV)
    assert probe.score(X_TEST, X_TEST.sum(axis=1)) > 0.999


def test_linear_model_is_chosen_on_a_tie():
    y = np.arange(300) % 2
    assert isinstance(fit_probe(y[:, None], y, is_classification=True)[-1], LogisticRegression)


def test_forest_is_skipped_below_the_minimum_row_count():
    x = X_TRAIN[: MIN_ROWS_FOR_FOREST - 1]
    assert isinstance(fit_probe(x, compute_xor(x), is_classification=True)[-1], LogisticRegression)


def test_many_classes_in_the_validation_split_do_not_warn():
    y = np.arange(200) % 40
    assert fit_probe(np.eye(40)[y], y, is_classification=True).score(np.eye(40)[y], y) == 1


def test_probe_is_invariant_to_small_units():
    train, test = 1e-9 * X_TRAIN, 1e-9 * X_TEST
    probe = fit_probe(train, np.abs(train[:, 0]), is_classification=False)
    assert probe.score(test, np.abs(test[:, 0])) > 0.9


@pytest.mark.parametrize(("is_classification", "expected"), [(True, 0), (False, 0.1)])
@pytest.mark.parametrize(
    ("column_count", "y"),
    [(0, [1] + [0] * 9), (2, [0] * 9 + [1])],
    ids=["no-columns", "constant-training-split"],
)
def test_degenerate_data_gives_a_constant_probe(column_count, y, is_classification, expected):
    x = X_TRAIN[:10, :column_count]
    np.testing.assert_allclose(fit_probe(x, np.array(y), is_classification).predict(x), expected)


def test_unselected_values_are_imputed_from_other_rows():
    x = np.arange(600, dtype="float32").reshape(200, 3)
    is_even = np.arange(200) % 2 == 0
    selected = np.c_[np.ones(200, bool), is_even, np.zeros(200, bool)]
    matrices = build_probe_inputs(x, build_explanation(x, np.arange(3), selected))
    values = matrices["selected values alone"]
    assert values.shape == (200, 2)  # Group 2 is never selected.
    np.testing.assert_array_equal(values[is_even], x[is_even, :2])
    assert np.isin(values[:, 1], x[:, 1]).all()
    assert (values[~is_even, 1] != x[~is_even, 1]).mean() > 0.95
    np.testing.assert_array_equal(matrices["selection pattern alone"], np.c_[~is_even, is_even])
    np.testing.assert_array_equal(matrices["all features"], x)
    assert matrices["groups alone"].shape == matrices["chance"].shape == (200, 0)


def test_each_regime_has_its_own_columns():
    explanation = build_module_explanation(100, regimes=2)
    matrices = build_probe_inputs(explanation.inputs, explanation)
    regimes = np.eye(2)[explanation.regime]
    np.testing.assert_array_equal(matrices["groups alone"], regimes)
    is_nonzero = matrices["selected values alone"] != 0
    np.testing.assert_array_equal(is_nonzero, np.c_[regimes.repeat(3, axis=1), regimes])


@pytest.mark.parametrize(("side", "column_count"), [(4, 2 * 4 * 4), (50, 50 * 50)])
def test_image_groups_are_one_hot_up_to_the_column_limit(side, column_count):
    x, groups = np.zeros((2, side, side, 3)), np.arange(2)[:, None, None]
    matrices = build_probe_inputs(x, build_explanation(x, groups))
    assert matrices["groups alone"].shape == (2, column_count)
