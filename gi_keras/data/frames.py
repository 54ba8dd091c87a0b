"""DataFrames and AnnData: row and column labels, alignment by name, and conversion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from gi_keras.data.tables import Table

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

_MAX_LISTED_NAMES = 5


class FeatureNames:
    """Holds the names of a layer's features, or `None` while they are unknown.

    Keras would wrap a plain list, and repeatedly search its 20,000 names for weights.
    """

    def __init__(self, names: Iterable[object] | None) -> None:
        self.names = None if names is None else validate_names(names)

    def infer_from(self, x: object) -> None:
        """Takes the column names of `x`, unless names are known."""
        self.names = self.names or get_column_names(x)

    def check_count(self, feature_count: int | None, input_shape: Sequence[int | None]) -> None:
        if self.names is not None and len(self.names) != feature_count:
            raise ValueError(
                "`feature_names` must name each column. "
                f"Received: {len(self.names)} names, input_shape={tuple(input_shape)}"
            )


def is_frame(x: object) -> TypeGuard[pd.DataFrame]:
    return hasattr(x, "columns") and hasattr(x, "iloc")


def is_anndata(x: object) -> TypeGuard[AnnData]:
    return hasattr(type(x), "obs_names") and hasattr(type(x), "var_names")


def get_column_names(x: object) -> list[str] | None:
    """Returns the column names of a DataFrame or AnnData, and `None` for anything else."""
    return None if (labels := get_column_labels(x)) is None else validate_names(labels.tolist())


def get_column_labels(x: object) -> pd.Index | None:
    if is_anndata(x):
        return x.var_names
    return x.columns if is_frame(x) else None


def get_row_index(x: object) -> np.ndarray | None:
    """Returns the row labels of a DataFrame or AnnData, and `None` for anything else."""
    if is_anndata(x):
        return np.asarray(x.obs_names)
    return np.asarray(x.index) if is_frame(x) else None


def resolve_labels[Labels](x: object, y: Labels | str) -> Labels | pd.Series:
    """Returns the column of an AnnData's `obs` that `y` names, or otherwise `y`."""
    if not isinstance(y, str):
        return y
    if not is_anndata(x):
        raise ValueError(f"`y` can name a column only if `x` is an AnnData. Received: y={y!r}")
    if y not in x.obs:
        raise ValueError(
            f"`y` must name a column of `obs`: {format_names(list(x.obs))}. Received: y={y!r}"
        )
    if missing_count := x.obs[y].isna().sum():
        raise ValueError(
            f"Every row needs a label: drop the others. Received: {missing_count} missing values "
            f"in obs[{y!r}]"
        )
    return x.obs[y]


def validate_names(names: Iterable[object]) -> list[str]:
    strings = [str(name) for name in names]
    if len(set(strings)) < len(strings):
        duplicates = [name for name, count in Counter(strings).items() if count > 1]
        raise ValueError(
            f"Features must have distinct names. Received twice: {format_names(duplicates)}"
        )
    return strings


def extract_values(x: Any, name: str, feature_names: Sequence[str] | None) -> ArrayLike | Table:
    """Returns the cells of a DataFrame or AnnData, and anything else unchanged.

    The columns are put in the order of `feature_names`. An AnnData may have further genes.
    """
    if (columns := get_column_names(x)) is None:
        return x
    indices = None
    if feature_names is not None and columns != list(feature_names):
        indices = _match_columns(columns, feature_names, allow_unknown=is_anndata(x))
    if is_frame(x):
        return _convert_frame(x if indices is None else x.iloc[:, indices], name)
    if x.X is None:
        raise ValueError(f"An AnnData must hold its values in `X`. Received: {name}.X=None")
    values = x.to_memory().X if x.isbacked else x.X
    return values if indices is None else values[:, indices]


def _match_columns(columns: list[str], names: Sequence[str], allow_unknown: bool) -> list[int]:
    indices, expected = {name: index for index, name in enumerate(columns)}, set(names)
    missing = [name for name in names if name not in indices]
    unknown = [name for name in columns if name not in expected]
    if missing or (unknown and not allow_unknown):
        raise ValueError(
            "The columns must be those that the model was fitted on. "
            f"Missing: {format_names(missing)}. Not seen in training: {format_names(unknown)}"
        )
    return [indices[name] for name in names]


def _convert_frame(frame: pd.DataFrame, name: str) -> Table:
    """Returns `frame` as floats wide enough for it. Text is refused even if it is numeric."""
    dtypes = set(frame.dtypes)
    if any(dtype.kind == "O" for dtype in dtypes):
        frame = frame.infer_objects()
        dtypes = set(frame.dtypes)
    if invalid := [str(label) for label, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(
            f"Every column of `{name}` must hold numbers: encode or drop text, categories and "
            f"dates. Received other values in: {format_names(invalid)}"
        )
    dtype = np.result_type("float32", *{dtype.type for dtype in dtypes})
    if not any(hasattr(dtype, "fill_value") for dtype in dtypes):
        return frame.to_numpy(dtype, na_value=np.nan)
    # One column at a time, since `to_coo` would read any fill value, such as NaN, as 0.
    rows, values = [], []
    for _, column in frame.items():
        cells = column.to_numpy(dtype, na_value=np.nan)
        rows.append(np.flatnonzero(cells))
        values.append(cells[rows[-1]])
    offsets = np.cumsum([0, *map(len, rows)])
    parts = np.concatenate(values), np.concatenate(rows), offsets
    return scipy.sparse.csc_array(parts, frame.shape).tocsr()


def format_names(names: Sequence[object]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return (", ".join(map(repr, names[:_MAX_LISTED_NAMES])) or "none") + suffix
