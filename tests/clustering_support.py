"""Helpers for the clustering tests, which evaluate partitions in NumPy without a model."""

from typing import NamedTuple

import numpy as np

from gi_keras.clustering.table import PreparedTable
from gi_keras.data.labels import encode_labels
from gi_keras.data.sampling import sample_rows
from gi_keras.data.validation import Rows

CORRUPTIONS = {
    "row in wrong units": lambda x: np.r_[1000 * x[:1], x[1:]],
    "sentinel rows": lambda x: np.where(np.arange(len(x))[:, None] < len(x) // 50, -999, x),
    "outlier cells": lambda x: x + 1e5 * np.eye(*x.shape),
}


class ClusteredRows(NamedTuple):
    """Per-row results, with the shapes `(n,)`, `(n, d)`, `(n, k)` and `(n, d)`."""

    regime: np.ndarray
    groups: np.ndarray
    values: np.ndarray
    reconstruction: np.ndarray


def cluster(x, num_groups=None, y=None, num_selected=None):
    """Returns the partitions that `adapt` would find. `num_groups=None` means "auto"."""
    x, y, _ = sample_rows([Rows(x, y)])
    labels = None if y is None else encode_labels(y, task=None)
    return PreparedTable(x, labels).cluster(num_groups, num_selected)


def cluster_and_apply(x, num_groups, y=None, num_selected=None):
    partitions = cluster(np.asarray(x, "float32"), num_groups, y, num_selected)
    regime, values = partitions.encode(x)
    groups = partitions.group_indices[regime]
    return ClusteredRows(regime, groups, values, partitions.reconstruct(regime, values))
