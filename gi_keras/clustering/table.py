"""The clustering pipeline: screening, outlier removal, regimes, and one partition per regime."""

import numpy as np
import scipy.sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from gi_keras.clustering.outliers import Inliers
from gi_keras.clustering.partition import (
    Partition,
    compute_mean_squares,
    compute_principal_axes,
    find_signal_axes,
    match_groups,
    standardize,
)
from gi_keras.clustering.programs import has_signed_features
from gi_keras.clustering.regime_groups import GroupSearch, RegimeGroups
from gi_keras.clustering.regimes import MAX_SEARCH_AXES, Route, assign_regimes, find_routes
from gi_keras.clustering.relevance import compute_chance_gain, compute_label_basis
from gi_keras.clustering.screening import screen_sparse_features
from gi_keras.data import tables
from gi_keras.data.tables import Table
from gi_keras.partitions import TablePartitions

# A value is salient beyond 3 robust standard deviations from the median, or 3 ordinary ones from
# the mean. A program that is mostly off has almost no robust deviation, so its value must also
# be in the top 5%, or beyond 2 ordinary ones, and in any case beyond 0.75.
SALIENCE_DEVIATIONS, SALIENCE_FLOOR_RANGE, SALIENCE_TAIL_PERCENT = 3.0, (0.75, 2.0), 5
GAUSSIAN_IQR = 1.349
# Smaller counts, such as answers on a scale, need no logarithm.
MIN_LARGEST_COUNT = 10
# On/off features with less shared variance than this would give one regime per cell type.
MIN_REGIME_SIGNAL_FRACTION = 1 / 3


class PreparedTable:
    """The dense, standardized part of a sample that clustering reads.

    Args:
        x: `(n, d)`, finite float32 values. Of a sparse table, only screened columns are kept.
        y: From `encode_labels`, or `None`.

    Attributes:
        columns: The indices of the kept columns.
        x: Those columns, as logarithms if the table `is_counts`.
        inliers: Of that `x`.
    """

    def __init__(self, x: Table, y: np.ndarray | None) -> None:
        self.source, self.y, self.is_counts = x, y, _holds_counts(x)
        self.is_screened = scipy.sparse.issparse(x)
        self.columns = np.arange(x.shape[1])
        if self.is_counts:
            x = x.log1p() if self.is_screened else np.log1p(x)  # type: ignore[union-attr]
        if self.is_screened:
            label_basis = None if y is None else compute_label_basis(y)
            self.columns = screen_sparse_features(x, _compute_sparse_moments(x)[1], label_basis)
        self.x = tables.take_columns(x, self.columns) if self.is_screened else x
        self.inliers = Inliers.from_table(self.x)
        self.is_signed = has_signed_features(self.inliers.u)

    def find_routes(self, num_groups: int | None) -> list[Route]:
        """Detects the regimes. Without `num_groups`, it assumes one group per signal axis."""
        u = self.inliers.u
        if self.is_screened:
            return []
        if not self.is_signed and u.shape[1] > 2 * MAX_SEARCH_AXES:
            variances = compute_principal_axes(u, MAX_SEARCH_AXES)[1]
            if variances.sum() < MIN_REGIME_SIGNAL_FRACTION * compute_mean_squares(u).sum():
                return []
        if num_groups is None:
            rank = find_signal_axes(u, MAX_SEARCH_AXES).shape[1]
            num_groups = int(np.clip(rank, 2, max(u.shape[1] // 2, 2)))
        return find_routes(u, num_groups)

    def cluster(self, num_groups: int | None, num_selected: int | None) -> TablePartitions:
        """Detects the regimes and partitions the features within each.

        The labels may refine a partition, but never affect which regime a row is in.

        Args:
            num_groups: `k`, or `None` for as many as the table needs.
            num_selected: The number of groups that the selector will select, if it is fixed.
        """
        routes = self.find_routes(num_groups)
        u, row_indices = self.inliers.restore_outlier_classes(self.x, self.y)
        regime_indices = assign_regimes(u, routes)
        members = [regime_indices == i for i in range(len(routes))] if routes else [slice(None)]
        regimes = [standardize(u[rows]) for rows in members]
        labels = [None if self.y is None else self.y[row_indices][rows] for rows in members]
        found_groups = [
            GroupSearch(rows, y, self.is_signed, self.is_screened).find_groups(
                num_groups, num_selected
            )
            for (rows, _, _), y in zip(regimes, labels, strict=True)
        ]
        k = max(groups.partition.num_groups for groups in found_groups)
        if num_groups is None and routes:  # All regimes and their routes must have the same `k`.
            return self.cluster(k, num_selected)

        result = self._create_partitions(k, routes)
        for index, (groups, (rows, centre, scale)) in enumerate(
            zip(found_groups, regimes, strict=True)
        ):
            reference = result.groups[0, self.columns].astype(int)
            order = (
                match_groups(groups.partition.groups, reference, k)
                if index
                else _rank_groups(groups, rows)
            )
            partition = groups.partition.reorder_groups(order)
            values = partition.compute_values(rows)
            if self.is_counts:  # The reconstruction is in counts, not in their logarithms.
                counts = tables.take_columns(self.source[row_indices[members[index]]], self.columns)
                loadings = partition.compute_loadings(counts - counts.mean(axis=0), values)
                loadings /= result.scale[self.columns]
            else:
                loadings = partition.compute_loadings(rows, values) * scale
            result.groups[index] = groups.is_unassigned[order].argmax() if self.is_screened else 0
            result.groups[index, self.columns] = partition.groups
            result.pooling[index, self.columns] = partition.weights / scale
            result.centre[index, self.columns] = centre
            result.loading[index, self.columns] = loadings
            result.relevant[index] = groups.is_relevant[order]
            result.unassigned[index] = groups.is_unassigned[order]
            result.noise[index] = groups.noise[order]
            result.salience_bounds[index] = _find_salience_bounds(values) * result.relevant[index]
            if (y := labels[index]) is not None:
                result.chance_gain[index] = compute_chance_gain(y, k)
        return result

    def _create_partitions(self, num_groups: int, routes: list[Route]) -> TablePartitions:
        """Returns partitions that have the table's units and routes, and no groups yet."""
        result = TablePartitions.create_empty(self.source.shape[1], num_groups)
        result.scale[:] = 1
        if self.is_screened:
            result.mean[:], result.scale[:] = _compute_sparse_moments(self.source)
        elif self.is_counts:
            result.mean[:], result.scale[:] = standardize(self.source)[1:]
        mean, scale = (
            (result.log_mean, result.log_scale) if self.is_counts else (result.mean, result.scale)
        )
        result.log_scale[:] = result.is_counts[...] = self.is_counts
        mean[self.columns], scale[self.columns] = self.inliers.mean, self.inliers.scale
        result.route_count[...] = len(routes)
        for index, route in enumerate(routes):
            result.route_centre[index], result.route_bias[index] = route.centre, route.bias
            result.route_groups[index] = route.factors.groups
            result.route_pooling[index] = route.factors.weights
            result.route_precision[index] = route.precision
        return result


def _holds_counts(x: Table) -> bool:
    """Returns whether `x` has only counts of events: its most frequent positive value is 1."""
    values = tables.get_stored_values(x)
    if not values.size or values.min() < 0 or values.max() < MIN_LARGEST_COUNT:
        return False
    if (values != values.round()).any():
        return False
    frequencies = np.bincount(values[values <= 256].astype("int16"), minlength=3)
    is_decreasing = frequencies[1] > frequencies[2:].max() and frequencies[2] > 0
    # A table of indicators also has mostly ones, beside a few columns such as an age.
    return bool(is_decreasing and np.median(tables.to_dense(x.max(axis=0))) > 1)


def _compute_sparse_moments(x: Table) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = mean_variance_axis(x, axis=0)
    return mean, np.where(variance > 0, np.sqrt(variance), 1)


def _find_salience_bounds(values: np.ndarray) -> np.ndarray:
    """Returns `(2, k)`: the standardized `values` below and above which a group is salient."""
    percents = [SALIENCE_TAIL_PERCENT, 25, 50, 75, 100 - SALIENCE_TAIL_PERCENT]
    low, lower_quartile, median, upper_quartile, high = np.percentile(values, percents, axis=0)
    margin = SALIENCE_DEVIATIONS * (upper_quartile - lower_quartile) / GAUSSIAN_IQR
    floors = np.clip([-low, high], *SALIENCE_FLOOR_RANGE)
    return np.clip([margin - median, margin + median], floors, SALIENCE_DEVIATIONS) * [[-1], [1]]


def _rank_groups(groups: RegimeGroups, u: np.ndarray) -> np.ndarray:
    """Returns the group indices in descending order of reconstructed variance, unassigned last.

    Ties are broken by a random projection of the rows, so the result is invariant to column order.
    """
    partition: Partition = groups.partition
    values = partition.compute_values(u)
    variance = partition.sum_by_group(np.square(partition.compute_loadings(u, values))).round(2)
    tie_break = np.random.default_rng(0).normal(size=len(u)) @ values
    return np.lexsort([tie_break, -variance, groups.is_unassigned])
