"""Supervised refinement of a partition whose group values lose information about the label."""

import numpy as np

from gi_keras.clustering.packing import pack_features
from gi_keras.clustering.partition import (
    Partition,
    Subpartition,
    compute_mean_squares,
    find_partition,
    join_subpartitions,
    standardize,
)
from gi_keras.clustering.relevance import (
    MIN_NEGATIVE_LOG_P,
    compute_bonferroni_correction,
    compute_negative_log_p,
    whiten_columns,
)

# A feature that shares a smaller fraction of its variance with its group was assigned by chance.
MIN_SHARED_VARIANCE = 0.05
# A group's effect on the label is modelled as piecewise linear between these quantiles.
KNOT_QUANTILES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
MIN_ROWS_PER_REGRESSOR = 10


class Refinement:
    """Tests `partition` against the labels, and rebuilds it if necessary.

    Theorem 2 gives the criterion: the partition is retained if the residuals of its reconstruction
    carry no further information about `y`. Otherwise Theorem 3 applies: the relevant features are
    grouped separately from the others.

    Args:
        partition: Of the standardized rows `u`.
        u: `(n, d)`.
        y: From `encode_labels`.
        label_basis: `compute_label_basis(y)`.
        negative_log_p: `compute_negative_log_p(u, label_basis)`.
    """

    def __init__(
        self,
        partition: Partition,
        u: np.ndarray,
        y: np.ndarray,
        label_basis: np.ndarray,
        negative_log_p: np.ndarray,
    ) -> None:
        self.partition, self.u, self.y, self.label_basis = partition, u, y, label_basis
        self.negative_log_p = negative_log_p
        self.is_relevant = negative_log_p > MIN_NEGATIVE_LOG_P
        values = partition.compute_values(u)
        loadings = partition.compute_loadings(u, values)
        self.is_uncorrelated = _find_uncorrelated_features(partition, u, loadings)
        self.is_misassigned = np.zeros(u.shape[1], bool)
        if len(relevant := np.flatnonzero(self.is_relevant)):
            residuals = _standardize_residuals(u - values[:, partition.groups] * loadings)
            relevant_values = values[:, np.unique(partition.groups[relevant])]
            unexplained = _remove_group_effects(label_basis, relevant_values)
            self.is_misassigned[relevant] = _find_misassigned_features(
                negative_log_p[relevant],
                compute_negative_log_p(residuals, unexplained, relevant),
                self.is_uncorrelated[relevant],
                compute_bonferroni_correction(u.shape[1]),
            )

    def count_required_groups(self) -> int:
        """Returns the `k` at which each misassigned feature gets a group, and no groups merge."""
        remaining_groups = np.unique(self.partition.groups[~self.is_misassigned])
        return len(remaining_groups) + int(self.is_misassigned.sum())

    def rebuild(
        self, num_groups: int, num_selected: int | None, in_program: np.ndarray
    ) -> tuple[Partition, np.ndarray]:
        """Returns a partition into `num_groups`, and each feature's training noise variance.

        `in_program` marks the features of true modules, whose groups are kept where they fit.
        """
        partition, is_misassigned = self.partition, self.is_misassigned
        noise_variance = np.zeros(len(is_misassigned))
        retained_groups = np.unique(partition.groups[self.is_relevant & ~is_misassigned])
        in_retained_group = np.isin(partition.groups, retained_groups)
        if not is_misassigned.any():
            reassigned = _reassign_uncorrelated(partition, self.is_uncorrelated, in_retained_group)
            return reassigned, noise_variance
        # Reserve one group for the irrelevant features, if there are any.
        max_relevant_groups = num_groups - (not self.is_relevant.all())
        if self.count_required_groups() == num_groups:
            parts = [partition.restrict_features(~is_misassigned)]
        elif is_misassigned.sum() + len(retained_groups) <= max_relevant_groups:
            is_retained = in_retained_group & ~is_misassigned & ~self.is_uncorrelated
            parts = [partition.restrict_features(is_retained)]
        else:
            return self._pack(num_groups, num_selected, in_program & ~is_misassigned)
        parts += map(Subpartition.from_members, np.flatnonzero(is_misassigned))
        return _complete_partition(parts, self.u, num_groups), noise_variance

    def _pack(
        self, num_groups: int, num_selected: int | None, is_intact: np.ndarray
    ) -> tuple[Partition, np.ndarray]:
        """Keeps all modules, the relevant ones or none, and packs the other relevant features."""
        partition, is_relevant = self.partition, self.is_relevant
        intact_counts = partition.sum_by_group(is_intact)
        is_module = intact_counts > np.maximum(partition.sum_by_group(self.is_misassigned), 1)
        is_relevant_module = is_module & (partition.sum_by_group(is_intact & is_relevant) > 0)
        for is_kept_group in (is_module, is_relevant_module, np.zeros_like(is_module)):
            is_kept = is_intact & is_kept_group[partition.groups]
            packed_count = min(
                num_groups - is_kept_group.sum() - (not (is_kept | is_relevant).all()),
                (num_selected or num_groups) - (is_kept_group & is_relevant_module).sum(),
            )
            if packed_count > 0:
                break
        features, noise_variance = np.flatnonzero(is_relevant & ~is_kept), np.zeros(len(is_kept))
        packed, noise_variance[features] = pack_features(
            self.u[:, features],
            self.y,
            self.label_basis,
            self.negative_log_p[features],
            int(packed_count),
        )
        parts = [partition.restrict_features(is_kept), Subpartition(features, packed)]
        return _complete_partition(parts, self.u, num_groups), noise_variance


def _remove_group_effects(label_basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns a basis of what additive functions of `values` leave unexplained of the label.

    A count is a nonlinear function of its module's factor, so its residual follows the factor,
    and with it the label, although it adds nothing to the group's value.
    """
    knots = np.quantile(values, KNOT_QUANTILES, axis=0)
    if MIN_ROWS_PER_REGRESSOR * knots.size > len(values):
        return label_basis
    regressors = whiten_columns((values[:, None] - knots).clip(0).reshape(len(values), -1))
    residuals = label_basis - regressors @ (regressors.T @ label_basis / len(values))
    return whiten_columns(residuals) if np.abs(residuals).max() > 1e-3 else label_basis


def _find_uncorrelated_features(
    partition: Partition, u: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Returns a mask of the features that are nearly uncorrelated with the rest of their group."""
    weights, variance = partition.weights, compute_mean_squares(u)
    rest_covariance = loadings - weights * variance
    rest_variance = 1 - 2 * weights * loadings + np.square(weights) * variance
    is_weak = np.square(rest_covariance) < MIN_SHARED_VARIANCE * rest_variance
    return (rest_variance < 1e-4) | is_weak


def _standardize_residuals(residuals: np.ndarray) -> np.ndarray:
    """Standardizes `residuals`, after zeroing in place the columns of negligible variance."""
    residuals *= compute_mean_squares(residuals) > 0.01
    return standardize(residuals)[0]


def _find_misassigned_features(
    feature_scores: np.ndarray,
    residual_scores: np.ndarray,
    is_uncorrelated: np.ndarray,
    correction: float,
) -> np.ndarray:
    """Returns a mask of the relevant features whose label information their group's value loses.

    Args:
        feature_scores: The negative log p-value of each relevant feature.
        residual_scores: The same for the part of the feature that the value does not reconstruct.
        is_uncorrelated: Whether the feature is uncorrelated with the rest of its group.
        correction: The Bonferroni correction that both scores include.
    """
    is_significant = residual_scores > np.maximum(MIN_NEGATIVE_LOG_P, feature_scores / 4)
    is_misassigned = is_uncorrelated | is_significant
    if is_misassigned.any():
        # The partition is already rejected, so apply a lower threshold to the other features.
        is_misassigned |= residual_scores + correction > (feature_scores + correction) / 4
    return is_misassigned


def _complete_partition(parts: list[Subpartition], u: np.ndarray, num_groups: int) -> Partition:
    """Joins `parts`, and clusters all other features by correlation in the unused groups."""
    d = u.shape[1]
    remaining = np.setdiff1d(np.arange(d), np.concatenate([part.features for part in parts]))
    if len(remaining):
        unused_count = num_groups - sum(part.partition.num_groups for part in parts)
        parts = [*parts, Subpartition(remaining, find_partition(u[:, remaining], unused_count))]
    return join_subpartitions(parts, d, num_groups).normalize_weights(u)


def _reassign_uncorrelated(
    partition: Partition, is_uncorrelated: np.ndarray, in_relevant_group: np.ndarray
) -> Partition:
    """Moves uncorrelated features out of the relevant groups, where they would appear selected.

    They get zero weight in the irrelevant group that has the most uncorrelated features.
    """
    candidates = np.setdiff1d(np.arange(partition.num_groups), partition.groups[in_relevant_group])
    if not len(candidates):
        return partition
    target_group = candidates[partition.sum_by_group(is_uncorrelated)[candidates].argmax()]
    is_moved = is_uncorrelated & in_relevant_group
    return Partition(
        np.where(is_moved, target_group, partition.groups),
        partition.weights * ~is_moved,
        partition.num_groups,
    )
