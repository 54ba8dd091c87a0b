"""Agreement statistics between several fits, within one regime."""

import math
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gi_keras.clustering.outliers import remove_outliers
from gi_keras.clustering.partition import Partition, compute_mean_squares, match_groups, standardize
from gi_keras.data.tables import take_columns
from gi_keras.explanation.result import Explanation
from gi_keras.explanation.summaries import compute_feature_rates

# A larger table's correlations are tested on evenly spaced rows.
MAX_TESTED_CELLS = 2**25
MIN_FIRMNESS = 0.5
MIN_Z_SCORE = 2.5
# A run counts as selecting a feature if it does so in at least this fraction of the rows.
MIN_SELECTION_RATE = 0.1
# A feature is stably selected if at least this fraction of the runs select it.
MIN_RUN_FRACTION = 0.8


class RunStatistics(NamedTuple):
    """The per-feature statistics of one fit, each with shape `(d,)`.

    Attributes:
        groups: The feature's most frequent group index.
        z_scores: The z-score, on held-out rows, of its correlation with the rest of that group.
        selection_rates: The fraction of held-out rows that select it.
    """

    groups: np.ndarray
    z_scores: np.ndarray
    selection_rates: np.ndarray

    @classmethod
    def from_explanation(cls, explanation: Explanation, is_held_out: np.ndarray) -> Self:
        """Estimates loadings on the training rows, and tests them on the rows in `is_held_out`."""
        groups = explanation.usual_groups()
        z_scores = np.zeros(len(groups), "float32")
        columns = np.flatnonzero(~explanation.find_unassigned_features())
        rows = slice(None, None, math.ceil(len(explanation) * len(columns) / MAX_TESTED_CELLS))
        x = take_columns(explanation.inputs[rows], columns)
        z_scores[columns] = _test_membership(
            np.log1p(x) if explanation.partitions and explanation.partitions.is_counts else x,
            explanation.values[rows],
            groups[columns],
            is_held_out[rows],
        )
        counted_rows = is_held_out if is_held_out.any() else ~is_held_out
        return cls(groups, z_scores, compute_feature_rates(explanation, counted_rows))


def _test_membership(
    x: np.ndarray, values: np.ndarray, groups: np.ndarray, is_held_out: np.ndarray
) -> np.ndarray:
    """Returns `RunStatistics.z_scores` for the columns `x`."""
    feature_count = len(groups)
    inliers, inlier_rows = remove_outliers(np.hstack([x, values]))
    x, values = np.hsplit(inliers, [feature_count])
    is_test = is_held_out[inlier_rows]
    if min(is_test.sum(), (~is_test).sum()) < 2:
        return np.zeros(feature_count)
    x_train, values_train, x_test = (
        standardize(array)[0] for array in (x[~is_test], values[~is_test], x[is_test])
    )
    loadings = (x_train.T @ values_train)[range(feature_count), groups] / len(x_train)
    terms = x_test * loadings
    partition = Partition(groups, np.ones(feature_count), values.shape[1])
    leave_one_out_sums = partition.compute_values(terms)[:, groups] - terms
    scale = np.sqrt(compute_mean_squares(terms) * compute_mean_squares(leave_one_out_sums)) + 1e-9
    return (terms * leave_one_out_sums).mean(axis=0) / scale * np.sqrt(len(x_test))


def build_agreement_table(
    reference: Explanation, runs: list[RunStatistics], beats_chance: bool
) -> pd.DataFrame:
    """Returns the rows of `Stability.features` for one regime.

    Args:
        reference: The original model's explanation of the regime's rows.
        runs: The statistics of each fit. Consecutive pairs were trained on disjoint halves.
        beats_chance: Whether the held-out score exceeds chance, as `stably_selected` requires.
    """
    reference_groups = reference.usual_groups()
    # With `num_groups="auto"`, a run may have more groups than the original model.
    num_groups = max(reference.num_groups, *(run.groups.max() + 1 for run in runs))
    one_hot = np.eye(num_groups)
    votes = 0.5 * one_hot[reference_groups]  # Half a vote, so the original model breaks ties.
    for run in runs:
        to_reference = np.argsort(match_groups(run.groups, reference_groups, num_groups))
        votes += one_hot[to_reference[run.groups]]
    groups, z_scores, selection_rates = map(np.array, zip(*runs, strict=True))
    mean_z_scores = z_scores.mean(axis=0, dtype="float64")
    # Weakly correlated members change group between runs. Down-weight them, so that they do not
    # lower the firmness of the central members.
    weights = np.square(mean_z_scores.clip(0)) + 1e-3
    pair_correlations = [
        compute_co_membership_correlation(first, second, weights, num_groups)
        for first, second in zip(groups[::2], groups[1::2], strict=True)
    ]
    firmness = np.mean(pair_correlations, axis=0)
    run_fractions = (selection_rates >= MIN_SELECTION_RATE).mean(axis=0)
    consensus = votes[:, : reference.num_groups].argmax(axis=1)
    is_stable = (firmness >= MIN_FIRMNESS) & (mean_z_scores >= MIN_Z_SCORE)
    if reference.partitions is not None:
        is_stable &= reference.partitions.unassigned[reference.regime[0], consensus] == 0
    table = pd.DataFrame(
        {
            "regime": reference.regime[0],
            "group": consensus,
            "feature": reference.features,
            "firmness": firmness,
            "stable": is_stable,
            "selected": selection_rates.mean(axis=0),
            "stably_selected": beats_chance & (run_fractions >= MIN_RUN_FRACTION),
        }
    )
    return table.iloc[np.lexsort([-mean_z_scores, -firmness.round(2), table["group"]])]


def compute_co_membership_correlation(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, num_groups: int
) -> np.ndarray:
    """Returns each feature's weighted correlation between its co-members in two partitions.

    It is about 0 for a random assignment, regardless of the group sizes, and 0 for a singleton.
    """
    contingency = np.zeros((num_groups, num_groups))
    np.add.at(contingency, (first, second), weights)
    other_weights = weights.sum() - weights
    totals = (
        contingency.sum(axis=1)[first],
        contingency.sum(axis=0)[second],
        contingency[first, second],
    )
    p_first, p_second, p_both = ((total - weights) / other_weights for total in totals)
    covariance = p_both - p_first * p_second
    variance_product = p_first * (1 - p_first) * p_second * (1 - p_second)
    return np.where(variance_product > 1e-12, covariance / np.sqrt(variance_product.clip(1e-12)), 0)
