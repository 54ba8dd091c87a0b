"""The base class of generators that gradient descent trains."""

from abc import abstractmethod

import keras
import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data.sampling import densify_sample
from gi_keras.data.tables import Table
from gi_keras.generators.base import Generator
from gi_keras.grouping import Grouping, LearnedEncoding
from gi_keras.ops import (
    argmax_groups,
    compute_group_means,
    compute_group_sizes,
    compute_group_softmax,
    count_features_and_channels,
    flatten_positions,
    reshape_like,
    to_gumbel,
)

_MIN_OFFSET_DEVIATIONS = 8


class NetworkGenerator(Generator):
    """Standardizes the rows, samples `G` from a network's logits, and pools the group means.

    A subclass implements `build_network` and `compute_logits`.
    """

    is_frozen = False

    @abstractmethod
    def build_network(self, input_shape: Shape) -> None:
        """Creates the network's weights."""

    @abstractmethod
    def compute_logits(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        """Returns the logits `(b, k, d)` for standardized rows `x`, which have the input's shape.

        Under mixed precision, train in `compute_dtype` and infer in float32, so that the groups
        do not depend on how a device rounds.
        """

    def build(self, input_shape: Shape) -> None:
        self.build_network(input_shape)
        self.context.moments.build((None, *count_features_and_channels(input_shape)))

    @property
    def is_adapted(self) -> bool:
        return self.context.moments.adapted.is_true

    def adapt(self, x: Table, y: np.ndarray | None, num_selected: int | None) -> None:
        rows = densify_sample(x)
        self.context.moments.adapt(rows.reshape(len(rows), *count_features_and_channels(x.shape)))

    def get_adapted_weights(self) -> list[keras.Variable]:
        return self.context.moments.weights

    def call(self, x: Tensor, present: Tensor = None, training: bool = False) -> Grouping:
        moments, objective = self.context.moments, self.context.objective
        # Preceding layers get gradients through the values only. The reconstruction loss would
        # train them to output a constant, and the task loss to encode the label in the groups.
        inputs = ops.stop_gradient(x)
        if training and self.trainable:
            moments.update(flatten_positions(inputs), present)
        mean, scale = moments.compute_channel_moments()

        standardized = (flatten_positions(inputs) - mean) / scale
        standardized = reshape_like(standardized if present is None else standardized * present, x)
        logits = ops.cast(self.compute_logits(standardized, present, training), "float32")
        groups = argmax_groups(logits)
        if training:
            assignment = self._sample_relaxed_assignment(logits)
        else:
            assignment = ops.one_hot(groups, self.num_groups, axis=1, dtype="float32")
        if present is not None:
            groups = ops.where(present[..., 0] > 0, groups, -1)
            assignment *= ops.swapaxes(present, 1, 2)

        pooling = assignment if training and objective == "joint" else groups
        # Subtract only a large mean, since subtracting costs small features their precision.
        offset = ops.where(ops.abs(mean) > _MIN_OFFSET_DEVIATIONS * scale, mean, 0.0)
        means = compute_group_means(pooling, flatten_positions(x), self.num_groups, offset)
        sizes = compute_group_sizes(pooling, self.num_groups)
        return LearnedEncoding(
            objective=objective,
            inputs=inputs,
            groups=groups,
            assignment=assignment,
            values=ops.where(sizes[..., None] > 0, means, 0.0),
            scores=(means - mean) / scale,
            sizes=sizes,
            regime=ops.ones_like(sizes[:, :1]),
            offset=offset,
            centre=ops.zeros((1, 1, 1), "float32"),
            loading=ops.ones((1, 1, 1), "float32"),
            scale=scale,
            fill=ops.convert_to_tensor(moments.mean),
            present=present,
        ).to_grouping()

    def _sample_relaxed_assignment(self, logits: Tensor) -> Tensor:
        # The rows of a batch share their noise. Each still gets a true Gumbel-Softmax sample,
        # and independent noise would cost more than the rest of the step.
        schedule = self.context.schedule
        noise = to_gumbel(schedule.sample_uniform((1, *ops.shape(logits)[1:]), stream=0))
        return compute_group_softmax(logits, noise, 1 / schedule.compute_temperature())

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        b, k, (d, c) = input_shape[0], self.num_groups, count_features_and_channels(input_shape)
        return LearnedEncoding(
            objective=self.context.objective,
            inputs=tuple(input_shape),
            groups=(b, d),
            assignment=(b, k, d),
            values=(b, k, c),
            scores=(b, k, c),
            sizes=(b, k),
            regime=(b, 1),
            offset=(1, 1, c),
            centre=(1, 1, 1),
            loading=(1, 1, 1),
            scale=(1, 1, c),
            fill=(1, d or 1, c),
        ).to_grouping()
