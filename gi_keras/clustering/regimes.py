"""Detection of regimes (subsets of rows with distinct feature partitions) and routing of rows."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from gi_keras.clustering.partition import (
    Partition,
    compute_mean_squares,
    compute_principal_axes,
    find_partition,
    find_signal_axes,
)
from gi_keras.partitions import MAX_REGIMES

MIN_REGIME_ROWS = 60
MAX_SEARCH_ROWS = 4000
MAX_SEARCH_AXES = 48
# A cluster is a regime only if its own partition explains a larger fraction of its variance than
# any other regime's partition does, by this margin plus `1 / sqrt(row count)`.
MIN_EXPLAINED_VARIANCE_GAIN = 0.04
MIN_NOISE_VARIANCE = 1e-3


@dataclass
class Route:
    """A regime's density model, with one Gaussian factor per group.

    For `r = u - centre`, the log density up to a constant is
    `bias - (sum(precision * r^2) - sum(factors.compute_values(r)^2)) / 2`.
    """

    centre: np.ndarray
    precision: np.ndarray
    factors: Partition
    bias: float

    def compute_log_density(self, u: np.ndarray) -> np.ndarray:
        """Returns the log density of each row up to a constant, `(n,)`."""
        centred = u - self.centre
        factor_term = np.square(self.factors.compute_values(centred)).sum(axis=1)
        return self.bias - (np.square(centred) @ self.precision - factor_term) / 2


def find_routes(u: np.ndarray, num_groups: int) -> list[Route]:
    """Returns one route per regime, largest first, or `[]` if all rows share one partition."""
    if num_groups >= u.shape[1]:
        return []
    sample = u
    if len(u) > MAX_SEARCH_ROWS:
        sample = u[np.random.default_rng(0).permutation(len(u))[:MAX_SEARCH_ROWS]]
    regime_indices = _detect_regimes(sample, num_groups)
    if not regime_indices.any() or _share_groups(sample, regime_indices, num_groups):
        return []
    routes = _fit_routes(sample, regime_indices, num_groups)
    routes = _fit_routes(u, assign_regimes(u, routes), num_groups)
    return routes if len(routes) > 1 else []


def assign_regimes(u: np.ndarray, routes: list[Route]) -> np.ndarray:
    """Returns the index of each row's most likely regime; 0 if `routes` is empty."""
    if not routes:
        return np.zeros(len(u), int)
    return np.argmax([route.compute_log_density(u) for route in routes], axis=0)


def fit_route(u: np.ndarray, num_groups: int, prior: float) -> Route:
    """Fits the density of a regime with rows `u` and prior probability `prior`."""
    centre = u.mean(axis=0)
    centred = u - centre
    partition = find_partition(centred, num_groups)
    loadings = partition.compute_loadings(centred)
    # A value is estimated from its own features, which removes one degree of freedom per group.
    sizes = np.bincount(partition.groups)[partition.groups]
    residual_variance = compute_mean_squares(centred) - np.square(loadings)
    noise_variance = residual_variance * sizes / np.maximum(sizes - 1, 1)
    precision = 1 / np.maximum(noise_variance, MIN_NOISE_VARIANCE)
    factor_precision = 1 + partition.sum_by_group(np.square(loadings) * precision)
    weights = loadings * precision / np.sqrt(factor_precision)[partition.groups]
    bias = np.log(prior) + (np.log(precision).sum() - np.log(factor_precision).sum()) / 2
    return Route(centre, precision, Partition(partition.groups, weights, num_groups), bias)


def _fit_routes(u: np.ndarray, regime_indices: np.ndarray, num_groups: int) -> list[Route]:
    masks = _build_cluster_masks(regime_indices)
    return [fit_route(u[mask], num_groups, mask.mean()) for mask in masks]


def _detect_regimes(u: np.ndarray, num_groups: int) -> np.ndarray:
    """Returns each row's regime index.

    Clusters that differ only in mean or variance share a partition, and are merged.
    """
    cluster_indices = _cluster_rows(u, MAX_REGIMES)
    regime_indices = np.zeros(len(u), int)
    if not cluster_indices.any():
        return regime_indices
    partitions: list[Partition] = []
    for mask in _build_cluster_masks(cluster_indices):
        rows = u[mask]
        rows -= rows.mean(axis=0)
        candidate = _drop_uncorrelated_groups(find_partition(rows[::2], num_groups), u)
        held_out = rows[1::2]
        scores = [partition.compute_explained_variance(held_out) for partition in partitions]
        if not partitions or (
            candidate.compute_explained_variance(held_out)
            > max(scores) + MIN_EXPLAINED_VARIANCE_GAIN + len(rows) ** -0.5
        ):
            regime_indices[mask] = len(partitions)
            partitions.append(candidate)
        else:
            regime_indices[mask] = np.argmax(scores)
    return regime_indices


def _share_groups(u: np.ndarray, regime_indices: np.ndarray, num_groups: int) -> bool:
    """Returns whether the groups of all rows fit each candidate regime as well as its own.

    A module that is inactive in some rows has no correlation there, so those rows alone give other
    groups, although no feature has changed its module.
    """
    shared = find_partition(u, num_groups)
    for mask in _build_cluster_masks(regime_indices):
        rows = u[mask] - u[mask].mean(axis=0)
        train, held_out = rows[::2], rows[1::2]
        refitted = replace(shared, weights=shared.compute_loadings(train))
        own = find_partition(train, num_groups)
        gain = own.compute_explained_variance(held_out)
        gain -= refitted.compute_explained_variance(held_out)
        if gain > MIN_EXPLAINED_VARIANCE_GAIN + len(rows) ** -0.5:
            return False
    return True


def _drop_uncorrelated_groups(partition: Partition, u: np.ndarray) -> Partition:
    """Zeros the weights of the groups whose features are uncorrelated over all rows `u`.

    Two independent binary features are equal in half of the rows and opposite in the others, but
    these halves are not regimes. The correlations of a true regime remain, attenuated, in the
    complete table.
    """
    null_variance = partition.propagate_variance(compute_mean_squares(u))
    variance = compute_mean_squares(partition.compute_values(u))
    is_correlated = variance > null_variance * (1 + 6 / np.sqrt(len(u)))
    return replace(partition, weights=partition.weights * is_correlated[partition.groups])


def _cluster_rows(u: np.ndarray, max_clusters: int) -> np.ndarray:
    """Returns each row's cluster index under a Gaussian mixture on the principal components.

    BIC selects the number of components. The covariances are unconstrained: if they had the
    structure of a partition, any correlation that `k` groups cannot represent would be detected as
    a second regime.
    """
    n, d = u.shape
    best_indices = np.zeros(n, int)
    if n < 2 * MIN_REGIME_ROWS:
        return best_indices
    # A covariance over all axes has d^2 / 2 parameters, whose BIC penalty requires a large `n`.
    use_all_axes = d <= MAX_SEARCH_AXES and n >= 2 * d**2
    axes = compute_principal_axes(u, d)[0] if use_all_axes else find_signal_axes(u, MAX_SEARCH_AXES)
    if axes.shape[1] < 2:
        return best_indices
    scores = (u @ axes).astype("float64")
    scores /= scores.std() + 1e-12
    best_bic = np.inf
    for num_clusters in range(1, min(max_clusters, n // MIN_REGIME_ROWS) + 1):
        mixture = GaussianMixture(
            num_clusters, reg_covar=MIN_NOISE_VARIANCE, n_init=2, tol=2e-4, random_state=0
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            cluster_indices = mixture.fit_predict(scores)
        if (bic := mixture.bic(scores)) >= best_bic:
            break
        best_indices, best_bic = cluster_indices, bic
    return best_indices


def _build_cluster_masks(cluster_indices: np.ndarray) -> list[np.ndarray]:
    """Returns a row mask for each cluster of at least `MIN_REGIME_ROWS` rows, largest first."""
    sizes = np.bincount(cluster_indices)
    order = np.argsort(-sizes, kind="stable")
    return [cluster_indices == index for index in order if sizes[index] >= MIN_REGIME_ROWS]
