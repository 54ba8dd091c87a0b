"""Grouping of relevant features when they outnumber the available groups.

Weights fitted to the label separate the training rows better than new rows, and the gap grows with
the ratio of features to rows. Each feature is therefore modelled with noise proportional to that
ratio, both here, while its weight is tuned, and later, while the predictor is trained.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from gi_keras.clustering.partition import Partition, compute_mean_squares, find_partition
from gi_keras.clustering.relevance import compute_correlation_log_p
from gi_keras.data.labels import has_classes

# The weight of a row's deviation from its class mean when features are grouped.
WITHIN_CLASS_WEIGHT = 0.4
# The ratio of a feature's noise variance to its within-class variance when `d == n`.
NOISE_VARIANCE_RATIO = 1.5
# The prior variance that tuning a group's weights adds to its value.
TUNING_PRIOR_VARIANCE = 0.7
# A feature is linear if the p-value of its correlation with the label is below this.
MAX_LINEAR_P_VALUE = 1e-3
MAX_TUNING_ITERATIONS = 200


def pack_features(
    u: np.ndarray,
    y: np.ndarray,
    label_basis: np.ndarray,
    negative_log_p: np.ndarray,
    num_groups: int,
) -> tuple[Partition, np.ndarray]:
    """Groups the features that have a similar association with the label.

    Args:
        u: `(n, d)`, the relevant features, standardized.
        y: The labels. Weights are tuned only if they are classes.
        label_basis: `compute_label_basis(y)`.
        negative_log_p: `(d,)`, from `compute_negative_log_p`.
        num_groups: The number of groups available to these features.

    Returns:
        The partition, and the noise variance of each feature, `(d,)`.
    """
    n, d = u.shape
    between_class = label_basis @ (label_basis.T @ u) / n
    within_class = u - between_class
    scale = np.sqrt(compute_mean_squares(within_class) + 0.1)
    shrunk = (between_class + WITHIN_CLASS_WEIGHT * within_class) / scale
    partition = find_partition(shrunk, num_groups)
    partition = replace(partition, weights=partition.weights / scale)
    linear_log_p = compute_correlation_log_p(u, label_basis)
    is_tunable = _find_tunable_features(partition, linear_log_p, negative_log_p)
    partition = _reweight_nonlinear_features(partition, is_tunable, np.sqrt(negative_log_p))
    partition = partition.normalize_weights(u)
    if not has_classes(y) or not is_tunable.any():
        return partition, np.zeros(d)
    return tune_partition(partition, u * is_tunable, y, label_basis)


def tune_partition(
    partition: Partition, u: np.ndarray, y: np.ndarray, label_basis: np.ndarray
) -> tuple[Partition, np.ndarray]:
    """Tunes the weights of the nonzero columns of `u` to the classes `y`. Members stay as they are.

    Returns the partition, and the noise variance of each feature, `(d,)`.
    """
    within_variance = compute_mean_squares(u - label_basis @ (label_basis.T @ u) / len(u))
    noise_variance = NOISE_VARIANCE_RATIO * u.any(axis=0).sum() / len(u) * within_variance
    one_hot = (y[:, None] == np.unique(y)).astype("float32")
    return _tune_weights(partition, u, one_hot, noise_variance), noise_variance


def _find_tunable_features(
    partition: Partition, linear_log_p: np.ndarray, negative_log_p: np.ndarray
) -> np.ndarray:
    """Returns a mask of the features whose weights may be tuned.

    A linear model treats a feature that is relevant by its magnitude or in a product as noise, so
    such a feature is excluded. The exception is a group with a linear feature of over twice its
    `negative_log_p`, where tuning both gives the best result.
    """
    is_linear = linear_log_p < np.log(MAX_LINEAR_P_VALUE)
    max_linear_score = np.zeros(partition.num_groups)
    np.maximum.at(max_linear_score, partition.groups, negative_log_p * is_linear)
    return is_linear | (negative_log_p < max_linear_score[partition.groups] / 2)


def _reweight_nonlinear_features(
    partition: Partition, is_tunable: np.ndarray, scores: np.ndarray
) -> Partition:
    """Gives each non-tunable feature the weight-to-score ratio of its group's tunable features.

    Its weight would otherwise be near zero, so it would be reported as selected but not be used.
    """
    total_weight = partition.sum_by_group(is_tunable * np.abs(partition.weights))
    total_score = partition.sum_by_group(is_tunable * scores)
    ratio = np.divide(
        total_weight, total_score, out=np.ones(partition.num_groups), where=total_weight > 0
    )
    nonlinear_weights = np.copysign(ratio[partition.groups] * scores, partition.weights)
    return replace(partition, weights=np.where(is_tunable, partition.weights, nonlinear_weights))


def _tune_weights(
    initial: Partition, u: np.ndarray, one_hot: np.ndarray, noise_variance: np.ndarray
) -> Partition:
    """Fits L2-penalised weight offsets jointly with a logistic regression on the noisy values.

    No noise is sampled: the loss is the upper bound on the expected loss from Wang et al. (2019),
    "Implicit semantic data augmentation". It shifts each row's values away from the row's class.
    """
    d, k, groups = u.shape[1], initial.num_groups, initial.groups
    num_classes = one_hot.shape[1]
    prior_precision = np.bincount(groups)[groups] / TUNING_PRIOR_VARIANCE

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        offsets, kernel, bias = np.split(parameters, [d, len(parameters) - num_classes])
        kernel = kernel.reshape(k, -1)
        partition = Partition(groups, initial.weights + offsets, k)
        variance = partition.propagate_variance(noise_variance)[:, None]
        shift = variance * kernel
        values = partition.compute_values(u) - one_hot @ shift.T
        logits = values @ kernel + (shift * kernel).sum(axis=0) / 2 + bias
        log_probabilities = special.log_softmax(logits, axis=1)
        penalty = (prior_precision @ np.square(offsets) + np.square(kernel).sum()) / 2

        grad_logits = np.exp(log_probabilities) - one_hot
        grad_bias, grad_values = grad_logits.sum(axis=0), grad_logits @ kernel.T
        grad_shift = kernel * grad_bias / 2 - grad_values.T @ one_hot
        grad_kernel = (
            values.T @ grad_logits + shift * grad_bias / 2 + variance * grad_shift + kernel
        )
        grad_pooling = u.T @ grad_values.astype(u.dtype)
        grad_variance = (grad_shift * kernel).sum(axis=1)
        grad_offsets = grad_pooling[np.arange(d), groups] + prior_precision * offsets
        grad_offsets += 2 * grad_variance[groups] * noise_variance * partition.weights
        gradient = np.concatenate([grad_offsets, grad_kernel, grad_bias], axis=None)
        return penalty - (log_probabilities * one_hot).sum(), gradient

    result = optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(d + (k + 1) * num_classes),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_TUNING_ITERATIONS},
    )
    return Partition(groups, initial.weights + result.x[:d], k)
