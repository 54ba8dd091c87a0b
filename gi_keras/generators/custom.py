"""A user's layer as the generator."""

from typing import Any

import keras
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.generators.base import GeneratorContext
from gi_keras.generators.network import NetworkGenerator
from gi_keras.ops import count_features_and_channels, flatten_positions, get_position_shape


class CustomGenerator(NetworkGenerator):
    """Takes the logits from `network`, as `(batch, *positions, k)` or `(batch, k, d)`."""

    def __init__(self, context: GeneratorContext, network: keras.Layer, **kwargs: Any) -> None:
        super().__init__(context, **kwargs)
        self.network = network

    def build_network(self, input_shape: Shape) -> None:
        k, (d, _) = self.num_groups, count_features_and_channels(input_shape)
        output_shape = tuple(self.network(keras.KerasTensor(input_shape)).shape[1:])
        groups_last_shape = (*get_position_shape(input_shape), k)
        valid_shapes = [groups_last_shape] if d is None else [groups_last_shape, (k, d), (k * d,)]
        if output_shape not in valid_shapes:
            raise ValueError(
                "A generator must return one logit for each feature and group, in the shape "
                f"{' or '.join(map(str, valid_shapes))} per row. Received: shape={output_shape}"
            )
        self.has_groups_last = output_shape == groups_last_shape
        self.feature_count = d

    def compute_logits(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        logits = self.network(x, training=training)
        if self.has_groups_last:
            return ops.swapaxes(flatten_positions(logits), 1, 2)
        return ops.reshape(logits, (-1, self.num_groups, self.feature_count))
