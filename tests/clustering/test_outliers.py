"""Robustness of the regimes and groups to a few corrupt rows or cells."""

import numpy as np
import pytest
from clustering_support import CORRUPTIONS, cluster_and_apply
from support import compute_co_membership, generate_modules


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(("row_count", "num_regimes"), [(80, 1), (1500, 1), (1500, 2)])
def test_outliers_do_not_change_the_groups_of_other_rows(corruption, row_count, num_regimes):
    x, expected_groups, _ = generate_modules(row_count, num_regimes)
    result = cluster_and_apply(CORRUPTIONS[corruption](x), 3)
    uncorrupted = slice(30, None)
    assert len(np.unique(result.regime[uncorrupted])) == num_regimes
    actual = compute_co_membership(result.groups[uncorrupted])
    expected = compute_co_membership(expected_groups[uncorrupted])
    assert (actual == expected).all(axis=(1, 2)).mean() > 0.95


@pytest.mark.parametrize(
    ("code", "columns"), [(-999, slice(None)), (-77, slice(None)), (9999, 3), (99.9, 3)]
)
def test_a_missing_value_code_is_refused_by_name(code, columns):
    x = generate_modules(1000)[0]
    cells = x[:, columns]
    cells[np.random.default_rng(0).random(cells.shape) < 0.02] = code
    with pytest.raises(ValueError, match=f"missing cells with {code}:"):
        cluster_and_apply(x, 3)


def test_indicators_and_saturated_markers_are_no_missing_value_codes():
    x, groups, _ = generate_modules(1000)
    is_rare = np.arange(1000) < 30
    markers = np.where(is_rare[:, None], 50, np.random.default_rng(1).normal(size=(1000, 3)))
    result = cluster_and_apply(np.c_[x, markers, 999 * is_rare], 4)
    expected = compute_co_membership(np.r_[groups[0], 3, 3, 3, 3])
    np.testing.assert_array_equal(compute_co_membership(result.groups[-1]), expected)
