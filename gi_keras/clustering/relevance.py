"""Tests of association between features and the label, with family-wise error control."""

import numpy as np
import scipy.linalg
from scipy import stats

from gi_keras.clustering.partition import standardize
from gi_keras.data.labels import has_classes

# The significance threshold for the results of `compute_negative_log_p`.
MIN_NEGATIVE_LOG_P = -np.log(1e-3)
MIN_LABELLED_ROWS = 12
MAX_LABEL_COLUMNS = 256
MIN_SUPPORTING_ROWS = 6
# The multiplication budget limits the number of partner features in the pairwise product tests.
MAX_PRODUCT_MULTIPLICATIONS = 5e8
MIN_PARTNERS = 4


def compute_label_basis(y: np.ndarray) -> np.ndarray:
    """Returns whitened columns that span the class indicators, or numeric targets' ranks.

    `y` is from `encode_labels`. Classes beyond the `MAX_LABEL_COLUMNS` largest count as one.
    """
    if has_classes(y):
        return whiten_columns(y[:, None] == np.argsort(-np.bincount(y))[:MAX_LABEL_COLUMNS])
    ranks = stats.rankdata(y[:, :MAX_LABEL_COLUMNS], axis=0)
    return whiten_columns(stats.norm.ppf(ranks / (len(y) + 1)))


def compute_chance_gain(y: np.ndarray, num_groups: int) -> float:
    """Returns the fraction of the baseline loss that an unrelated group can save in training.

    It is the 99th percentile, for the best of `num_groups` groups with two parameters per output.
    """
    if has_classes(y):
        counts = np.unique(y, return_counts=True)[1]
        output_count, null_deviance = len(counts) - 1, 2 * len(y) * stats.entropy(counts)
    else:
        output_count, null_deviance = y.shape[1], y.size
    if not output_count:
        return 0.0
    return min(float(stats.chi2.isf(0.01 / num_groups, 2 * output_count)) / null_deviance, 0.25)


def whiten_columns(columns: np.ndarray) -> np.ndarray:
    """Returns uncorrelated float32 columns of unit variance that span the centred `columns`."""
    basis = scipy.linalg.orth(columns - columns.mean(axis=0, dtype="float64"), 1e-6)
    return (basis * np.sqrt(len(basis))).astype("float32")


def compute_correlation_log_p(u: np.ndarray, label_basis: np.ndarray) -> np.ndarray:
    """Returns the log p-value of the F-test of each standardized feature against `label_basis`."""
    n, num_regressors = label_basis.shape
    return compute_f_test_log_p(np.square(u.T @ label_basis / n).sum(axis=1), n, num_regressors)


def compute_f_test_log_p(r_squared: np.ndarray, num_rows: int, num_regressors: int) -> np.ndarray:
    """Returns the log p-value of a regression on `num_regressors` columns and an intercept."""
    r_squared = r_squared.astype("float64").clip(0, 1 - 1e-9)
    residual_dof = max(num_rows - num_regressors - 1, 1)
    return np.log(stats.beta.sf(r_squared, num_regressors / 2, residual_dof / 2) + 1e-300)


def compute_negative_log_p(
    u: np.ndarray, label_basis: np.ndarray, features: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Returns each feature's negative log p-value, Bonferroni-corrected over all tests.

    A feature may be associated with the label by its value, by its magnitude, or by the product of
    either with the value or magnitude of another feature (its partner).

    Args:
        u: `(n, d)`, standardized features.
        label_basis: From `compute_label_basis`.
        features: Indexes the features to return results for. The choice of partners and the
            correction still cover all `d` features.
    """
    n, d = u.shape
    clipped = standardize(u.clip(-4, 4))[0]  # Limit the influence of any single outlier.
    transforms = clipped, standardize(np.abs(clipped))[0]
    marginal_log_p = np.minimum(*(_compute_supported_log_p(t, label_basis) for t in transforms))

    max_partners = int(MAX_PRODUCT_MULTIPLICATIONS / (n * d * label_basis.shape[1]))
    partner_indices = np.argsort(marginal_log_p, kind="stable")[: max(max_partners, MIN_PARTNERS)]
    partners = np.hstack([t[:, partner_indices] for t in transforms])
    product_log_p = np.minimum(
        *(_compute_product_log_p(t[:, features], partners, label_basis) for t in transforms)
    )
    log_p = np.minimum(marginal_log_p[features], product_log_p + np.log(2 * partners.shape[1]))
    return -(log_p + compute_bonferroni_correction(d))


def compute_bonferroni_correction(num_features: int) -> float:
    """Returns the log of the number of tests that `compute_negative_log_p` corrects for."""
    return float(np.log(3 * num_features))


def _compute_supported_log_p(u: np.ndarray, label_basis: np.ndarray) -> np.ndarray:
    """As `compute_correlation_log_p`, but 0 for an association that rests on a few rows.

    The F-test finds a rare feature significant if it meets a rare class in two rows.
    """
    log_p = compute_correlation_log_p(u, label_basis)
    significant = u.take(features := np.flatnonzero(log_p < -MIN_NEGATIVE_LOG_P), axis=1)
    terms = significant * (label_basis @ (label_basis.T @ significant / len(u)))
    row_counts = np.square(terms.sum(axis=0)) / (np.einsum("nj,nj->j", terms, terms) + 1e-30)
    log_p[features[row_counts < min(MIN_SUPPORTING_ROWS, len(u) / 8)]] = 0
    return log_p


def _compute_product_log_p(
    u: np.ndarray, partners: np.ndarray, label_basis: np.ndarray
) -> np.ndarray:
    """Returns each feature's minimum log p-value over its products with `partners`.

    The statistic is self-normalised: each squared sum is divided by the sum of its squared terms.
    That is at least what it would be if the feature, or the label, were independent of the rest:
    a feature that is mostly off may by chance be constant in all rows of a rare class.
    """
    squares, chi_squared = np.square(u), np.zeros((u.shape[1], partners.shape[1]))
    # Where a partner marks one class, its products with the label's columns are nearly collinear.
    weighted_bases = (label_basis * partner[:, None] for partner in partners.T)
    eigenvectors = np.linalg.eigh([basis.T @ basis for basis in weighted_bases]).eigenvectors
    null_variances = squares.T @ np.square(partners) + 1e-12
    for directions in eigenvectors.transpose(2, 1, 0):
        terms = partners * (label_basis @ directions)
        variances = np.maximum(squares.T @ np.square(terms), np.square(terms).sum(axis=0))
        chi_squared += np.square(u.T @ terms) / np.maximum(variances, null_variances)
    return np.log(stats.chi2.sf(chi_squared.max(axis=1), label_basis.shape[1]) + 1e-300)
