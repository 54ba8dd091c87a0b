"""Refinement of a partition with the labels."""

import numpy as np
import pytest
from clustering_support import cluster_and_apply
from support import compute_co_membership, generate_modules, sample_labels

from gi_keras.clustering.partition import standardize
from gi_keras.clustering.relevance import compute_label_basis, compute_negative_log_p


def test_labels_do_not_change_groups_whose_values_are_sufficient():
    x, expected_groups, factors = generate_modules(3000, k=4, noise=1.0)
    y = sample_labels(2 * factors[:, 0] + 2 * factors[:, 1])
    groups = cluster_and_apply(x, 4, y, num_selected=1).groups
    assert (compute_co_membership(groups) == compute_co_membership(expected_groups)).all()


def test_labels_do_not_change_regime_assignments():
    x = np.c_[generate_modules(1500, regimes=2)[0], np.random.default_rng(1).normal(size=1500)]
    unlabelled, labelled = cluster_and_apply(x, 3), cluster_and_apply(x, 3, x[:, -1] > 0)
    np.testing.assert_array_equal(labelled.regime, unlabelled.regime)
    assert ((labelled.groups == labelled.groups[:, -1:]).sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    "compute_logit",
    [
        lambda x: x[:, 3] - x[:, 7],
        lambda x: x[:, 3] * x[:, 7],
        lambda x: x[:, 3] ** 2 - x[:, 7] ** 2,
        lambda x: np.sign(x[:, 3]) * (x[:, 7] ** 2 - 1),
    ],
    ids=["linear", "product", "squares", "sign times square"],
)
def test_theorem_3_independent_relevant_features_get_singleton_groups(compute_logit):
    x = np.random.default_rng(1).normal(size=(3000, 30))
    groups = cluster_and_apply(x, 3, sample_labels(compute_logit(x))).groups[0]
    assert [list(np.flatnonzero(groups == groups[j])) for j in (3, 7)] == [[3], [7]]


def test_noise_features_are_excluded_from_a_relevant_group():
    x, expected_groups, factors = generate_modules(3000)
    x = np.c_[x, np.random.default_rng(1).normal(size=(3000, 20))]
    groups = cluster_and_apply(x, 3, sample_labels(3 * factors[:, 0])).groups[0]
    module = np.flatnonzero(expected_groups[0] == 0)
    np.testing.assert_array_equal(np.flatnonzero(groups == groups[module[0]]), module)


def test_p_values_of_a_feature_subset_use_all_features_as_partners():
    u = standardize(np.random.default_rng(0).normal(size=(1000, 10)))[0]
    label_basis = compute_label_basis(sample_labels(3 * u[:, 3] * u[:, 7], seed=1))
    features = np.array([0, 3])
    actual = compute_negative_log_p(u, label_basis, features)
    np.testing.assert_allclose(actual, compute_negative_log_p(u, label_basis)[features], rtol=1e-4)
    assert actual[1] > 20
