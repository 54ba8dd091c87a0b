"""Rows that a frozen generator has encoded once, so that training never reads their features."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from gi_keras.backend.tensors import Tensor
from gi_keras.data.streams import is_stream
from gi_keras.data.tables import Table
from gi_keras.data.validation import stream_sparse_arguments
from gi_keras.grouping import GroupSummary
from gi_keras.partitions import TablePartitions


class EncodedRows(NamedTuple):
    """All that a training step needs of `n` rows.

    Attributes:
        summary: Without noise, and with its penalty.
        noise_scale: `(n, k)`. See `FrozenGenerator.compute_noise_scale`.
        reconstruction_error: `(n,)`. It trains no weight, but is logged.
    """

    summary: GroupSummary
    noise_scale: Tensor
    reconstruction_error: Tensor

    @classmethod
    def from_table(cls, partitions: TablePartitions, x: Table, with_error: bool) -> Self:
        """Encodes `x` on the host. Without `with_error`, the reconstruction error is left at 0."""
        regime, values = partitions.encode(x)
        error = np.zeros(len(regime), "float32")
        if with_error:
            error = partitions.compute_reconstruction_error(x, regime, values)
        summary = partitions.summarize(regime, values, with_penalty=True)
        return cls(summary, partitions.noise[regime], error)


def fit_encoded(
    fit: Callable[..., keras.callbacks.History],
    arguments: dict[str, Any],
    encode: Callable[[Table], EncodedRows],
    generator: keras.Layer,
) -> keras.callbacks.History:
    """Calls Keras's `fit` with the validated `arguments`, after encoding the arrays among them.

    A stream may differ in each epoch, so its batches are encoded in the training step instead.
    So are arrays, from the epoch in which a callback changes the weights of `generator`.
    """
    x, callbacks = arguments["x"], arguments.get("callbacks") or []
    # A `CallbackList` is configured already, and cannot take the check.
    if is_stream(x) or isinstance(callbacks, keras.callbacks.CallbackList):
        return fit(**stream_sparse_arguments(arguments, is_training=True))
    callbacks = [*keras.tree.flatten(callbacks), _StaleEncodingCheck(generator)]
    encoded = {"x": encode(x), "callbacks": callbacks}
    if isinstance(validation_data := arguments.get("validation_data"), tuple):
        encoded["validation_data"] = (encode(validation_data[0]), *validation_data[1:])
    try:
        return fit(**arguments | encoded)
    except _StaleEncodingError as error:
        arguments = stream_sparse_arguments(arguments, is_training=True)
        return fit(**arguments | {"initial_epoch": error.epoch})


class _StaleEncodingError(Exception):
    """The generator's weights changed after the rows were encoded."""

    def __init__(self, epoch: int) -> None:
        super().__init__(f"The generator's weights changed before epoch {epoch}.")
        self.epoch = epoch


class _StaleEncodingCheck(keras.callbacks.Callback):
    """Detects that another callback, such as `BackupAndRestore`, has loaded other groups."""

    def __init__(self, generator: keras.Layer) -> None:
        super().__init__()
        self.generator = generator
        self.expected_weights = generator.get_weights()

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        pairs = zip(self.generator.get_weights(), self.expected_weights, strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            raise _StaleEncodingError(epoch)
