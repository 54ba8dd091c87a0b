"""Runs a function of a model on batches of rows, outside Keras's own loops."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence

import keras
import numpy as np
from keras import ops

from gi_keras.backend import compilation
from gi_keras.backend.tensors import Tensor, is_tensorflow
from gi_keras.backend.variables import call_with_values
from gi_keras.data.arrays import count_rows, take_rows
from gi_keras.data.tables import to_dense

_MAX_BATCH_ROWS, _MAX_BATCH_ELEMENTS = 4096, 2**21


class ModelFunction[Metadata]:
    """`function(x)`, compiled, on the weights that `model` has when this object is created.

    A model may define `get_architecture_key()` to share compiled functions with its equals.

    Args:
        model: The model whose weights `function` reads.
        key: Identifies `function` among the functions of `model`.
        function: Returns a structure of tensors, and Python metadata.
        allow_xla: `False` avoids XLA's compilation time on TensorFlow, for a single pass.
        variables: Those that `function` reads, if that is not all of the model's.
    """

    metadata: Metadata

    def __init__(
        self,
        model: keras.Model,
        key: Hashable,
        function: Callable[[Tensor], tuple[Tensor, Metadata]],
        allow_xla: bool = True,
        variables: Sequence[keras.Variable] | None = None,
    ) -> None:
        architecture = getattr(model, "get_architecture_key", lambda: None)()
        self.key = (key, architecture or weakref.ref(model))
        self.function = function
        self.use_xla = allow_xla and bool(model.jit_compile)
        self.is_eager = model.run_eagerly or not (is_tensorflow() or model.jit_compile)
        self.variables = model.variables if variables is None else variables
        self.values = [ops.convert_to_tensor(variable.value) for variable in self.variables]

    def detach_values(self) -> None:
        """Copies the values, which further training would change, or on JAX delete."""
        self.values = [ops.copy(value) for value in self.values]

    def __call__(self, x: Tensor) -> Tensor:
        """Returns the outputs for the batch `x` as arrays, and sets `metadata`."""

        def run(values: list[Tensor], batch: list[Tensor]) -> tuple[Tensor, Metadata]:
            (outputs, metadata), updates = call_with_values(
                lambda: self.function(keras.tree.pack_sequence_as(x, batch)), self.variables, values
            )
            return (outputs, updates), metadata

        paths, batch = zip(*keras.tree.flatten_with_path(x), strict=True)
        batch = tuple(map(to_dense, batch))
        if self.is_eager:
            result = run(self.values, list(map(ops.convert_to_tensor, batch)))
        else:
            key = (self.key, paths)
            result = compilation.call_compiled(key, run, self.values, list(batch), self.use_xla)
        (outputs, updates), self.metadata = result
        for index, value in updates.items():  # Such as the seed of a layer that samples noise.
            self.variables[index].assign(value)
            self.values[index] = value
        return compilation.to_numpy(outputs)

    def run_in_batches(self, x: Tensor, batch_size: int | None = None) -> Tensor:
        """Returns the outputs for all rows of `x`, an array or a structure of arrays."""
        batch_size = batch_size or get_batch_size(x)
        starts = range(0, count_rows(x), batch_size)
        batches = (take_rows(x, slice(start, start + batch_size)) for start in starts)
        return _concatenate_batches(map(self, batches), count_rows(x))


def get_batch_size(x: Tensor) -> int:
    """Returns how many rows of `x`, a structure of arrays, to run at once."""
    row_size = max(math.prod(keras.tree.flatten(x)[0].shape[1:]), 1)
    return int(np.clip(_MAX_BATCH_ELEMENTS // row_size, 1, _MAX_BATCH_ROWS))


def _concatenate_batches(batches: Iterable[Tensor], row_count: int) -> Tensor:
    result, start = None, 0
    for batch in batches:
        if result is None:
            result = keras.tree.map_structure(
                lambda array: np.empty((row_count, *array.shape[1:]), array.dtype), batch
            )
        stop = start + count_rows(batch)
        for target, array in zip(*map(keras.tree.flatten, (result, batch)), strict=True):
            target[start:stop] = array
        start = stop
    if result is None:
        raise ValueError("`x` must hold at least one row. Received none")
    return result
