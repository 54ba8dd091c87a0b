"""Partitions of a table in which many features belong to no program, such as a cell's genes."""

import numpy as np
from scipy import stats

from gi_keras.clustering.markers import find_marker_groups
from gi_keras.clustering.packing import tune_partition
from gi_keras.clustering.partition import Partition, Subpartition, join_subpartitions, standardize
from gi_keras.clustering.programs import Program, find_continuous_features
from gi_keras.clustering.relevance import (
    MIN_NEGATIVE_LOG_P,
    compute_bonferroni_correction,
    compute_correlation_log_p,
    compute_label_basis,
    compute_negative_log_p,
)
from gi_keras.data.labels import has_classes

MAX_GROUPS = 64
MAX_MARKER_GROUPS = 12
# Up to this many relevant features outside the programs get one group each.
MAX_SINGLETONS = 16
MARKER_FALSE_DISCOVERY_RATE = 0.25


def build_compact_partition(
    u: np.ndarray,
    y: np.ndarray | None,
    programs: list[Program],
    num_groups: int | None,
    num_selected: int | None,
) -> tuple[Partition, np.ndarray]:
    """Returns the programs, then groups that the label needs, and last the unassigned features.

    If `num_groups` is too small for all programs, those that best predict `y` are kept, or without
    `y` the strongest. If it is `None`, the partition has as many groups as there are.

    Returns:
        The partition, and the variance of each feature's training noise. See `packing`.
    """
    capacity = (num_groups or MAX_GROUPS) - 1
    if y is None:
        groups = programs[:capacity]
    else:
        label_basis = compute_label_basis(y)
        programs = _rank_programs(u, label_basis, programs)
        has_room = len(programs) < capacity or all(program.is_complete for program in programs)
        groups = programs[
            : capacity if has_room else capacity - min(capacity // 3, MAX_MARKER_GROUPS)
        ]
        unused_programs = programs[len(groups) :]
        label_groups = _find_label_groups(u, y, label_basis, groups, capacity - len(groups))
        groups += label_groups
        for program in unused_programs[: capacity - len(groups)]:
            is_free = np.isin(program.features, _find_free_features(groups, u.shape[1]))
            if is_free.any():
                groups.append(Program(program.features[is_free], program.weights[is_free]))
    missing_count = max((num_selected or 0) - len(groups), 0)
    groups += _build_singletons(_find_free_features(groups, u.shape[1])[:missing_count])
    parts = [Subpartition.from_members(group.features, group.weights) for group in groups]
    partition = join_subpartitions(parts, u.shape[1], num_groups or len(parts) + 1)
    partition, noise_variance = partition.normalize_weights(u), np.zeros(u.shape[1])
    is_member = partition.weights != 0
    # With fewer rows than members, correlations alone are too noisy to weight the members by.
    if y is not None and has_classes(y) and label_groups and is_member.sum() > len(u):
        members = partition.restrict_features(is_member).partition
        tuned, noise_variance[is_member] = tune_partition(members, u[:, is_member], y, label_basis)
        partition.weights[is_member] = tuned.weights
    return partition, noise_variance


def _rank_programs(
    u: np.ndarray, label_basis: np.ndarray, programs: list[Program]
) -> list[Program]:
    """Orders `programs` by forward selection in a linear regression of the label."""
    values = _compute_values(u, programs)
    # A program may matter only by its magnitude, or in a product.
    is_relevant = compute_negative_log_p(values, label_basis) > MIN_NEGATIVE_LOG_P
    order: list[int] = []
    for _ in programs:
        norms = np.square(values).sum(axis=0).clip(1e-3 * len(u))
        gains = np.square(values.T @ label_basis).sum(axis=1) / norms
        gains += is_relevant * label_basis.size
        gains[order] = -1
        order.append(best := int(gains.argmax()))
        values = values - np.outer(values[:, best], values[:, best] @ values / norms[best])
    return [programs[index] for index in order]


def _find_label_groups(
    u: np.ndarray, y: np.ndarray, label_basis: np.ndarray, groups: list[Program], max_count: int
) -> list[Program]:
    """Returns groups of the features that are outside `groups` and associated with the label."""
    values, free = _compute_values(u, groups), _find_free_features(groups, u.shape[1])
    log_p = compute_correlation_log_p(u, label_basis)[free]
    is_linear = -log_p - compute_bonferroni_correction(len(free)) > MIN_NEGATIVE_LOG_P
    is_candidate = stats.false_discovery_control(np.exp(log_p)) < MARKER_FALSE_DISCOVERY_RATE
    needs_markers = is_linear.sum() > min(max_count, MAX_SINGLETONS)
    tested = free
    if needs_markers:  # The other tests add nothing for a feature that is mostly off.
        tested = free[~is_candidate]
        tested = tested[find_continuous_features(u.take(tested, axis=1))]
    columns = np.hstack([u.take(tested, axis=1), values])
    scores = compute_negative_log_p(columns, label_basis)[: len(tested)]
    singleton_count = min(
        (scores > MIN_NEGATIVE_LOG_P).sum(), max_count // (1 + needs_markers), MAX_SINGLETONS
    )
    singletons = _build_singletons(tested[np.argsort(-scores)[:singleton_count]])
    if not needs_markers:
        return singletons
    candidates = free[is_candidate]
    marker_count = min(max_count - len(singletons), MAX_MARKER_GROUPS)
    markers = find_marker_groups(u.take(candidates, axis=1), y, values, marker_count)
    return [*singletons, *(Program(candidates[m.features], m.weights) for m in markers)]


def _build_singletons(features: np.ndarray) -> list[Program]:
    return [Program(np.array([feature]), np.ones(1)) for feature in features]


def _compute_values(u: np.ndarray, groups: list[Program]) -> np.ndarray:
    return standardize(np.stack([group.compute_value(u) for group in groups], axis=1))[0]


def _find_free_features(groups: list[Program], feature_count: int) -> np.ndarray:
    members = np.concatenate([group.features for group in groups])
    return np.setdiff1d(np.arange(feature_count), members)
