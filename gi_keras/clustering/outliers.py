"""Outlier removal, so that a few corrupt rows or cells do not determine the groups.

Groups are based on correlations, which one row in the wrong units can dominate among thousands.
An outlier must be both rare and extreme, so the markers of a rare class and the rows of a small
regime are retained.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

from gi_keras.clustering.partition import standardize
from gi_keras.clustering.regimes import MIN_REGIME_ROWS
from gi_keras.data.frames import format_names
from gi_keras.data.labels import has_classes

# At most one row in this many is an outlier, and always fewer than `MIN_REGIME_ROWS` in total.
MIN_ROWS_PER_OUTLIER_ROW = 20
# A row is an outlier if its distance exceeds this multiple of the other rows' maximum distance.
MAX_DISTANCE_RATIO = 2
# The distance of a normally distributed row, in interquartile ranges.
GAUSSIAN_ROW_DISTANCE = 0.5
# Each tail of a column has at most `1 + n // MIN_ROWS_PER_OUTLIER_CELL` outlier cells.
MIN_ROWS_PER_OUTLIER_CELL = 500
# The outlier rows of a class are restored only if there are at least this many.
MIN_OUTLIER_CLASS_ROWS = 3
# A missing-value code lies at least this many ranges of its column away from the other values.
MIN_CODE_GAP = 3


@dataclass
class Inliers:
    """A table after outlier removal and standardization.

    Attributes:
        u: The inlier rows, with outlier cells clipped, as `(x - mean) / scale`.
        mean, scale: `(d,)`, computed after outlier removal.
        indices: The index in `x` of each row of `u`.
    """

    u: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_table(cls, x: np.ndarray) -> Self:
        rows, indices = remove_outliers(x)
        check_missing_value_codes(x[indices] if len(indices) < len(x) else x)
        return cls(*standardize(rows), indices)

    def restore_outlier_classes(
        self, x: np.ndarray, y: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `u` and `indices`, extended by the outliers that are a majority of their class.

        `x` and `y` are the complete table and labels, including the outlier rows.
        """
        restored = self.indices[:0] if y is None else _find_outlier_class_rows(y, self.indices)
        u = np.vstack([self.u, (x[restored] - self.mean) / self.scale]) if len(restored) else self.u
        return u, np.r_[self.indices, restored]


def remove_outliers(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drops outlier rows and clips outlier cells. Returns the table and its rows' indices."""
    indices = np.arange(n := len(x))
    if n < MIN_ROWS_PER_OUTLIER_ROW:
        return x, indices
    max_outlier_cells = 1 + n // MIN_ROWS_PER_OUTLIER_CELL
    ranks = [max_outlier_cells, n // 4, n // 2, -1 - n // 4, -1 - max_outlier_cells]
    low, lower_quartile, median, upper_quartile, high = _sort_columns(x)[ranks]
    # In a nearly constant column, such as a rare marker, the extreme cells are the signal.
    is_dense = upper_quartile > lower_quartile
    if is_dense.any():
        iqr = upper_quartile - lower_quartile
        indices = _find_inlier_rows(x.compress(is_dense, axis=1), median[is_dense], iqr[is_dense])
    x, margin = x[indices], np.where(is_dense, high - low, np.inf)
    return x.clip(low - margin, high + margin, out=x), indices


def check_missing_value_codes(x: np.ndarray) -> None:
    """Refuses a table in which a code such as -999 appears to stand for missing cells.

    A code is too frequent to be clipped, and far outside the range of its column's other values.
    It either consists of nines, or occurs in several columns in different rows.
    """
    max_outlier_cells = 1 + len(x) // MIN_ROWS_PER_OUTLIER_CELL
    for extremes in (x.min(axis=0), x.max(axis=0)):
        is_extreme = x == extremes
        counts = is_extreme.sum(axis=0)
        columns_by_code = defaultdict(list)
        for column in np.flatnonzero((counts > max_outlier_cells) & (counts < len(x) / 2)):
            others = x[:, column][~is_extreme[:, column]]
            low, high = np.percentile(others, [1, 99])
            if 0 < MIN_CODE_GAP * (high - low) < np.abs(others - extremes[column]).min():
                columns_by_code[float(extremes[column])].append(int(column))
        for code, columns in columns_by_code.items():
            is_scattered = is_extreme[:, columns].any(axis=1).sum() > 1.5 * counts[columns].max()
            if is_scattered or set(str(np.float32(abs(code))).removesuffix(".0")) <= set("9."):
                raise ValueError(
                    f"`x` appears to mark missing cells with {code:.7g}: fill them in or drop "
                    f"their rows. Received: {counts[columns].sum()} such cells, far from all "
                    f"other values, in the columns with the indices {format_names(columns)}"
                )


def _find_outlier_class_rows(y: np.ndarray, inlier_indices: np.ndarray) -> np.ndarray:
    """Returns the indices of the outliers that are a majority of their class, so typical of it."""
    outliers = np.setdiff1d(np.arange(len(y)), inlier_indices)
    if not len(outliers) or not has_classes(y):
        return outliers[:0]
    class_sizes = np.bincount(y)
    counts = np.bincount(y[outliers], minlength=len(class_sizes))
    is_outlier_class = (counts > class_sizes / 2) & (counts >= MIN_OUTLIER_CLASS_ROWS)
    return outliers[is_outlier_class[y[outliers]]]


def _sort_columns(x: np.ndarray) -> np.ndarray:
    """Sorts a contiguous copy of each column, which is several times faster than a strided one."""
    columns = np.array(x.T, order="C")
    columns.sort(axis=1)
    return columns.T


def _find_inlier_rows(x: np.ndarray, median: np.ndarray, iqr: np.ndarray) -> np.ndarray:
    """Returns the indices of the inlier rows.

    A row's distance is the median over its features of `|x - median| / iqr`, so a few extreme
    features, such as markers, do not affect it.
    """
    distances = np.median(np.abs(x - median) / iqr, axis=1, overwrite_input=True)
    max_outlier_rows = min(len(x) // MIN_ROWS_PER_OUTLIER_ROW, MIN_REGIME_ROWS - 1)
    reference_distance = max(np.sort(distances)[-1 - max_outlier_rows], GAUSSIAN_ROW_DISTANCE)
    return np.flatnonzero(distances <= MAX_DISTANCE_RATIO * reference_distance)
