"""Feature weights when the relevant features outnumber the available groups."""

import numpy as np
import pytest
from clustering_support import cluster_and_apply
from support import sample_labels


@pytest.mark.parametrize(
    ("compute_logit", "num_relevant"),
    [(lambda x: 2 * x[:, 0] * x[:, 1], 2), (lambda x: np.square(x[:, :3]).sum(axis=1) - 3, 3)],
    ids=["product", "squares"],
)
def test_nonlinear_features_contribute_equally_to_their_group_value(compute_logit, num_relevant):
    for seed in range(12):
        x = np.random.default_rng(seed).normal(size=(4000, 6))
        y = sample_labels(compute_logit(x), seed=100 + seed)
        result = cluster_and_apply(x, 2, y, num_selected=1)
        value = result.values[:, result.groups[0, 0]]
        r_squared = np.corrcoef(value, x[:, :num_relevant].T)[0, 1:] ** 2
        np.testing.assert_allclose(r_squared, 1 / num_relevant, atol=0.06)
