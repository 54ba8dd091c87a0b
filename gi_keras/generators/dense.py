"""The paper's generator."""

import itertools

from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.generators.base import GENERATORS
from gi_keras.generators.network import NetworkGenerator
from gi_keras.ops import count_features_and_channels, matmul_in_input_precision

# In float32: the weight, its gradient, and Adam's two moments.
_TRAINING_BYTES_PER_WEIGHT = 16


@GENERATORS.register("dense")
class DenseGenerator(NetworkGenerator):
    """One linear map from all features to all logits: `k d^2` weights."""

    hidden_units: tuple[int, ...] = ()

    def build_network(self, input_shape: Shape) -> None:
        self.feature_count, channel_count = count_features_and_channels(input_shape)
        if self.feature_count is None:
            raise ValueError(
                'The "dense" and "mlp" generators need rows of a fixed length: use "conv". '
                f"Received: input_shape={input_shape}"
            )
        # Only differences between logits matter, so two groups need one logit per feature.
        self.logits_per_feature = 1 if self.num_groups == 2 else self.num_groups
        self.input_width = self.feature_count * channel_count
        output_width = self.logits_per_feature * self.feature_count
        shapes = list(itertools.pairwise((self.input_width, *self.hidden_units, output_width)))
        _check_memory(sum(rows * columns for rows, columns in shapes), input_shape)
        self.kernels, self.biases = [], []
        for index, shape in enumerate(shapes):
            self.kernels.append(self.add_weight(shape, autocast=False, name=f"kernel_{index}"))
            self.biases.append(
                self.add_weight(shape[1:], "zeros", autocast=False, name=f"bias_{index}")
            )

    def compute_logits(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        dtype = self.compute_dtype if training else "float32"
        matmul = matmul_in_input_precision if training else ops.matmul
        x = ops.cast(ops.reshape(x, (-1, self.input_width)), dtype)
        for index, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = ops.relu(x) if index else x
            x = matmul(x, ops.cast(kernel, dtype)) + ops.cast(bias, dtype)
        logits = ops.reshape(x, (-1, self.logits_per_feature, self.feature_count))
        return ops.concatenate([-logits, logits], axis=1) if self.num_groups == 2 else logits


def _check_memory(weight_count: int, input_shape: Shape) -> None:
    import psutil

    required_bytes = weight_count * _TRAINING_BYTES_PER_WEIGHT
    if required_bytes > (total_bytes := psutil.virtual_memory().total):
        raise ValueError(
            f"The generator would have {weight_count:,} weights, and need "
            f"{required_bytes / 2**30:,.0f} GiB to train, where this machine has "
            f'{total_bytes / 2**30:,.0f} GiB. Use generator="auto": its size grows at most '
            f"linearly with the number of features. Received: input_shape={input_shape}"
        )
