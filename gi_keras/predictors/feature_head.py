"""The default head where a network computes each row's groups."""

from typing import Any

import keras
from keras import layers, ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.grouping import Grouping, parse_grouping
from gi_keras.ops import flatten_positions, gather_group_values, get_position_shape

_CONVOLUTIONS_BY_RANK = {3: layers.Conv1D, 4: layers.Conv2D, 5: layers.Conv3D}
_MAX_FLATTENED_SIDE = 7


class FeatureHead(keras.Layer):
    """A small network on the selected features: convolutional, or dense on a table.

    Under the faithful objective it reads two inputs per feature, whether it is selected and its
    value if so. It then need not distinguish a selected value from the training mean.
    """

    def __init__(self, units: int, grouping_shape: Grouping, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shapes = parse_grouping(grouping_shape)
        channel_count = shapes.values[-1] + (shapes.objective == "faithful")
        self.row_shape = (*get_position_shape(shapes.inputs), channel_count)
        self.network = keras.Sequential(
            [
                keras.Input(self.row_shape),
                *self._create_convolutions(shapes.inputs),
                layers.Flatten(dtype=self.dtype_policy),
                layers.Dense(128, "relu", dtype=self.dtype_policy),
                layers.Dropout(0.3, dtype=self.dtype_policy),
                layers.Dense(units, dtype="float32"),
            ],
            name="network",
        )
        self.built = True

    def _create_convolutions(self, input_shape: Shape) -> list[keras.Layer]:
        """Returns none for a table; otherwise at least one, strided until no side exceeds 7."""
        convolutions: list[keras.Layer] = []
        side = max(get_position_shape(input_shape))
        while len(input_shape) > 2 and (side > _MAX_FLATTENED_SIDE or not convolutions):
            convolutions.append(
                _CONVOLUTIONS_BY_RANK[len(input_shape)](
                    filters=64 if convolutions else 32,
                    kernel_size=3 if convolutions else 5,
                    strides=2 if side > _MAX_FLATTENED_SIDE else 1,
                    padding="same",
                    data_format="channels_last",
                    activation="relu",
                    dtype=self.dtype_policy,
                )
            )
            side = -(-side // 2)
        return convolutions

    def call(
        self, grouping: Grouping, selection: Tensor, x_bar: Tensor, training: bool = False
    ) -> Tensor:
        encoding = parse_grouping(grouping)
        if encoding.objective == "faithful":
            gates = selection[..., None]
            group_inputs = ops.concatenate([gates, gates * encoding.scores], axis=2)
            features = gather_group_values(encoding.groups, group_inputs)
        else:
            features = flatten_positions(x_bar) / encoding.scale
        return self.network(ops.reshape(features, (-1, *self.row_shape)), training=training)
