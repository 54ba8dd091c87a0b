"""What a fitted estimator selects, and that its prediction rests on that alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GRAPH, generate_modules, sample_labels

import gi_keras as gi

pytestmark = pytest.mark.slow


def generate_switch_data(n, seed):
    """Feature 0 decides whether feature 1 or feature 2 sets the label; 3 and 4 are noise."""
    x = np.random.default_rng(seed).normal(size=(n, 5))
    relevant = np.c_[np.ones(n), x[:, 0] < 0, x[:, 0] >= 0, np.zeros((n, 2))].astype(bool)
    return x, sample_labels(3 * np.where(x[:, 0] < 0, x[:, 1], x[:, 2]), seed + 1), relevant


@pytest.fixture(scope="module", params=[None, 2])
def fitted(request):
    return gi.GIClassifier(5, request.param, random_state=0).fit(
        *generate_switch_data(4000, seed=0)[:2]
    )


def test_each_row_gets_the_features_that_it_needs(fitted):
    x, _, relevant = generate_switch_data(1000, seed=2)
    assert (fitted.explain(x).mask == relevant).all(axis=1).mean() > 0.9


@given(st.integers(0, 1000), st.floats(1e-3, 1e6))
def test_with_fixed_salience_unselected_values_change_nothing(fitted, seed, size):
    x, rng = 1.5 * generate_switch_data(200, seed)[0], np.random.default_rng(seed + 1)
    before = fitted.explain(x)
    changed = np.where(before.mask, x, rng.normal(scale=size, size=x.shape))
    # A group's salience depends on that group alone, so each can be restored separately.
    keeps_salience = (fitted.explain(changed).salience == before.salience)[:, before.groups[0]]
    after = fitted.explain(changed := np.where(keeps_salience, changed, x))
    assert (changed != x).any(axis=1).mean() > 0.9
    np.testing.assert_array_equal(after.salience, before.salience)
    np.testing.assert_array_equal(after.selected, before.selected)
    np.testing.assert_array_equal(after.predictions, before.predictions)


def test_salient_groups_are_selected_within_num_selected(fitted):
    explanation = fitted.explain(3 * generate_switch_data(500, seed=3)[0])
    counts = explanation.salience.sum(axis=1)
    assert set(counts) == {0, 1, 2, 3}
    selected_counts = (explanation.selected * explanation.salience).sum(axis=1)
    np.testing.assert_array_equal(selected_counts, counts.clip(max=fitted.num_selected))
    assert fitted.num_selected is None or (explanation.selected.sum(axis=1) == 2).all()


def test_the_same_holds_across_regimes_for_rows_that_keep_their_groups():
    x, groups, factors = generate_modules(2000, regimes=2)
    model = gi.GIClassifier(3, random_state=0, steps=800).fit(x, sample_labels(3 * factors[:, 0]))
    before = model.explain(x)
    assert (before.mask == (groups == 0)).mean() > 0.98
    after = model.explain(np.where(before.mask, x, 0.8 * x))
    same = (after.regime == before.regime) & (after.salience == before.salience).all(axis=1)
    assert same.mean() > 0.95
    np.testing.assert_array_equal(after.predictions[same], before.predictions[same])


@pytest.mark.parametrize("kind", ["modules", "independent"])
def test_permuted_columns_give_the_same_groups_and_selection_permuted(kind):
    if kind == "modules":
        x, _, factors = generate_modules(1000, regimes=2)
        y, k = sample_labels(3 * factors[:, 0]), 3
    else:
        (x, y, _), k = generate_switch_data(1000, seed=0), 5
    order = np.random.default_rng(0).permutation(x.shape[1])
    first, second = (
        gi.GIClassifier(k, random_state=0, steps=200).fit(rows, y).explain(rows)
        for rows in (x, x[:, order])
    )
    np.testing.assert_array_equal(second.groups, first.groups[:, order])
    assert (second.mask == first.mask[:, order]).mean() > 0.995


def test_random_labels_on_a_wide_table_select_nothing():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(100, 500)), rng.integers(2, size=100)
    for num_groups in (8, "auto"):
        assert not gi.GIClassifier(num_groups, random_state=0).fit(x, y).explain(x).selected.any()


def test_a_class_of_1_percent_selects_the_relevant_module_alone():
    x, groups, factors = generate_modules(3000, k=4)
    model = gi.GIClassifier(4, random_state=0, steps=1000).fit(x, factors[:, 2] > 2.326)
    mask = model.explain(x).mask
    assert mask[:, groups[0] != 2].mean() < 0.02
    assert mask[factors[:, 2] > 2.5][:, groups[0] == 2].mean() > 0.9


def test_80_classes_are_predicted_from_packed_groups():
    rng, y = np.random.default_rng(0), np.arange(4800) % 80
    x = 2 * rng.normal(size=(80, 40))[y] + rng.normal(size=(4800, 40))
    model = gi.GIClassifier(8, 8, random_state=0, steps=600).fit(x[:3200], y[:3200])
    assert model.score(x[3200:], y[3200:]) > 0.93


@pytest.mark.pretraining
def test_the_default_fit_of_a_gi_model_trains_the_selector():
    x, y, relevant = generate_switch_data(500, seed=0)
    model = gi.GIModel(5, num_classes=2)
    model.compile("adam", "sparse_categorical_crossentropy", **GRAPH)
    model.fit(x, y, verbose=0)
    assert (model.explain(x).mask == relevant).mean() > 0.9
    model.fit(x, y, verbose=0)
    assert model.selector.schedule.get_step_count() == 2000 + 2 * 16


def test_a_contribution_follows_its_value_and_not_the_reason_for_its_selection():
    """Feature 1 is selected only where feature 0 is negative, which shifts the target."""
    x = np.random.default_rng(0).normal(size=(4000, 3))
    y = np.where(x[:, 0] < 0, 5 + 4 * x[:, 1], 4 * x[:, 2])
    explanation = gi.GIRegressor(3, random_state=0).fit(x, y).explain(x)
    rows = explanation.mask[:, 1] & (np.abs(x[:, 1]) < 0.2) & (x[:, 0] < -0.2)
    assert rows.sum() > 100
    # Half of the shift of 2.5 would be credited to feature 1 if its selection predicted it.
    assert abs(explanation.contributions[rows, explanation.groups[0, 1], 0].mean()) < 0.4
