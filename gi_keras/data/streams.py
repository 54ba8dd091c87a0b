"""Streams: `tf.data.Dataset`, `PyDataset` and iterators, which yield batches."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import keras
import numpy as np

from gi_keras.data import arrays, tables
from gi_keras.data.tables import Table

# Importing TensorFlow to name `tf.data.Dataset` would break the other backends.
type Stream = Any


def is_stream(x: object) -> TypeGuard[Stream]:
    """Returns whether `x` yields batches, as opposed to holding rows."""
    return is_tf_dataset(x) or isinstance(x, Iterator | keras.utils.PyDataset)


def is_tf_dataset(x: object) -> bool:
    return hasattr(x, "as_numpy_iterator")


def count_batches(stream: Stream) -> int | None:
    """Returns the length of `stream`, or `None` if that is unknown or infinite."""
    if is_tf_dataset(stream):
        return count if (count := int(stream.cardinality())) >= 0 else None
    return stream.num_batches if isinstance(stream, keras.utils.PyDataset) else None


def is_infinite(stream: Stream) -> bool:
    """Returns whether `stream` declares that it never ends."""
    if is_tf_dataset(stream):
        import tensorflow as tf

        return bool(stream.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(stream, keras.utils.PyDataset) and stream.num_batches is None


def iterate_stream(stream: Stream) -> Iterator[Any]:
    """Returns an iterator over the batches of `stream`, on the host."""
    if is_tf_dataset(stream):
        return stream.as_numpy_iterator()
    if isinstance(stream, keras.utils.PyDataset):
        indices = itertools.count() if stream.num_batches is None else range(stream.num_batches)
        return map(stream.__getitem__, indices)
    return stream


class MappedPyDataset(keras.utils.PyDataset):
    """Applies `function` to each batch of `source`."""

    def __init__(self, source: keras.utils.PyDataset, function: Callable[[object], object]) -> None:
        super().__init__(source.workers, source.use_multiprocessing, source.max_queue_size)
        self.source = source
        self.function = function

    @property
    def num_batches(self) -> int | None:
        return self.source.num_batches

    def __getitem__(self, index: int) -> object:
        return self.function(self.source[index])

    def on_epoch_begin(self) -> None:
        self.source.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.source.on_epoch_end()


class DenseBatches(keras.utils.PyDataset):
    """Dense batches of `(x, y, sample_weight)` or its leading parts, where `x` is sparse."""

    def __init__(self, parts: tuple[Table | None, ...], batch_size: int, shuffle: bool) -> None:
        super().__init__()
        self.parts = keras.utils.pack_x_y_sample_weight(*parts)
        self.batch_size, self.shuffle = batch_size, shuffle
        self.order = np.arange(arrays.count_rows(self.parts))

    @property
    def num_batches(self) -> int:
        return math.ceil(len(self.order) / self.batch_size)

    def __getitem__(self, index: int) -> object:
        indices = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        batch = keras.tree.map_structure(tables.to_dense, arrays.take_rows(self.parts, indices))
        return batch if isinstance(batch, tuple) else (batch,)

    def on_epoch_begin(self) -> None:
        if self.shuffle:
            # As Keras's own array adapter does, so that `set_random_seed` fixes the order.
            np.random.shuffle(self.order)  # noqa: NPY002
