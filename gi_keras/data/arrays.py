"""Arrays: conversions that cannot silently change a value, and indexing by row."""

from collections.abc import Sequence

import keras
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from gi_keras.data import tables
from gi_keras.data.tables import Table

_MAX_FLOAT32 = np.float64(np.finfo("float32").max)
# A column must span this many float32 steps, unless it varies only by float64 rounding error.
_MIN_FLOAT32_STEPS = 32
_FLOAT64_TOLERANCE = 1e-14


def check_unmasked(data: object, name: str) -> None:
    """Conversions drop NumPy's mask, and would read the fill values under it as data."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(
            f"`{name}` must have no missing values: fill them in or drop their rows. "
            f"Received: {np.ma.count_masked(data)} masked values"
        )


def to_array(data: ArrayLike, name: str) -> np.ndarray:
    check_unmasked(data, name)
    return np.asarray(data)


def to_numeric_array(data: ArrayLike | Table, name: str) -> Table:
    if scipy.sparse.issparse(data):
        return tables.to_csr(data, name)
    array = to_array(data, name)
    if array.dtype.kind in "cmM":
        raise ValueError(f"`{name}` must hold real numbers. Received: dtype={array.dtype}")
    if array.dtype.kind not in "biuf":
        try:
            array = array.astype("float32")
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` must be one array of numbers. Received: {error}") from None
    if not array.ndim:
        raise ValueError(f"`{name}` must have an axis of rows. Received: {name}={data!r}")
    return array


def check_finite(array: Table, name: str, columns: Sequence[str] | None = None) -> None:
    values = tables.get_stored_values(array)
    if values.dtype.kind != "f" or not values.size:
        return
    if values.min() >= -_MAX_FLOAT32 and values.max() <= _MAX_FLOAT32:
        return
    index = np.argwhere(~(np.abs(values) <= _MAX_FLOAT32))[0].tolist()
    if not isinstance(array, np.ndarray):
        row = np.searchsorted(array.indptr, index[0], side="right") - 1
        index = [int(row), int(array.indices[index[0]])]
    suffix = f", in {_format_column(index[1], columns)}" if array.ndim == 2 else ""
    raise ValueError(
        f"`{name}` must be finite in float32: fill in or drop NaN and inf. "
        f"Received: {name}{index}={array[tuple(index)]}{suffix}"
    )


def to_float32(rows: Table, name: str, columns: Sequence[str] | None = None) -> Table:
    """Casts training rows, unless rounding would make a column or channel look constant."""
    if not np.can_cast(rows.dtype, "float32") and rows.ndim > 1 and rows.size:
        axes = tuple(range(rows.ndim - 1)) if rows.ndim > 2 else 0
        low, high = (tables.to_dense(f(axes)).astype("float64") for f in (rows.min, rows.max))
        magnitude = np.maximum(-low, high)
        resolution = _MIN_FLOAT32_STEPS * np.spacing(magnitude.astype("float32"))
        is_flattened = (high - low > _FLOAT64_TOLERANCE * magnitude) & (high - low < resolution)
        if is_flattened.any():
            index = int(is_flattened.argmax())
            suffix = f" in {_format_column(index, columns)}" if len(low) > 1 else ""
            raise ValueError(
                f"`{name}` varies too little for the 7 digits of float32: subtract its offset, "
                f"or drop what should be constant. Received: {low[index]} to {high[index]}{suffix}"
            )
    return rows.astype("float32", copy=False)


def take_rows[Arrays](arrays: Arrays, indices: np.ndarray | slice) -> Arrays:
    """Indexes the first axis of each array in a structure, which may also hold `None`."""
    return keras.tree.map_structure(lambda part: None if part is None else part[indices], arrays)


def count_rows(arrays: object) -> int:
    return keras.tree.flatten(arrays)[0].shape[0]


def concatenate_rows[Arrays](batches: Sequence[Arrays]) -> Arrays:
    """Concatenates structures of arrays, which may also hold `None`, along the first axis."""

    def concatenate(*parts: Table | None) -> Table | None:
        if scipy.sparse.issparse(parts[0]):
            return scipy.sparse.vstack(parts, format="csr")
        return None if parts[0] is None else np.concatenate(parts)  # type: ignore[arg-type]

    return keras.tree.map_structure(concatenate, *batches)


def _format_column(index: int, columns: Sequence[str] | None) -> str:
    return f"column {columns[index] if columns else index!r}"
