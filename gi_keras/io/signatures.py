"""The named inputs and outputs of an export's signatures."""

import itertools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from gi_keras.backend.tensors import Tensor
from gi_keras.model import GIModel


def infer_input_specs(model: keras.Model, example: Tensor) -> Tensor:
    """Returns a named `tf.TensorSpec` for each input, in the structure that `model` takes."""
    if isinstance(model, GIModel):
        inputs = keras.KerasTensor((None, *model.encoder.row_shape))
    elif isinstance(model, keras.Sequential):
        inputs = model.inputs[0]
    elif isinstance(model, keras.Function):
        inputs = model.input
    elif example is not None:
        inputs = keras.tree.map_structure(_to_symbolic, example)
    elif shape := (model.get_build_config() or {}).get("input_shape"):
        inputs = keras.tree.map_shape_structure(keras.KerasTensor, shape)
    else:
        raise ValueError(f"The model's inputs are not known: pass `example`. Received: {model}")
    leaves = keras.tree.flatten_with_path(inputs)

    def create_spec(path: tuple[str | int, ...], tensor: keras.KerasTensor) -> tf.TensorSpec:
        if len(leaves) == 1:
            name = "x"
        elif isinstance(path[-1], str):
            name = path[-1]
        else:
            name = tensor.name if isinstance(model, keras.Function) else f"x_{path[-1]}"
        return tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype, name)

    return keras.tree.pack_sequence_as(inputs, list(itertools.starmap(create_spec, leaves)))


def add_input_checks(function: Callable[[Tensor], Tensor], specs: Tensor) -> Callable[..., Tensor]:
    """Returns `function` on flat inputs, refusing NaN and shapes that a reshape would misread."""

    def check_tensor(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        tensor = tf.ensure_shape(tensor, spec.shape, name=f"shape_of_{tensor.op.name}")
        if not spec.dtype.is_floating:
            return tensor
        return tf.debugging.check_numerics(tensor, f"`{spec.name}` must be finite")

    def endpoint(*tensors: tf.Tensor) -> Tensor:
        inputs = keras.tree.pack_sequence_as(specs, tensors)
        return function(keras.tree.map_structure(check_tensor, inputs, specs))

    return endpoint


def name_outputs(prefix: str, outputs: Tensor) -> dict[str, tf.Tensor]:
    """Names one output `prefix`, and several `prefix_0` or `prefix_NAME`."""
    return {
        "_".join([prefix, *map(str, path)]): (
            tf.cast(tensor, "float32") if tensor.dtype.is_floating else tensor
        )
        for path, tensor in keras.tree.flatten_with_path(outputs)
    }


def _to_symbolic(array: np.ndarray) -> keras.KerasTensor:
    dtype = {"O": "string", "f": "float32"}.get(array.dtype.kind, array.dtype.name)
    return keras.KerasTensor(array.shape, dtype)
