"""The training mean and standard deviation of every feature."""

from typing import Any

import keras
import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.backend.variables import BooleanVariable
from gi_keras.ops import compute_masked_mean

_MAX_AVERAGED_BATCHES = 100
_MIN_SCALE = 1e-37


class Moments(keras.Layer):
    """Fixed by `adapt`; until then running averages, which follow a changing input.

    If the input has padding or no fixed length, all positions share their moments.
    Raw units are never squared: in float32 the square of 1e-25 is 0, and that of 1e25 infinite.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)

    def build(self, input_shape: Shape) -> None:
        def add_state(name: str, shape: Shape, initializer: str) -> keras.Variable:
            return self.add_weight(
                shape, initializer, trainable=False, autocast=False, aggregation="mean", name=name
            )

        _, feature_count, channel_count = input_shape
        self.axes = (0,) if feature_count else (0, 1)
        self.mean = add_state("mean", (1, feature_count or 1, channel_count), "zeros")
        self.deviation = add_state("deviation", (1, feature_count or 1, channel_count), "ones")
        self.batch_count = add_state("batches", (), "zeros")
        self.adapted = BooleanVariable("adapted")

    def adapt(self, features: np.ndarray) -> None:
        self.mean.assign(features.mean(self.axes, keepdims=True, dtype="float64"))
        self.deviation.assign(features.std(self.axes, keepdims=True, dtype="float64"))
        self.adapted.assign(1.0)

    def update(self, features: Tensor, present: Tensor = None) -> None:
        if self.adapted.is_true:
            return
        axes = self.axes if present is None else (0, 1)
        batch_count = ops.minimum(self.batch_count + 1, _MAX_AVERAGED_BATCHES)
        rate = (1 - self.adapted) / batch_count
        batch_mean = _compute_two_pass_mean(features, axes, present)
        batch_deviation = _compute_root_mean_square(features - batch_mean, axes, present)
        shift = batch_mean - self.mean
        previous = ops.sqrt(1 - rate) * ops.hypot(self.deviation, ops.sqrt(rate) * shift)
        self.deviation.assign(ops.hypot(previous, ops.sqrt(rate) * batch_deviation))
        self.mean.assign(self.mean + rate * shift)
        self.batch_count.assign(batch_count)

    def compute_channel_moments(self) -> tuple[Tensor, Tensor]:
        """Returns each channel's mean and standard deviation over all features, `(1, 1, c)`."""
        mean = _compute_two_pass_mean(self.mean, (1,))
        within_and_between = ops.concatenate([self.deviation, self.mean - mean], axis=1)
        scale = 2**0.5 * _compute_root_mean_square(within_and_between, (1,))
        # A constant channel varies only by rounding error, which must not be amplified.
        magnitude = ops.abs(mean)
        return mean, ops.where(scale > 1e-6 * magnitude, scale, 1 + magnitude)


def _compute_root_mean_square(
    tensor: Tensor, axes: tuple[int, ...], present: Tensor = None
) -> Tensor:
    scale = ops.max(ops.abs(tensor), axis=axes, keepdims=True) + _MIN_SCALE
    return scale * ops.sqrt(_compute_two_pass_mean(ops.square(tensor / scale), axes, present))


def _compute_two_pass_mean(tensor: Tensor, axes: tuple[int, ...], present: Tensor = None) -> Tensor:
    """`compute_masked_mean`, accurate to the last digit for a megapixel image with an offset."""
    # Without XLA, TensorFlow sums sequentially along any axis but the last.
    tensor, axes = ops.transpose(tensor, (2, 0, 1)), tuple(axis + 1 for axis in axes)
    present = None if present is None else ops.transpose(present, (2, 0, 1))
    estimate = compute_masked_mean(tensor, axes, present)
    correction = compute_masked_mean(tensor - estimate, axes, present)
    return ops.transpose(estimate + correction, (1, 2, 0))
