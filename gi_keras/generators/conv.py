"""The generator for images and sequences."""

import keras
import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.generators.base import GENERATORS
from gi_keras.generators.network import NetworkGenerator
from gi_keras.grouping import Objective
from gi_keras.ops import (
    compute_group_means,
    compute_group_softmax,
    compute_masked_mean,
    flatten_positions,
)

_KMEANS_STEPS = 3


@GENERATORS.register("conv")
class ConvGenerator(NetworkGenerator):
    """A position's similarity to each group's prototype, plus a convolution of its neighbours.

    The groups that best reconstruct an image are the k-means clusters of its own pixels. So
    learned prototypes, shared by all images, take a few soft k-means steps within each one.
    The shared initialization keeps group indices stable across images: with one channel, they
    increase with brightness. The convolution starts at zero and learns the rest.
    """

    @classmethod
    def is_default(cls, input_shape: Shape, objective: Objective) -> bool:
        return len(input_shape) > 2

    def build_network(self, input_shape: Shape) -> None:
        if len(input_shape) not in (3, 4, 5):
            raise ValueError(
                'The "conv" generator needs sequences, images or volumes, with channels last. '
                f"Received: input_shape={input_shape}"
            )
        k, channel_count = self.num_groups, input_shape[-1]
        initializer = keras.initializers.RandomNormal(stddev=0.3 if channel_count > 1 else 0.0)
        kernel_shape = (*(3,) * (len(input_shape) - 2), channel_count, k)
        self.prototypes = self.add_weight(
            (k, channel_count), initializer, autocast=False, name="prototypes"
        )
        self.log_sharpness = self.add_weight((), "zeros", autocast=False, name="log_sharpness")
        self.kernel = self.add_weight(kernel_shape, "zeros", autocast=False, name="kernel")
        self.bias = self.add_weight((k, 1), "zeros", autocast=False, name="bias")

    def compute_logits(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        features = flatten_positions(x)
        features -= compute_masked_mean(features, (1,), present)
        features *= ops.rsqrt(compute_masked_mean(ops.square(features), (1, 2), present) + 1e-8)
        brightness = np.linspace(-1, 1, self.num_groups, dtype="float32")[:, None]
        prototypes = ops.ones_like(features[:, :1]) * (self.prototypes + brightness)
        for _ in range(_KMEANS_STEPS):
            assignment = compute_group_softmax(self._compute_similarity(prototypes, features))
            if present is not None:
                assignment *= ops.swapaxes(present, 1, 2)
            prototypes = compute_group_means(assignment, features, self.num_groups)
        dtype = self.compute_dtype if training else "float32"
        convolved = ops.conv(
            ops.cast(x, dtype),
            ops.cast(self.kernel, dtype),
            padding="same",
            data_format="channels_last",
        )
        convolved = ops.cast(ops.swapaxes(flatten_positions(convolved), 1, 2), "float32")
        return self._compute_similarity(prototypes, features) + convolved + self.bias

    def _compute_similarity(self, prototypes: Tensor, features: Tensor) -> Tensor:
        """Returns the negative squared distance, without the term that all groups share."""
        # Prototypes lie about 1/k apart, so k^2 keeps the borders equally sharp for any k.
        sharpness = ops.exp(self.log_sharpness) * self.num_groups**2 / features.shape[-1]
        products = ops.matmul(2 * sharpness * prototypes, ops.swapaxes(features, 1, 2))
        return products - sharpness * ops.sum(ops.square(prototypes), axis=2, keepdims=True)
