"""Variables: a flag that is readable during tracing, and calls with substituted values."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import keras
import numpy as np

from gi_keras.backend.tensors import Tensor, is_tensorflow


class BooleanVariable(keras.Variable):
    """A weight of 0 or 1 that Python can also read while a step is traced."""

    # On JAX, `fit` empties every variable while it traces, so the value is mirrored here.
    _is_true = False

    def __init__(self, name: str) -> None:
        super().__init__("zeros", (), "float32", trainable=False, autocast=False, name=name)

    @property
    def is_true(self) -> bool:
        if not is_tensorflow():
            return self._is_true
        import tensorflow as tf

        # A TensorFlow checkpoint restores without `assign`, so the variable itself is read.
        # Private API: in a `StatelessScope` the public `value` is a traced tensor.
        with tf.init_scope():
            return self._value is not None and bool(self._value.numpy().any())

    def assign(self, value: Tensor) -> Tensor:
        with suppress(TypeError, NotImplementedError):  # Raised for a traced value.
            self._is_true = bool(np.asarray(value))
        return super().assign(value)


def call_with_values[Output](
    function: Callable[[], Output],
    variables: Sequence[keras.Variable],
    values: Sequence[Tensor],
) -> tuple[Output, dict[int, Tensor]]:
    """Calls `function` with `values` in place of `variables`, which stay unchanged.

    A variable whose value is `None` is read as usual. A value may be a leading block of its
    variable, if `function` reads no more than that.

    Returns:
        The output of `function`, and the values that it assigned, by index into `variables`.
    """
    with keras.StatelessScope(collect_losses=True) as scope:
        for variable, value in zip(variables, values, strict=True):
            if value is not None:
                # Private API: unlike the constructor, this undocumented method takes any shape.
                scope.add_update((variable, keras.ops.convert_to_tensor(value, variable.dtype)))
        initial_values = list(map(scope.get_current_value, variables))
        output = function()
    final_values = enumerate(map(scope.get_current_value, variables))
    return output, {i: value for i, value in final_values if value is not initial_values[i]}
