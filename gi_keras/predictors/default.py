"""Chooses the default head by the type of the encoding."""

from typing import Any, Self

import keras
import numpy as np

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data.arguments import Config, deserialize_arguments, serialize_arguments
from gi_keras.grouping import FrozenEncoding, Grouping, GroupSummary, parse_grouping, summarize
from gi_keras.predictors.feature_head import FeatureHead
from gi_keras.predictors.summary_head import SummaryHead


@keras.saving.register_keras_serializable("gi_keras")
class DefaultPredictor(keras.Layer):
    """A `SummaryHead` where rows share their partitions, and a `FeatureHead` otherwise.

    Args:
        units: The number of outputs.
        activation: Of the outputs: a name, or a layer.
    """

    def __init__(self, units: int, activation: str | keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.units = units
        self.activation = activation

    def build(self, grouping_shape: Grouping, selection_shape: Shape, x_bar_shape: Shape) -> None:
        self.reads_summary_only = isinstance(parse_grouping(grouping_shape), FrozenEncoding)
        head_class = SummaryHead if self.reads_summary_only else FeatureHead
        self.network = head_class(
            self.units, grouping_shape, autocast=False, dtype=self.dtype_policy, name="network"
        )
        if isinstance(self.activation, keras.Layer):
            self.activation.build((None, self.units))

    def adapt(self, row_count: int) -> None:
        if self.reads_summary_only:
            self.network.row_count.assign(row_count)

    def shift_logits(self, offsets: np.ndarray) -> None:
        """Adds `offsets` to the outputs before the activation. Requires a `SummaryHead`."""
        bias = self.network.linear.bias
        bias.assign(keras.ops.convert_to_numpy(bias) + offsets.astype("float32"))

    def call(
        self,
        grouping: Grouping | GroupSummary,
        selection: Tensor,
        x_bar: Tensor,
        training: bool = False,
    ) -> Tensor:
        if self.reads_summary_only:
            outputs = self.network(summarize(grouping), selection, training=training)
        else:
            outputs = self.network(grouping, selection, x_bar, training=training)
        return keras.activations.get(self.activation)(outputs)

    def compute_output_shape(
        self, grouping_shape: Grouping, selection_shape: Shape, x_bar_shape: Shape
    ) -> Shape:
        return (selection_shape[0], self.units)

    def compute_output_spec(
        self, grouping: Grouping, selection: Tensor, x_bar: Tensor, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor((selection.shape[0], self.units), "float32")

    def get_config(self) -> Config:
        return super().get_config() | serialize_arguments(
            units=self.units, activation=self.activation
        )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**deserialize_arguments(config, "activation"))
