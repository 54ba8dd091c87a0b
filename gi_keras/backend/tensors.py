"""Tensor types, and tensor operations that `keras.ops` lacks."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

# Keras has no type that covers the tensors of all backends and their symbolic placeholders.
type Tensor = Any
# An axis length is an `int`, `None` where it is unknown, or a scalar tensor from `ops.shape`.
type Shape = tuple[Any, ...]


def is_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"


def is_xla_context() -> bool:
    """Returns whether XLA will compile the operations that are being traced."""
    if not is_tensorflow():
        return True
    import tensorflow as tf

    # Private API: TensorFlow has no public way to ask.
    return tf.__internal__.get_enclosing_xla_context() is not None


def sample_uniform(shape: Shape, low: float, high: float, seed: Tensor) -> Tensor:
    """Returns float32 uniform noise that is a pure function of `seed`, two int32 values."""
    return keras.random.uniform(shape, low, high, "float32", seed=_ConstantSeed(seed))


class _ConstantSeed(keras.random.SeedGenerator):
    """Private API: `keras.random` accepts a tensor seed only from a `SeedGenerator`'s `next`."""

    def __init__(self, seed: Tensor) -> None:
        self.seed = seed

    def next(self, ordered: bool = True) -> Tensor:
        return self.seed if is_tensorflow() else ops.cast(self.seed, "uint32")


def compute_gradient[Auxiliary](
    function: Callable[[Tensor], tuple[Tensor, Auxiliary]], parameters: Tensor
) -> tuple[Tensor, Auxiliary]:
    """Returns the gradient of the first output of `function(parameters)`, and its second output."""
    if not is_tensorflow():
        import jax

        return jax.grad(function, has_aux=True)(parameters)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(parameters)
        loss, auxiliary = function(parameters)
    return tape.gradient(loss, parameters), auxiliary
