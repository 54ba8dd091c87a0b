"""The generator interface and its registry."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data.tables import Table
from gi_keras.grouping import Encoding, Grouping, Objective
from gi_keras.ops import to_logistic
from gi_keras.partitions import TablePartitions
from gi_keras.registry import Registry
from gi_keras.state.moments import Moments
from gi_keras.state.schedule import Schedule

_LOGISTIC_DEVIATION = math.pi / math.sqrt(3)


@dataclass(frozen=True)
class GeneratorContext:
    """What an encoder shares with its generator.

    Saved files have `schedule` and `moments` under the encoder. Inside a dataclass, Keras does
    not also track them under the generator.
    """

    num_groups: int
    objective: Objective
    schedule: Schedule
    moments: Moments


class Generator(keras.Layer, ABC):
    """Computes a `Grouping` from float32 rows in raw units.

    Subclass `NetworkGenerator` for groups that gradient descent learns, or `FrozenGenerator`
    for groups that `adapt` fixes.
    """

    # Whether training leaves the groups unchanged, so that rows can be encoded once.
    is_frozen: ClassVar[bool]
    # Whether `read_partitions` returns any.
    has_partitions: ClassVar[bool] = False

    def __init__(self, context: GeneratorContext, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.context = context
        self.num_groups = context.num_groups

    @classmethod
    def is_default(cls, input_shape: Shape, objective: Objective) -> bool:
        """Returns whether `generator="auto"` means this class. Exactly one must claim an input."""
        return False

    @property
    @abstractmethod
    def is_adapted(self) -> bool:
        """Whether `adapt` has run, here or on the model that the weights came from."""

    @abstractmethod
    def adapt(self, x: Table, y: np.ndarray | None, num_selected: int | None) -> None:
        """Sets the weights that are fixed before training, from a validated sample.

        A wide table may be sparse: see `densify_sample`. `y` is from `encode_labels`.
        """

    def read_partitions(self) -> TablePartitions | None:
        """Returns a copy of the partitions that a table's rows share, if there are such."""
        return None

    @abstractmethod
    def get_adapted_weights(self) -> list[keras.Variable]:
        """Returns the weights that `adapt` sets. An export stores them as constants."""

    @abstractmethod
    def call(self, x: Tensor, present: Tensor = None, training: bool = False) -> Grouping:
        """Encodes `x`. If it has padding, that is zeroed, and `present` `(b, d, 1)` is 0 there."""

    @abstractmethod
    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        """Returns the shape of each tensor from `call`, except `present`."""

    def compute_mask(self, x: Tensor, previous_mask: Tensor) -> None:
        return None  # The encoder propagates the mask.


class FrozenGenerator(Generator):
    """A generator whose groups `adapt` fixes. Training can only add noise to its scores."""

    is_frozen = True

    @abstractmethod
    def encode(self, x: Tensor, present: Tensor = None) -> Encoding:
        """Returns the encoding of `x` at inference."""

    def compute_noise_scale(self, encoding: Encoding) -> Tensor:
        """Returns the standard deviation `(b, k)` of the noise that training adds to the scores."""
        return ops.zeros_like(encoding.sizes)

    def add_noise(self, scores: Tensor, noise_scale: Tensor) -> Tensor:
        uniform = self.context.schedule.sample_uniform(ops.shape(noise_scale), stream=0)
        noise = noise_scale * (to_logistic(uniform) / _LOGISTIC_DEVIATION)
        return scores + ops.expand_dims(noise, 2)

    def call(self, x: Tensor, present: Tensor = None, training: bool = False) -> Grouping:
        if not self.is_adapted:
            raise ValueError(
                "This generator finds its groups before training: call `adapt(x)` on the layer "
                "first. `GIModel.fit` does that itself."
            )
        encoding = self.encode(x, present)
        if training:
            scores = self.add_noise(encoding.scores, self.compute_noise_scale(encoding))
            encoding = replace(encoding, scores=scores)
        return encoding.to_grouping()


GENERATORS = Registry[Generator]()
