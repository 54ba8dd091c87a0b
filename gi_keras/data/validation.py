"""The one place where users' data is validated and converted to arrays."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from gi_keras.backend.tensors import Tensor
from gi_keras.data import arrays, frames, streams, tables
from gi_keras.data.streams import Stream
from gi_keras.data.tables import Table

# What a Keras model takes: one array or table, or a list or dict of them.
type ModelInputs = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]

DEFAULT_BATCH_SIZE = 32  # That of Keras.


class Rows(NamedTuple):
    """Validated arrays with equally many rows, in the order of a Keras batch."""

    x: Table
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None


def validate_array(
    data: ArrayLike, name: str = "x", feature_names: Sequence[str] | None = None
) -> Table:
    """Returns `data` as finite real numbers: an array, or a CSR table if `data` is sparse.

    Args:
        data: An array, SciPy sparse matrix, DataFrame or AnnData.
        name: The argument's name, for error messages.
        feature_names: The order into which named columns are put.
    """
    array = arrays.to_numeric_array(frames.extract_values(data, name, feature_names), name)
    columns = frames.get_column_names(data)
    arrays.check_finite(array, name, columns and (feature_names or columns))
    return array


def validate_rows(
    x: ArrayLike,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
) -> Rows:
    """Applies `validate_array` to each argument, and checks that their row counts agree."""
    y = frames.resolve_labels(x, y)
    rows = Rows(
        validate_array(x, "x", feature_names),
        None if y is None else tables.to_dense(validate_array(y, "y")),
        None if sample_weight is None else validate_array(sample_weight, "sample_weight"),
    )
    _check_row_counts("`x`, `y` and `sample_weight`", [part for part in rows if part is not None])
    return rows


def validate_batch(batch: Any, feature_names: Sequence[str] | None = None) -> tuple[Tensor, ...]:
    """Applies `validate_rows` to `x`, `(x, y)` or `(x, y, sample_weight)`, keeping its length."""
    parts = batch if isinstance(batch, tuple | list) else (batch,)
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(parts)
    return validate_rows(x, y, sample_weight, feature_names)[: len(parts)]


def validate_dense_batch(batch: Any, feature_names: Sequence[str] | None) -> tuple[Tensor, ...]:
    return keras.tree.map_structure(
        lambda part: None if part is None else tables.to_dense(part),
        validate_batch(batch, feature_names),
    )


def iterate_validated_rows(stream: Stream, feature_names: Sequence[str] | None) -> Iterator[Rows]:
    return (Rows(*validate_batch(batch, feature_names)) for batch in streams.iterate_stream(stream))


def validate_stream(stream: Stream, feature_names: Sequence[str] | None) -> Stream:
    """Returns a stream of the same type that validates each batch before yielding it."""
    if streams.is_tf_dataset(stream):
        return stream.map(_check_finite_in_graph)
    validate = partial(validate_dense_batch, feature_names=feature_names)
    if isinstance(stream, keras.utils.PyDataset):
        return streams.MappedPyDataset(stream, validate)
    return (validate(batch) for batch in stream)  # Keras takes a generator, but no `map`.


def validate_model_inputs(x: Any, feature_names: Sequence[str] | None = None) -> Tensor:
    """Validates any model's `ModelInputs`, which may be several arrays, and may be text."""
    is_sequence = isinstance(x, list | tuple) and all(hasattr(part, "shape") for part in x)
    if isinstance(x, dict) or (is_sequence and len(x)):
        x = keras.tree.map_structure(validate_model_inputs, x)
        _check_row_counts("All inputs", keras.tree.flatten(x))
        return x
    is_table = frames.is_frame(x) or frames.is_anndata(x) or scipy.sparse.issparse(x)
    if not is_table and isinstance(next(np.asarray(x).flat, 0), str | bytes):
        return np.asarray(x, object)
    return validate_array(x, "x", feature_names)


def validate_keras_arguments(
    arguments: dict[str, Any], feature_names: Sequence[str] | None
) -> dict[str, Any]:
    """Returns the arguments of `fit`, `evaluate` or `predict`, with their data validated."""
    x, y, sample_weight = (arguments.get(name) for name in Rows._fields)
    if streams.is_stream(x):
        validated = {"x": validate_stream(x, feature_names)}
    else:
        rows = validate_rows(x, y, sample_weight, feature_names)  # type: ignore[arg-type]
        validated = {name: part for name, part in rows._asdict().items() if name in arguments}
    if (validation_data := arguments.get("validation_data")) is not None:
        validate = validate_stream if streams.is_stream(validation_data) else validate_batch
        validated["validation_data"] = validate(validation_data, feature_names)
    return arguments | validated


def split_fit_rows(arguments: dict[str, Any]) -> tuple[Rows, Rows | None]:
    """Returns the training rows among `fit`'s arguments, and those of its `validation_split`."""
    rows = Rows._make(arguments.get(name) for name in Rows._fields)
    if arguments.get("validation_data") or not arguments.get("validation_split"):
        return rows, None
    row_count = int(rows.x.shape[0] * (1 - arguments["validation_split"]))
    return arrays.take_rows(rows, slice(row_count)), arrays.take_rows(rows, slice(row_count, None))


def stream_sparse_arguments(arguments: dict[str, Any], is_training: bool) -> dict[str, Any]:
    """Returns validated Keras arguments in which a stream of dense batches replaces sparse rows."""
    arguments, batch_size = dict(arguments), arguments.get("batch_size") or DEFAULT_BATCH_SIZE
    if scipy.sparse.issparse(arguments["x"]):
        rows, validation_rows = split_fit_rows(arguments)
        for name in ("y", "sample_weight", "validation_split"):
            arguments.pop(name, None)
        shuffle = is_training and arguments.get("shuffle", True)
        arguments["x"] = streams.DenseBatches(rows, batch_size, shuffle)
        if validation_rows is not None:
            arguments["validation_data"] = validation_rows
    validation_data = arguments.get("validation_data")
    if isinstance(validation_data, tuple) and scipy.sparse.issparse(validation_data[0]):
        batch_size = arguments.get("validation_batch_size") or batch_size
        arguments["validation_data"] = streams.DenseBatches(validation_data, batch_size, False)
    return arguments


def _check_row_counts(subject: str, parts: Sequence[Table]) -> None:
    if len(row_counts := {part.shape[0] for part in parts}) > 1:
        raise ValueError(f"{subject} must have as many rows. Received: {sorted(row_counts)}")


def _check_finite_in_graph(*parts: Tensor) -> tuple[Tensor, ...]:
    import tensorflow as tf

    return tuple(
        tf.debugging.check_numerics(part, f"`{name}` must be finite")
        if tf.is_tensor(part) and part.dtype.is_floating
        else part
        for part, name in zip(parts, Rows._fields, strict=False)
    )
