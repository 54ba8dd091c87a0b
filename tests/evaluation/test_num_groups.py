"""The suggested number of groups and the bound of Corollary 4.1."""

import numpy as np
import pytest
from clustering_support import CORRUPTIONS
from support import generate_modules

import gi_keras as gi


@pytest.mark.parametrize(
    ("n", "d", "k", "regimes"), [(2000, 24, 3, 1), (3000, 60, 5, 2), (90, 2000, 7, 1)]
)
def test_recovers_the_number_of_modules_within_a_regime(n, d, k, regimes):
    suggestion = gi.suggest_num_groups(generate_modules(n, regimes, d, k)[0])
    assert (suggestion.num_groups, suggestion.num_regimes, suggestion.bound) == (k, regimes, None)
    assert f"num_groups = {k}" in str(suggestion)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_outliers_do_not_change_the_number_of_groups(corruption):
    x = CORRUPTIONS[corruption](generate_modules(600, k=4)[0])
    assert gi.suggest_num_groups(x).num_groups == 4


def test_reports_that_independent_features_form_no_groups():
    suggestion = gi.suggest_num_groups(np.random.default_rng(0).normal(size=(2000, 8)))
    assert suggestion.num_groups == 8
    assert "hardly form groups" in str(suggestion)


@pytest.mark.parametrize(("n", "d"), [(2000, 10), (200, 1000)])
def test_bound_counts_a_feature_with_only_a_partial_correlation(n, d):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, d)), rng.normal(size=n)
    # Column 5 is a suppressor variable: independent of y, but it explains noise in column 2.
    x[:, 2] = y + x[:, 5] + 0.2 * x[:, 2]
    suggestion = gi.suggest_num_groups(x, y)
    assert list(suggestion.correlated) == [2, 5]
    assert suggestion.bound == 3


def test_bound_counts_the_features_of_a_rare_outlier_class():
    y = np.arange(1000) < 20
    x = generate_modules(1000)[0] + 15 * y[:, None] * (np.arange(24) < 20)
    assert gi.suggest_num_groups(x, y).correlated.tolist() == [*range(20)]


def test_bound_equals_the_feature_count_when_all_features_are_relevant():
    x = np.random.default_rng(0).normal(size=(500, 4))
    assert gi.suggest_num_groups(x, np.where(x.sum(axis=1) > 0, "a", "b")).bound == 4


@pytest.mark.slow
def test_false_discoveries_are_rare_when_features_outnumber_rows():
    tables = (np.random.default_rng(seed).normal(size=(40, 500)) for seed in range(20))
    bounds = [gi.suggest_num_groups(x, np.arange(40) % 3).bound for x in tables]
    assert np.mean(np.array(bounds) > 1) <= 0.15
