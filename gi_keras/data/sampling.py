"""Bounded, uniform samples of the training rows."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from gi_keras.data import arrays, frames, streams, tables, validation
from gi_keras.data.streams import Stream
from gi_keras.data.tables import Table
from gi_keras.data.validation import Rows

# A sample has at most `_MAX_ROWS` rows and `_MAX_ELEMENTS` stored cells, down to `_MIN_ROWS` rows.
_MAX_ROWS, _MAX_ELEMENTS, _MIN_ROWS = 20_000, 2**25, 64
# A stream that may be infinite is read up to this multiple of the sample size.
_STREAM_READ_FACTOR = 100
# The same for one that is infinite, or whose batches `fit` must keep in memory meanwhile.
_BUFFERED_READ_FACTOR = 10


def read_sample(
    x: ArrayLike | Stream, y: ArrayLike | None = None, feature_names: Sequence[str] | None = None
) -> Rows:
    """Validates a user's rows or stream, and returns a sample. See `sample_rows`."""
    if streams.is_stream(x):
        batches = validation.iterate_validated_rows(x, feature_names)
        return sample_rows(batches, feature_names, _get_read_factor(x, is_finite=False))
    rows = validation.validate_rows(x, y, feature_names=feature_names)
    return sample_rows([rows], feature_names or frames.get_column_names(x))


def sample_fit_arguments(arguments: dict[str, Any], feature_names: Sequence[str] | None) -> Rows:
    """Returns a sample of the rows that `fit` trains on, given its validated `arguments`.

    An iterator in `arguments` is replaced by one that still yields the sampled batches.
    """
    x = arguments["x"]
    if not streams.is_stream(x):
        return sample_rows([validation.split_fit_rows(arguments)[0]], feature_names)
    # Without `steps_per_epoch`, an epoch reads the stream to its end.
    read_factor = _get_read_factor(x, is_finite=not arguments.get("steps_per_epoch"))
    if isinstance(x, Iterator):
        read_factor = _BUFFERED_READ_FACTOR
        x, remaining_batches = itertools.tee(x)
        arguments["x"] = (batch for batch in remaining_batches)
    batches = (Rows(*batch) for batch in streams.iterate_stream(x))
    return sample_rows(batches, feature_names, read_factor)


def _get_read_factor(stream: Stream, is_finite: bool) -> float:
    if streams.is_infinite(stream):
        return _BUFFERED_READ_FACTOR
    return math.inf if is_finite or streams.count_batches(stream) else _STREAM_READ_FACTOR


def sample_rows(
    batches: Iterable[Rows],
    feature_names: Sequence[str] | None = None,
    read_factor: float = math.inf,
) -> Rows:
    """Returns a sample of the rows whose weight is not zero, with `x` in float32.

    Each row gets a random key, and the sample is the rows with the lowest keys, in their
    original order. It is sparse exactly if the first batch `is_wide_and_sparse`, so equal
    values give an equal sample in any type. `feature_names` are used in error messages.
    Reading stops after `read_factor` times as many rows as the sample can hold.
    """
    rng = np.random.default_rng(0)
    candidates: list[tuple[Rows, np.ndarray]] = []
    read_count, candidate_count, limit, max_key, is_sparse = 0, 0, 0, 1.0, False
    for batch in batches:
        if not read_count:
            is_sparse = tables.is_wide_and_sparse(batch.x)
            limit = _compute_row_limit(batch.x, is_sparse)
        keys: np.ndarray = rng.random(batch.x.shape[:1])
        if batch.sample_weight is not None:
            keys[~batch.sample_weight.reshape(len(keys), -1).any(axis=1)] = np.inf
        rows, row_keys = _keep_lowest(batch, np.where(keys < max_key, keys, np.inf), limit)
        x = scipy.sparse.csr_array(rows.x) if is_sparse else tables.to_dense(rows.x)
        candidates.append((rows._replace(x=x), row_keys))
        candidate_count += len(row_keys)
        if candidate_count > 1.25 * limit:
            candidates, candidate_count = [_merge_candidates(candidates, limit)], limit
            max_key = candidates[0][1].max()
        read_count += len(keys)
        if read_count >= read_factor * limit:
            break
    if not candidate_count:
        raise ValueError("`x` must hold at least one row whose weight is not zero. Received none")
    rows, _ = _merge_candidates(candidates, limit)
    return rows._replace(x=arrays.to_float32(rows.x, "x", feature_names))


def densify_sample(x: Table) -> np.ndarray:
    """Returns as many evenly spaced rows of the sample `x` as a dense sample may have."""
    return tables.to_dense(x[:: math.ceil(x.shape[0] / _compute_row_limit(x, is_sparse=False))])


def _compute_row_limit(x: Table, is_sparse: bool) -> int:
    row_size = (
        tables.count_nonzero(x) // max(x.shape[0], 1) if is_sparse else math.prod(x.shape[1:])
    )
    return max(min(_MAX_ROWS, _MAX_ELEMENTS // max(row_size, 1)), _MIN_ROWS)


def _keep_lowest(rows: Rows, keys: np.ndarray, limit: int) -> tuple[Rows, np.ndarray]:
    """Returns up to `limit` rows with the lowest finite keys, and their keys."""
    indices = np.sort(np.argsort(keys)[: min(limit, np.isfinite(keys).sum())])
    return (rows if len(indices) == len(keys) else arrays.take_rows(rows, indices)), keys[indices]


def _merge_candidates(
    candidates: list[tuple[Rows, np.ndarray]], limit: int
) -> tuple[Rows, np.ndarray]:
    if len(candidates) == 1:
        return candidates[0]
    batches, keys = zip(*candidates, strict=True)
    return _keep_lowest(arrays.concatenate_rows(batches), np.concatenate(keys), limit)
