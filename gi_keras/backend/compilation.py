"""A cache of compiled pure functions, so that models of one architecture are traced once.

Keras traces its step functions again for each model, which takes longer than a table takes to
train, and TensorFlow then warns about retracing. A function that receives the weights as
arguments serves every model of its architecture, and keeps none of them alive.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache

import keras

from gi_keras.backend.tensors import Tensor, is_tensorflow

_MAX_CACHED_FUNCTIONS = 24


@dataclass
class _CacheEntry:
    compiled: Callable[..., Tensor] | None = None
    metadata: object = None


@lru_cache(_MAX_CACHED_FUNCTIONS)
def _get_cache_entry(key: Hashable) -> _CacheEntry:
    return _CacheEntry()


def call_compiled[Metadata](
    key: Hashable,
    function: Callable[[list[Tensor], list[Tensor]], tuple[Tensor, Metadata]],
    state: list[Tensor],
    batch: list[Tensor],
    use_xla: bool,
) -> tuple[Tensor, Metadata]:
    """Returns `function(state, batch)`, tracing it only if `key` or an argument's type is new.

    Args:
        key: Identifies everything that `function` depends on, other than its arguments.
        function: Returns a structure of tensors, and Python metadata that is kept from the trace.
        state: Tensors or arrays of fixed shapes.
        batch: Tensors or arrays whose first axis may vary between calls.
        use_xla: Whether TensorFlow compiles the graph with XLA. JAX always does.
    """
    if is_tensorflow():
        import tensorflow as tf

        state, batch = ([tf.convert_to_tensor(value) for value in part] for part in (state, batch))
        signature: Tensor = (
            *((tuple(value.shape), value.dtype) for value in state),
            *(((None, *value.shape[1:]), value.dtype) for value in batch),
        )
    else:
        import jax

        state, batch = ([jax.numpy.asarray(value) for value in part] for part in (state, batch))
        signature = tuple((value.shape, value.dtype, value.sharding) for value in state + batch)

    entry, state_count = _get_cache_entry((key, signature, use_xla)), len(state)
    if entry.compiled is None:

        def trace(*values: Tensor) -> Tensor:
            outputs, entry.metadata = function([*values[:state_count]], [*values[state_count:]])
            return outputs

        if is_tensorflow():
            specs = [tf.TensorSpec(shape, dtype) for shape, dtype in signature]
            traced = tf.function(trace, autograph=False, jit_compile=use_xla)
            entry.compiled = traced.get_concrete_function(*specs)
        else:
            entry.compiled = jax.jit(trace).lower(*state, *batch).compile()
    return entry.compiled(*state, *batch), entry.metadata  # type: ignore[return-value]


def to_numpy(tensors: Tensor) -> Tensor:
    """Returns a structure of tensors as the same structure of arrays."""
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)
