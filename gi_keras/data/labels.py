"""Labels in the form that clustering reads: integers are class indices, and floats are numbers."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gi_keras.data.arguments import validate_choice
from gi_keras.data.arrays import to_array

type TaskType = Literal["classification", "regression"]


def encode_text_labels(y: ArrayLike) -> np.ndarray:
    """Returns numeric labels unchanged, and text labels as class indices."""
    y = to_array(y, "y")
    return y if y.dtype.kind in "biuf" else np.unique(y.astype(str), return_inverse=True)[1]


def encode_labels(y: np.ndarray, task: TaskType | None) -> np.ndarray:
    """Returns `(n,)` consecutive class indices, or `(n, columns)` float64 targets.

    Soft labels and several labels per row are numeric targets under any `task`. Without a `task`,
    integers are classes unless most rows have a value of their own, as in scikit-learn.
    """
    if task is not None:
        validate_choice("task", task, ("classification", "regression"))
    columns = y.reshape(len(y), -1).astype("float64")
    if task == "regression" or (columns != columns.round()).any():
        return columns
    if columns.shape[1] > 1:
        if not is_one_hot(columns):
            return columns
        columns = columns.argmax(axis=1)[:, None]
    classes, indices = np.unique(columns[:, 0], return_inverse=True)
    return columns if task is None and len(classes) > len(y) / 2 else indices


def is_one_hot(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def has_classes(labels: np.ndarray) -> bool:
    """Returns whether the result of `encode_labels` holds class indices."""
    return labels.dtype.kind == "i"
