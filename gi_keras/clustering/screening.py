"""Reduces a wide table to the features that are worth a search for programs."""

import numpy as np
import scipy.linalg

from gi_keras.clustering.partition import rotate_to_clusters
from gi_keras.data.tables import Table

MAX_SEARCH_FEATURES = 2500
# Of those, a sparse table's labels choose this many.
MAX_LABEL_FEATURES = 500
SKETCH_AXES = 64
# A correlation between features that are nonzero in fewer rows can be due to a single row.
MIN_NONZERO_ROWS = 5


def screen_features(x: Table, inverse_scale: np.ndarray, count: int) -> np.ndarray:
    """Returns the sorted indices of the `count` features that share most variance with others.

    The further features of a large cluster count for less, so that small clusters are represented.

    Args:
        x: `(n, d)`. It is centred implicitly, so a sparse table stays sparse.
        inverse_scale: `(d,)`, the factor that gives each feature unit variance; 0 to exclude it.
        count: How many features to keep.
    """
    n, d = x.shape
    # The random sketch combines rows, not columns, so the result is invariant to column order.
    scores = np.random.default_rng(0).standard_normal((n, min(SKETCH_AXES, n - 1)), "float32")
    axes = _orthonormalize(_correlate(x, inverse_scale, scores))
    scores = x @ (axes * inverse_scale[:, None])
    loadings = _correlate(x, inverse_scale, _orthonormalize(scores - scores.mean(axis=0)))
    shared_variance = np.square(loadings).sum(axis=1)

    clusters = np.abs(rotate_to_clusters(_orthonormalize(loadings))).argmax(axis=1)
    order = np.lexsort([-shared_variance, clusters])
    ranks = np.empty(d)
    ranks[order] = np.arange(d) - np.searchsorted(clusters[order], clusters[order])
    priority = shared_variance / np.sqrt(1 + ranks * SKETCH_AXES / count)
    return np.sort(np.argsort(-priority, kind="stable")[:count])


def screen_sparse_features(
    x: Table, scale: np.ndarray, label_basis: np.ndarray | None
) -> np.ndarray:
    """Returns the sorted indices of the columns of the sparse `x` that are made dense."""
    is_usable = np.bincount(x.nonzero()[1], minlength=x.shape[1]) >= MIN_NONZERO_ROWS
    inverse_scale = (is_usable / scale).astype("float32")
    if label_basis is None:
        return screen_features(x, inverse_scale, MAX_SEARCH_FEATURES)
    features = screen_features(x, inverse_scale, MAX_SEARCH_FEATURES - MAX_LABEL_FEATURES)
    association = np.square(_correlate(x, inverse_scale, label_basis)).sum(axis=1)
    association[features] = -1
    return np.union1d(features, np.argsort(-association, kind="stable")[:MAX_LABEL_FEATURES])


def _correlate(x: Table, inverse_scale: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns the products of the standardized features with `columns`, `(d, r)`."""
    return (x.T @ (columns - columns.mean(axis=0))) * inverse_scale[:, None]


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.qr(columns, mode="economic", check_finite=False)[0]
