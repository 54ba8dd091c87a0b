"""Tables that may be sparse. Only bounded blocks of one are ever made dense."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

# Validated rows. Only a table, `(n, d)`, can be sparse.
type Table = np.ndarray | scipy.sparse.csr_array

_MAX_BLOCK_ELEMENTS = 2**21
# A table is mostly zeros if at most this fraction of its cells is not.
_MAX_SPARSE_DENSITY = 0.25
# A full sample of a table with at most this many columns is small enough to be dense.
_MAX_DENSE_COLUMNS = 2500


def to_csr(matrix: scipy.sparse.sparray, name: str) -> scipy.sparse.csr_array:
    """Returns `matrix` without duplicate entries. It is copied only if that is necessary."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"A sparse `{name}` must be a table of real numbers. "
            f"Received: shape={matrix.shape}, dtype={matrix.dtype}"
        )
    table = scipy.sparse.csr_array(matrix)
    if not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    return table


def to_dense(x: Table) -> np.ndarray:
    return x.toarray() if scipy.sparse.issparse(x) else x  # type: ignore[union-attr]


def get_stored_values(x: Table) -> np.ndarray:
    """Returns all cells of an array, or the explicit cells of a sparse table."""
    return x if isinstance(x, np.ndarray) else x.data


def count_nonzero(x: Table) -> int:
    return int(np.count_nonzero(get_stored_values(x)))


def is_wide_and_sparse(x: Table) -> bool:
    """Returns whether `x` is best held sparse. That depends on its values, not on its type."""
    if x.ndim != 2 or x.shape[1] <= _MAX_DENSE_COLUMNS:
        return False
    return count_nonzero(x) <= _MAX_SPARSE_DENSITY * x.shape[0] * x.shape[1]


def iterate_blocks(x: Table, columns: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yields consecutive rows of `x`, or of its sorted `columns`, as dense float32 arrays."""
    if columns is not None and len(columns) == x.shape[1]:
        columns = None
    width = int(np.prod(x.shape[1:])) if columns is None else len(columns)
    row_count = max(_MAX_BLOCK_ELEMENTS // max(width, 1), 1)
    for start in range(0, x.shape[0], row_count):
        block = x[start : start + row_count]
        block = block if columns is None else block[:, columns]
        yield np.ascontiguousarray(to_dense(block), "float32")


def take_columns(x: Table, columns: np.ndarray) -> np.ndarray:
    return to_dense(x[:, columns])
