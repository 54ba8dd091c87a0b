"""Unsupervised partitioning of standardized features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils.extmath import randomized_svd

MAX_ITERATIONS = 30
EPSILON = 1e-12


@dataclass
class Partition:
    """An assignment of features to groups, with the weights that compute the group values.

    Attributes:
        groups: `(d,)`, the group index of each feature.
        weights: `(d,)`. Feature `j` adds `weights[j] * u[:, j]` to the value of `groups[j]`.
        num_groups: `k`.
    """

    groups: np.ndarray
    weights: np.ndarray
    num_groups: int

    def compute_values(self, u: np.ndarray) -> np.ndarray:
        """Returns the group values of the rows `u`, `(n, k)`."""
        pooling = np.zeros((len(self.groups), self.num_groups), u.dtype)
        pooling[np.arange(len(self.groups)), self.groups] = self.weights
        return u @ pooling

    def sum_by_group(self, feature_terms: np.ndarray) -> np.ndarray:
        """Sums a `(d,)` array over the features of each group, `(k,)`."""
        return np.bincount(self.groups, feature_terms, self.num_groups)

    def propagate_variance(self, feature_variances: np.ndarray) -> np.ndarray:
        """Returns the variance that independent per-feature noise adds to each value, `(k,)`."""
        return self.sum_by_group(feature_variances * np.square(self.weights))

    def compute_loadings(self, u: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Returns each feature's covariance with its group's value scaled to unit variance, `(d,)`.

        `values` is `compute_values(u)`, if the caller has already computed it.
        """
        if values is None:
            values = self.compute_values(u)
        return compute_covariances(u, values)[np.arange(u.shape[1]), self.groups]

    def compute_explained_variance(self, u: np.ndarray) -> float:
        """Returns the fraction of the variance of centred rows `u` that the values reconstruct."""
        explained = np.square(self.compute_loadings(u)).sum()
        return float(explained / (compute_mean_squares(u).sum() + EPSILON))

    def normalize_weights(self, u: np.ndarray) -> Self:
        """Returns a copy whose values have unit variance on `u` and mostly positive weights."""
        values = self.compute_values(u)
        std = np.sqrt(compute_mean_squares(values))
        # If positive and negative weights cancel, use the sign of the largest absolute value, so
        # the result is invariant to column order.
        largest = values[np.abs(values).argmax(axis=0), range(self.num_groups)]
        l1_norms = self.sum_by_group(np.abs(self.weights))
        mean_signs = self.sum_by_group(self.weights) / (l1_norms + EPSILON)
        signs = np.sign(np.where(np.abs(mean_signs) > 0.01, mean_signs, largest))
        factors = np.where(std > 1e-6, signs / (std + EPSILON), 0)
        return replace(self, weights=self.weights * factors[self.groups])

    def restrict_features(self, mask: np.ndarray) -> Subpartition:
        """Returns the partition of the features in `mask`, with consecutive group indices."""
        used_groups, groups = np.unique(self.groups[mask], return_inverse=True)
        restricted = Partition(groups, self.weights[mask], len(used_groups))
        return Subpartition(np.flatnonzero(mask), restricted)

    def reorder_groups(self, order: np.ndarray) -> Self:
        """Returns a copy in which group `order[i]` has index `i`."""
        return replace(self, groups=np.argsort(order)[self.groups])


class Subpartition(NamedTuple):
    """A partition of the features with the indices `features`."""

    features: np.ndarray
    partition: Partition

    @classmethod
    def from_members(cls, features: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """Returns a single group."""
        features = np.atleast_1d(features)
        weights = np.broadcast_to(weights, features.shape).astype(float)
        return cls(features, Partition(np.zeros(len(features), int), weights, 1))


def join_subpartitions(parts: Sequence[Subpartition], d: int, num_groups: int) -> Partition:
    """Numbers the groups of `parts` consecutively. Other features join the last with weight 0."""
    groups, weights, group_offset = np.full(d, num_groups - 1), np.zeros(d), 0
    for features, partition in parts:
        groups[features], weights[features] = group_offset + partition.groups, partition.weights
        group_offset += partition.num_groups
    return Partition(groups, weights, num_groups)


def compute_mean_squares(u: np.ndarray) -> np.ndarray:
    """Returns the mean square of each column, which is its variance if `u` is centred."""
    return np.einsum("nj,nj->j", u, u) / len(u)


def standardize(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `(x - mean) / scale`, `mean` and `scale` as float32. A constant feature becomes 0."""
    mean = x.mean(axis=0, dtype="float64").astype("float32")
    u = np.subtract(x, mean, dtype="float32")
    is_variable = x.max(axis=0) > x.min(axis=0)
    std = np.sqrt(np.einsum("nj,nj->j", u, u, dtype="float64") / len(u))
    scale = np.where(is_variable, std, 1).astype("float32")
    u *= is_variable / scale
    return u, mean, scale


def compute_principal_axes(u: np.ndarray, max_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to `max_axes` principal axes as columns, and the variance along each."""
    # The random sketch combines rows, not columns, so the result is invariant to column order.
    axes, singular_values, _ = randomized_svd(
        u.T, min(max_axes, *u.shape), n_iter=5, transpose=False, random_state=0
    )
    return axes, np.square(singular_values) / len(u)


def find_signal_axes(u: np.ndarray, max_axes: int) -> np.ndarray:
    """Returns the principal axes whose variance exceeds the Marchenko-Pastur bound for noise."""
    n, d = u.shape
    axes, variances = compute_principal_axes(u, min(max_axes, max(min(n, d) // 2, 1)))
    noise_variance = (compute_mean_squares(u).sum() - variances.sum()) / max(d - len(variances), 1)
    return axes[:, variances > 1.5 * noise_variance * (1 + np.sqrt(d / n)) ** 2]


def find_partition(u: np.ndarray, num_groups: int) -> Partition:
    """Finds the groups whose first principal components best reconstruct the centred rows `u`.

    The algorithm is k-means with lines as centroids, so a feature may correlate negatively with
    its group. It uses the spectral initialisation of Damle, Minden and Ying (2019), which needs no
    restarts.
    """
    d = u.shape[1]
    if num_groups >= d:
        return Partition(np.arange(d), np.ones(d), num_groups).normalize_weights(u)
    axes, variances = compute_principal_axes(u, num_groups)
    axes = axes[:, : max(np.sum(variances > 1e-6 * variances[0]), 1)]
    scores = rotate_to_clusters(axes)
    scores = np.pad(scores, [(0, 0), (0, num_groups - scores.shape[1])])

    partition = _assign_features(scores)
    for _ in range(MAX_ITERATIONS):
        previous = partition
        partition = _assign_features(compute_covariances(u, previous.compute_values(u)))
        max_change = np.abs(partition.weights - previous.weights).max()
        if max_change < 1e-3 and np.array_equal(partition.groups, previous.groups):
            break
    return partition.normalize_weights(u)


def rotate_to_clusters(axes: np.ndarray) -> np.ndarray:
    """Rotates orthonormal `axes`, `(d, r)`, so that each feature loads mainly on one."""
    pivots = scipy.linalg.qr(axes.T, mode="r", pivoting=True)[1][: axes.shape[1]]
    return axes @ scipy.linalg.polar(axes[pivots].T)[0]


def match_groups(groups: np.ndarray, reference: np.ndarray, num_groups: int) -> np.ndarray:
    """Returns the index in `groups` of each group of `reference`, maximising the total overlap."""
    overlap = np.zeros((num_groups, num_groups))
    np.add.at(overlap, (reference, groups), 1)
    return linear_sum_assignment(overlap, maximize=True)[1]


def _assign_features(scores: np.ndarray) -> Partition:
    """Assigns each feature to the group of its largest absolute score, weighted by that score."""
    groups = np.abs(scores).argmax(axis=1)
    return Partition(groups, scores[np.arange(len(scores)), groups], scores.shape[1])


def compute_covariances(u: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the covariance of each feature with each value scaled to unit variance, `(d, k)`."""
    return u.T @ (values / (np.sqrt(compute_mean_squares(values)) + EPSILON)) / len(u)
