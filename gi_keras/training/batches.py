"""How long a table model trains by default, and which rows each step draws."""

import numpy as np

MAX_BATCH_ROWS = 256
LEARNING_RATE = 5e-3


def get_default_steps(row_count: int) -> int:
    """Returns the number of batches to train on: from 1,000 to 8,000.

    Interactions need 2,000. Tables of under 500 rows cannot support them, and get fewer.
    """
    return int(max(np.clip(4 * row_count, 1000, 2000), min(row_count // 5, 8000)))


def compute_class_factors(
    class_indices: np.ndarray, class_count: int, weights: np.ndarray | None
) -> np.ndarray:
    """Returns the factor by which each class is oversampled: its share to the power of -1/4.

    The selector then learns what a rare class needs. Subtracting the factors' logarithms from the
    predictor's logits afterwards restores the true class probabilities.
    """
    totals = np.bincount(class_indices, weights, class_count)
    return (totals.max() / np.where(totals > 0, totals, totals.max())) ** 0.25


def draw_batch_indices(
    row_count: int, shape: tuple[int, int], seed: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns `(steps, batch_size)` row indices, drawn in proportion to `weights`."""
    weights = np.ones(row_count) if weights is None else weights.astype("float64")
    return np.random.default_rng(seed).choice(row_count, shape, p=weights / weights.sum())
