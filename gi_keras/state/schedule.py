"""The step count, and the temperature and noise that follow from it."""

import random
from typing import Any

import keras
from keras import ops

from gi_keras.backend import distribution
from gi_keras.backend.tensors import Shape, Tensor, sample_uniform
from gi_keras.data.arguments import validate_integer, validate_positive_number

_ANNEALING_STEPS = 1000


class Schedule(keras.Layer):
    """Counts a layer's training calls.

    The count is a weight, and the noise is a function of it. So a model restored from a
    checkpoint continues with exactly the temperature and noise that it would have had. A
    `SeedGenerator` does not give that: its state is not saved, and all replicas share it.
    """

    def __init__(self, temperature: float, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.final_temperature = validate_positive_number("temperature", temperature)
        # `keras.utils.set_random_seed` seeds `random`.
        self.seed = validate_integer("seed", random.randrange(2**30) if seed is None else seed, 0)

    def build(self, input_shape: Shape | None = None) -> None:
        self.step = self.add_weight(
            name="step",
            shape=(),
            dtype="int",
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
        )

    def advance(self) -> None:
        self.step.assign_add(1)

    def get_step_count(self) -> int:
        return int(ops.convert_to_numpy(self.step))

    def compute_decay(self, time_constant: float) -> Tensor:
        """Returns `exp(-step / time_constant)`."""
        return ops.exp(-ops.cast(self.step, "float32") / time_constant)

    def compute_temperature(self) -> Tensor:
        final = self.final_temperature
        return final + max(1 - final, 0) * self.compute_decay(_ANNEALING_STEPS)

    def sample_uniform(self, shape: Shape, stream: int) -> Tensor:
        """Returns noise strictly between 0 and 1, different for each step, stream and replica."""
        key = (self.seed + 7919 * stream) % 2**30 + 1_000_003 * distribution.get_replica_index()
        seed = ops.stack([ops.cast(key, "int32"), ops.cast(self.step, "int32")])
        return sample_uniform(shape, 1e-6, 1 - 1e-6, seed)
