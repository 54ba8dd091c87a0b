"""Marker groups: features outside the programs that together predict what the programs miss."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from gi_keras.clustering.partition import standardize
from gi_keras.clustering.programs import Program
from gi_keras.data.labels import has_classes

# With more, a member's correlation with the group's value would be too weak to interpret.
MAX_MARKERS = 40
# The z-scores that a group's best member, and any member, must reach.
MIN_LEADING_Z, MIN_MEMBER_Z = 3.0, 1.5
GROUPS_PER_ROUND = 4
# Shrinks the fit on few rows, which would otherwise leave no residuals.
RIDGE_PENALTY = 100


def find_marker_groups(
    u: np.ndarray, y: np.ndarray, values: np.ndarray, max_count: int
) -> list[Program]:
    """Adds groups as in boosting: each sums the features that best match one output's residuals.

    Args:
        u: `(n, d)`, the standardized candidates, each associated with the label.
        y: From `encode_labels`.
        values: `(n, p)`, the values of the existing groups.
        max_count: The maximum number of groups to return.
    """
    groups: list[Program] = []
    squares, is_free = np.square(u), np.ones(u.shape[1], bool)
    while len(groups) < max_count:
        z_scores = _compute_z_scores(u, squares, *_compute_residuals(standardize(values)[0], y))
        new_groups = []
        for _ in range(min(GROUPS_PER_ROUND, max_count - len(groups))):
            z_scores *= is_free[:, None]
            evidence = np.square((z_scores - MIN_MEMBER_Z).clip(0)).sum(axis=0)
            evidence *= z_scores.max(axis=0) > MIN_LEADING_Z
            if not evidence.any():
                break
            scores = z_scores[:, output := evidence.argmax()]
            features = np.argsort(-scores)[: min(MAX_MARKERS, (scores > MIN_MEMBER_Z).sum())]
            new_groups.append(Program(features, scores[features] - 1))
            is_free[features], z_scores[:, output] = False, 0
        if not new_groups:
            break
        groups += new_groups
        values = np.column_stack([values, *(group.compute_value(u) for group in new_groups)])
    return groups


def _compute_residuals(values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a linear model's residuals and their expected variances, each `(n, outputs)`."""
    if has_classes(y):
        model = LogisticRegression(alpha=RIDGE_PENALTY / len(y), max_iter=60, tol=1e-3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            probabilities = model.fit(values, y).predict_proba(values)
        return (y[:, None] == model.classes_) - probabilities, probabilities * (1 - probabilities)
    targets = standardize(y)[0]
    residuals = targets - Ridge().fit(values, targets).predict(values).reshape(targets.shape)
    residuals = np.hstack([residuals, -residuals])  # Markers of high targets, and of low ones.
    return residuals, np.broadcast_to(residuals.var(axis=0), residuals.shape)


def _compute_z_scores(
    u: np.ndarray, squares: np.ndarray, residuals: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Returns the score test of each feature for each output, `(d, outputs)`.

    Half of its variance is the observed one, so that a few extreme cells cannot reach a high score.
    """
    weights = ((variances + np.square(residuals)) / 2).astype("float32")
    totals = weights.sum(axis=0) + 1e-12
    variance = squares.T @ weights - np.square(u.T @ weights) / totals
    return u.T @ residuals.astype("float32") / np.sqrt(variance.clip(0) + 1e-2)
