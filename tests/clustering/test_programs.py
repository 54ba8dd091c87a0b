"""Compact programs, the unassigned group, and the automatic number of groups."""

import numpy as np
import pytest
from clustering_support import cluster
from support import generate_cells, generate_modules, sample_labels


def list_members(partitions):
    """Returns the sorted member lists of the first regime's groups, except the unassigned one."""
    groups = partitions.group_indices[0]
    assigned = [g for g in np.unique(groups) if not partitions.unassigned[0, g]]
    return sorted(np.flatnonzero(groups == group).tolist() for group in assigned)


def list_blocks(count, size):
    return np.arange(count * size).reshape(count, size).tolist()


def append_noise(x, count, seed=1):
    return np.c_[x, np.random.default_rng(seed).normal(size=(len(x), count))]


def generate_blocks(n, count=3, size=8, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, count))
    return factors.repeat(size, axis=1) + noise * rng.normal(size=(n, count * size)), factors


@pytest.mark.parametrize("feature_count", [300, 3000], ids=["dense", "screened"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_finds_rare_exclusive_and_unrelated_programs_in_counts(feature_count, has_labels):
    x, y = generate_cells(1500, feature_count)
    partitions = cluster(x, y=y if has_labels else None)
    assert list_members(partitions) == list_blocks(5, 8)
    assert (partitions.num_groups, partitions.regime_count) == (6, 1)
    assert partitions.is_counts
    assert (partitions.pooling >= 0).all()


def test_two_cell_types_that_exclude_each_other_have_two_programs():
    x, _ = generate_cells(1000, type_shares=(0.5, 0.5))
    assert list_members(cluster(x.log1p())) == list_blocks(3, 8)


def test_genes_that_share_only_one_cell_form_no_program():
    x = generate_cells(1500)[0].log1p().toarray()
    x[:, 100:110], x[0, 100:110] = 0, 3
    assert list_members(cluster(x)) == list_blocks(5, 8)


def test_a_program_that_fades_into_noise_keeps_only_its_core():
    rng = np.random.default_rng(0)
    loadings = np.r_[np.full(10, 0.9), np.linspace(0.4, 0.1, 200)]
    x = loadings * rng.normal(size=(3000, 1)) + (1 - loadings**2) ** 0.5 * rng.normal(
        size=(3000, 210)
    )
    assert list_members(cluster(x)) == [list(range(10))]


def test_a_complete_module_keeps_its_weak_and_negative_members():
    rng = np.random.default_rng(0)
    loadings = np.linspace(0.3, 0.9, 20) * np.resize([1, 1, -1], 20)
    x = loadings * rng.normal(size=(3000, 1)) + (1 - loadings**2) ** 0.5 * rng.normal(
        size=(3000, 20)
    )
    partitions = cluster(append_noise(x, 100))
    assert list_members(partitions) == [list(range(20))]
    np.testing.assert_array_equal(np.sign(partitions.pooling[0, :20]), np.sign(loadings))


@pytest.mark.parametrize("correlation", [0.5, 0.75])
def test_modules_with_correlated_factors_stay_apart(correlation):
    rng = np.random.default_rng(0)
    factors = rng.multivariate_normal([0] * 3, correlation + (1 - correlation) * np.eye(3), 2000)
    x = factors.repeat(8, axis=1) + 0.5 * rng.normal(size=(2000, 24))
    assert list_members(cluster(x)) == list_blocks(3, 8)


def test_modules_larger_than_the_searched_features_are_whole():
    x, groups, _ = generate_modules(150, d=6000, k=6)
    assert list_members(cluster(x)) == sorted(
        np.flatnonzero(groups[0] == g).tolist() for g in range(6)
    )


@pytest.mark.parametrize("noise_count", [30, 200])
@pytest.mark.parametrize(("num_groups", "has_unassigned"), [(3, False), (4, True), (None, True)])
def test_the_unassigned_group_takes_only_a_spare_place(noise_count, num_groups, has_unassigned):
    x, factors = generate_blocks(1000)
    partitions = cluster(append_noise(x, noise_count), num_groups, sample_labels(3 * factors[:, 0]))
    assert partitions.unassigned.any() == has_unassigned
    assert [[j for j in group if j < 24] for group in list_members(partitions)] == list_blocks(3, 8)
    assert list_members(partitions)[0] == list(range(8))


def test_enough_groups_stay_selectable_for_num_selected():
    x, y = generate_cells(600)
    for num_groups in (12, None):
        assert len(list_members(cluster(x, num_groups, y, num_selected=10))) >= 10


@pytest.mark.parametrize("num_groups", [8, None])
def test_independent_columns_stay_selectable_without_labels(num_groups):
    partitions = cluster(append_noise(generate_blocks(1000)[0], 20), num_groups)
    assert not partitions.unassigned.any()
    assert (partitions.pooling[0] != 0).all()


@pytest.mark.parametrize("noise_count", [30, 200])
def test_a_relevant_product_of_loose_features_gets_singletons(noise_count):
    x = append_noise(generate_blocks(3000)[0], noise_count)
    partitions = cluster(x, y=sample_labels(3 * x[:, 30] * x[:, 31]))
    assert list_members(partitions) == [*list_blocks(3, 8), [30], [31]]


@pytest.mark.parametrize("is_regression", [False, True])
def test_many_weak_independent_features_form_marker_groups(is_regression):
    x = append_noise(generate_blocks(4000)[0], 200)
    signal = x[:, 24:54].sum(axis=1)
    partitions = cluster(x, y=signal if is_regression else signal > 0)
    markers = {j for group in list_members(partitions)[3:] for j in group}
    assert markers >= set(range(24, 54))
    assert len(markers) < 45
    assert partitions.num_groups < 10


def test_labels_keep_the_modules_of_log_counts_in_one_regime():
    rng = np.random.default_rng(2)
    factors = rng.normal(size=(2000, 6))
    x = np.log1p(rng.poisson(np.exp(factors.repeat(20, axis=1) - 0.5)))
    for num_groups in (6, None):
        partitions = cluster(x, num_groups, factors[:, 2] > 0)
        assert (list_members(partitions), partitions.regime_count) == (list_blocks(6, 20), 1)


def test_modules_stay_whole_when_loose_relevant_features_are_packed():
    x, factors = generate_blocks(4000)
    x = append_noise(x, 10)
    members = list_members(cluster(x, 5, sample_labels(2 * factors[:, 0] + x[:, 24:].sum(axis=1))))
    assert members[:3] == list_blocks(3, 8)


def test_sparse_and_dense_storage_give_the_same_partitions():
    x, y = generate_cells(300, 2600)
    from_sparse, from_dense = cluster(x, y=y), cluster(x.toarray().astype("int64"), y=y)
    np.testing.assert_array_equal(from_sparse.groups, from_dense.groups)
    np.testing.assert_array_equal(from_sparse.pooling, from_dense.pooling)


def test_gaussian_values_are_salient_beyond_3_deviations_in_relevant_groups_alone():
    x, factors = generate_blocks(5000)
    partitions = cluster(x, 3, sample_labels(3 * factors[:, 0]))
    bounds = partitions.salience_bounds[0][:, partitions.group_indices[0, ::8]]
    np.testing.assert_allclose(bounds, [[-3, 0, 0], [3, 0, 0]], atol=0.15)
    assert not cluster(x, 3).salience_bounds.any()


@pytest.mark.parametrize("has_programs", [False, True])
@pytest.mark.parametrize(("num_groups", "num_selected"), [(2, None), (4, 3), (None, None)])
def test_columns_that_screening_omits_are_unassigned(has_programs, num_groups, num_selected):
    x, y = generate_cells(300, 2700)
    if not has_programs:
        x, y = x[:, 40:], x[:, 50].toarray() > 0
    partitions = cluster(x, num_groups, y, num_selected)
    members = list_members(partitions)
    assert len(members) >= (num_selected or 1)
    assert all(partitions.pooling[0, group].all() for group in members)
