"""Runs dense networks on a `GroupSummary` from which unused regimes are left out."""

from collections.abc import Sequence

import keras
from keras import ops

from gi_keras.backend.tensors import Tensor

# The leading block of a weight that a table's regimes use, by the `id` of the weight.
type UsedShapes = dict[int, tuple[int, ...]]


def apply_dense_layers(
    layers: Sequence[keras.layers.Dense], inputs: Tensor, output_count: int | None = None
) -> Tensor:
    """Applies `layers` in order, treating missing trailing columns of `inputs` as zeros.

    Networks have weights for every possible regime, and most tables have one. Slicing the
    kernels avoids multiplying by the zeros of the others.

    Args:
        layers: Built `Dense` layers.
        inputs: `(batch, width)`, at most as wide as the first layer expects.
        output_count: How many leading outputs of the last layer to compute. `None`: all.
    """
    for layer in layers:
        width = inputs.shape[1]
        units = output_count if output_count and layer is layers[-1] else layer.units
        if (width, units) == tuple(layer.kernel.shape):
            inputs = layer(inputs)
        else:
            inputs, kernel, bias = (
                ops.cast(tensor, layer.compute_dtype)
                for tensor in (inputs, layer.kernel[:width, :units], layer.bias[:units])
            )
            inputs = layer.activation(ops.matmul(inputs, kernel) + bias)
    return inputs
