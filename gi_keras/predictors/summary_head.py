"""The default head where rows share their partitions."""

from typing import Any

import keras
from keras import layers, ops

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import Grouping, GroupSummary, get_summary_shape
from gi_keras.networks import UsedShapes, apply_dense_layers

# Coefficients of the squared weights in the loss, before division by the number of rows.
_DEEP_DECAY, _LINEAR_DECAY = 4.0, 0.5
_DEFAULT_ROW_COUNT = 10_000


class SummaryHead(keras.Layer):
    """A linear model plus a small network, on the selected scores: all that `x_bar` holds.

    Weight decay increases as rows get fewer, until on a few dozen only the linear model is left.
    Without decay the network fits noise, and the selector then learns to select noise.
    """

    def __init__(self, units: int, grouping_shape: Grouping, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = get_summary_shape(grouping_shape)
        width = self.shape.masked_width
        self.linear = layers.Dense(units, kernel_initializer="zeros", dtype="float32")
        self.linear.build((None, width))
        self.deep = [
            *(layers.Dense(64, "relu", dtype=self.dtype_policy) for _ in range(2)),
            layers.Dense(units, dtype="float32"),
        ]
        for layer in self.deep:
            layer.build((None, width))
            width = layer.units
        initializer = keras.initializers.Constant(_DEFAULT_ROW_COUNT)
        self.row_count = self.add_weight(
            (), initializer, trainable=False, autocast=False, name="num_rows"
        )
        self.built = True

    def get_used_shapes(self, regime_count: int) -> UsedShapes:
        width = self.shape._replace(regime_count=regime_count).masked_width
        return {id(layer.kernel): (width, layer.units) for layer in (self.linear, self.deep[0])}

    def call(self, summary: GroupSummary, selection: Tensor, training: bool = False) -> Tensor:
        if training:
            deep_norm = sum(map(_compute_squared_norm, self.deep))
            decay = _DEEP_DECAY * deep_norm + _LINEAR_DECAY * _compute_squared_norm(self.linear)
            self.add_loss(decay / self.row_count)
        inputs = summary.mask_group_values(selection)
        return apply_dense_layers([self.linear], inputs) + apply_dense_layers(self.deep, inputs)


def _compute_squared_norm(layer: layers.Dense) -> Tensor:
    return ops.sum(ops.square(layer.kernel))
