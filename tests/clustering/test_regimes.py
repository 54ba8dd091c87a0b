"""Unsupervised recovery of regimes and their groups."""

import numpy as np
import pytest
from clustering_support import cluster_and_apply
from support import compute_co_membership, generate_modules


def compute_match_rate(groups, expected_groups):
    """Return the fraction of rows whose partitions are equal up to group order."""
    is_equal = compute_co_membership(groups) == compute_co_membership(expected_groups)
    return is_equal.all(axis=(1, 2)).mean()


@pytest.mark.parametrize("num_regimes", [1, 2, 3])
def test_recovers_row_groups_and_regime_count(num_regimes):
    x, expected_groups, _ = generate_modules(1500, num_regimes, d=48, noise=0.3)
    result = cluster_and_apply(x, 3)
    assert len(np.unique(result.regime)) == num_regimes
    assert compute_match_rate(result.groups, expected_groups) > 0.97
    assert np.square(result.reconstruction - x).mean() < 0.15 * x.var()


def test_detects_regimes_in_300_rows():
    x, expected_groups, _ = generate_modules(300, regimes=2)
    assert compute_match_rate(cluster_and_apply(x, 3).groups, expected_groups) > 0.9


def test_detects_regimes_with_different_means():
    x, expected_groups, _ = generate_modules(1500, regimes=2)
    in_second_regime = (expected_groups != expected_groups[0]).any(axis=1)
    result = cluster_and_apply(x + in_second_regime[:, None] * np.linspace(-3, 3, 24), 3)
    assert compute_match_rate(result.groups, expected_groups) == 1
    assert result.reconstruction.var(axis=0).mean() > x.var()


RNG = np.random.default_rng(0)
SINGLE_REGIME_TABLES = {
    "gaussian": RNG.normal(size=(2000, 6)),
    "binary": RNG.integers(2, size=(2000, 4)),
    "skewed": RNG.exponential(size=(2000, 6)),
    "more modules than groups": generate_modules(2000, k=6)[0],
    "heavy tails": generate_modules(2000, k=2)[0] * RNG.lognormal(sigma=0.7, size=(2000, 1)),
    "two clusters, one partition": generate_modules(2000, k=2)[0]
    + RNG.integers(2, size=(2000, 1)) * RNG.normal(size=24),
}


@pytest.mark.parametrize("table_name", SINGLE_REGIME_TABLES)
@pytest.mark.parametrize("row_count", [300, 2000])
def test_detects_no_spurious_regimes(table_name, row_count):
    result = cluster_and_apply(SINGLE_REGIME_TABLES[table_name][:row_count], 2)
    assert not result.regime.any()
    assert (result.groups == result.groups[0]).all()


def test_groups_are_invariant_to_scale_offset_sign_and_constant_features():
    x, rng = generate_modules(1500, regimes=2)[0], np.random.default_rng(0)
    scale = rng.choice([-1, 1], 24) * 10 ** rng.uniform(-6, 6, 24)
    transformed = np.c_[(x + rng.uniform(-50, 50, 24)) * scale, np.full(1500, 0.1), np.zeros(1500)]
    expected, result = cluster_and_apply(x, 3), cluster_and_apply(transformed, 3)
    assert compute_match_rate(result.groups[:, :24], expected.groups) > 0.995
    np.testing.assert_allclose(result.reconstruction[:, 24:], transformed[:, 24:], atol=1e-7)
