"""The number of groups `k` that a table needs, and how well other numbers would fit."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from gi_keras.clustering.compact import MAX_GROUPS
from gi_keras.clustering.partition import standardize
from gi_keras.clustering.regimes import fit_route
from gi_keras.clustering.relevance import (
    compute_correlation_log_p,
    compute_f_test_log_p,
    compute_label_basis,
    whiten_columns,
)
from gi_keras.clustering.table import PreparedTable
from gi_keras.data.frames import resolve_labels
from gi_keras.data.labels import TaskType, encode_labels, encode_text_labels
from gi_keras.data.sampling import read_sample

MAX_CANDIDATES = 12
MIN_ROWS = 12
# The candidates are evaluated on at most this many rows of each regime.
MAX_EVALUATION_ROWS = 4000
FAMILY_WISE_ERROR_RATE = 0.05
# The partial correlation tests condition on at most this many features.
MAX_COVARIATES = 500


@dataclass(frozen=True, repr=False, eq=False)
class Suggestion:
    """A suggested number of groups and the statistics that support it.

    Attributes:
        num_groups: What an estimator's `num_groups="auto"` gives for the same data.
        num_regimes: The number of regimes: subsets of rows with distinct partitions.
        candidates: Numbers of groups into which the assigned features were clustered, to compare.
        explained: For each candidate, the fraction of held-out variance that is reconstructed.
        log_likelihood: For each candidate, the mean held-out log likelihood per feature. Unlike
            `explained`, it decreases when a true group is split.
        bound: The paper's lower bound on the `k` that retains all information about `y` under any
            correlation structure (Corollary 4.1). `None` without `y`.
        correlated: The indices of the columns that `bound` counts: those with a correlation or
            partial correlation with `y`. `None` without `y`. Of a wide sparse table, only the
            2,500 screened columns are tested.
    """

    num_groups: int
    num_regimes: int
    candidates: np.ndarray
    explained: np.ndarray
    log_likelihood: np.ndarray
    bound: int | None
    correlated: np.ndarray | None

    def __repr__(self) -> str:
        explained = self.explained[self.candidates == self.num_groups][0]
        lines = [
            f"num_groups = {self.num_groups}: reconstructs {explained:.0%} of the held-out "
            f"variance, in {self.num_regimes} regime{'s' * (self.num_regimes > 1)}."
        ]
        if self.num_groups == self.candidates[-1]:
            lines.append("That is the most that is possible: the features hardly form groups.")
        if self.correlated is not None:
            lines.append(
                f"{len(self.correlated)} features correlate with y, so the paper's bound is "
                f"{self.bound}. Features that move together need fewer groups than that."
            )
        return "\n".join(lines)


def suggest_num_groups(
    x: ArrayLike, y: ArrayLike | str | None = None, *, task: TaskType | None = None
) -> Suggestion:
    """Counts the groups that a table needs within a regime, from 2 to 64.

    That is one for each set of correlated features, those that the label needs beside them, and
    the unassigned group if any feature belongs nowhere.

    Args:
        x: A table, as the estimators take it. A bounded sample of its rows is used.
        y: Class labels or continuous targets, or the name of a column of an AnnData's `obs`.
        task: See `GroupEncoder.adapt`.

    Returns:
        A `Suggestion`.

    Example:

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(500, 3)).repeat(5, axis=1) + 0.3 * rng.normal(size=(500, 15))
    >>> suggestion = gi.suggest_num_groups(x, y=x[:, :5].sum(axis=1) > 0)
    >>> suggestion.num_groups, suggestion.bound
    (3, 6)
    """
    labels = None if y is None else encode_text_labels(resolve_labels(x, y))
    rows, labels, _ = read_sample(x, labels)
    if rows.ndim != 2 or rows.shape[1] < 2 or rows.shape[0] < MIN_ROWS:
        raise ValueError(
            f"`x` must be a table of at least {MIN_ROWS} rows and 2 columns. "
            f"Received: x.shape={rows.shape}"
        )
    table = PreparedTable(rows, None if labels is None else encode_labels(labels, task))
    partitions, d = table.cluster(None, None), rows.shape[1]
    u, regime_indices = table.inliers.u, partitions.encode(rows)[0][table.inliers.indices]
    if (is_assigned := np.isin(table.columns, partitions.used_columns)).sum() > MAX_GROUPS:
        u = u.compress(is_assigned, axis=1)
    regimes, regime_sizes = np.unique(regime_indices, return_counts=True)
    rng = np.random.default_rng(0)
    samples = [
        standardize(u[rng.permutation(np.flatnonzero(in_regime))[:MAX_EVALUATION_ROWS]])[0]
        for in_regime in regime_indices == regimes[:, None]
    ]

    k = partitions.num_groups
    largest = min(u.shape[1], MAX_GROUPS, max(2 * k, MAX_CANDIDATES))
    candidates = np.union1d(np.linspace(2, largest, MAX_CANDIDATES).round().astype(int), k)
    scores = [[_score_held_out_rows(sample, count) for sample in samples] for count in candidates]
    explained, log_likelihood = np.average(scores, axis=1, weights=regime_sizes).T

    correlated = None
    if table.y is not None:
        restored, row_indices = table.inliers.restore_outlier_classes(table.x, table.y)
        features = _find_correlated_features(standardize(restored)[0], table.y[row_indices])
        correlated = table.columns[features]
    return Suggestion(
        num_groups=k,
        num_regimes=partitions.regime_count,
        candidates=candidates,
        explained=explained,
        log_likelihood=log_likelihood,
        bound=None if correlated is None else min(len(correlated) + 1, d),
        correlated=correlated,
    )


def _score_held_out_rows(u: np.ndarray, num_groups: int) -> tuple[float, float]:
    """Fits on two thirds of `u`. Returns the rest's explained variance and log likelihood."""
    train, held_out = np.split(u, [len(u) * 2 // 3])
    route = fit_route(train, num_groups, prior=1.0)
    explained = route.factors.compute_explained_variance(held_out - route.centre)
    return explained, route.compute_log_density(held_out).mean() / u.shape[1]


def _find_correlated_features(u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the indices of the standardized features `u` in the set `C` of Theorem 4.

    The Bonferroni correction covers both the correlation and the partial correlation tests.
    """
    n, d = u.shape
    label_basis = compute_label_basis(y)
    if not label_basis.shape[1]:
        return np.zeros(0, int)
    covariates, test_rows = np.arange(d), slice(None)
    if d > (max_covariates := min(n // 4, MAX_COVARIATES)):
        # There are too many features to condition on. Select the covariates on the even rows and
        # test on the odd rows, so the selection does not bias the tests.
        screening_log_p = compute_correlation_log_p(
            standardize(u[::2])[0], whiten_columns(label_basis[::2])
        )
        covariates = np.argsort(screening_log_p)[: max_covariates // 2]
        test_rows = slice(1, None, 2)
    log_p = np.minimum(
        compute_correlation_log_p(u, label_basis),
        _compute_partial_log_p(u[test_rows], label_basis[test_rows], covariates),
    )
    return np.flatnonzero(log_p < np.log(FAMILY_WISE_ERROR_RATE / (2 * d)))


def _compute_partial_log_p(
    u: np.ndarray, label_basis: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """Returns each feature's log p-value, conditional on the `covariates` other than itself."""
    u, label_basis = (a - a.mean(axis=0, dtype="float64") for a in (u, label_basis))
    num_regressors, design = label_basis.shape[1], u[:, covariates]
    inverse, rank = scipy.linalg.pinv(design, rtol=1e-5, return_rank=True)
    residuals, label_residuals = (a - design @ (inverse @ a) for a in (u, label_basis))
    residuals *= np.square(residuals).mean(axis=0) > 1e-8
    # A row of the pseudoinverse is proportional to that covariate's residual given the others.
    residuals[:, covariates] = inverse.T
    projections = residuals.T @ label_basis / (np.linalg.norm(residuals, axis=0)[:, None] + 1e-30)
    scatter = label_residuals.T @ label_residuals + 1e-9 * len(u) * np.eye(num_regressors)
    r_squared = np.einsum("jq,jq->j", projections, np.linalg.solve(scatter, projections.T).T)
    r_squared[covariates] /= 1 + r_squared[covariates]
    return compute_f_test_log_p(r_squared, len(u) - rank, num_regressors)
