"""The three steps as one layer, for existing models."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops
from numpy.typing import ArrayLike

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data import arguments
from gi_keras.data.arguments import Config
from gi_keras.data.labels import TaskType
from gi_keras.data.streams import Stream
from gi_keras.grouping import Objective
from gi_keras.layers.decoder import GroupDecoder
from gi_keras.layers.encoder import GroupEncoder
from gi_keras.layers.selector import GroupSelector


@keras.saving.register_keras_serializable("gi_keras")
class GroupBottleneck(keras.Layer):
    """From `x` to `x_bar`: the layers after it see only the values of the selected groups.

    It adds its own losses and keeps its own schedule, so stock `compile` and `fit` train it.
    On a table, call `adapt` first. Padding joins no group, and the mask passes through. If
    its `trainable` is `False` it runs as at inference.

    Args:
        num_groups: `k`, the number of groups in each row.
        num_selected: See `GroupSelector`.
        generator: See `GroupEncoder`.
        objective: See `GroupEncoder`.
        temperature: The final temperature.
        seed: Seeds the training noise.
        feature_names: By default the columns of the DataFrame given to `adapt`.
        policy: See `GroupSelector`.

    Input shape:
        `(batch, d)`, or `(batch, *positions, channels)`. The output has the same.

    Example:

    >>> model = keras.Sequential()
    >>> model.add(keras.layers.Embedding(50, 8, mask_zero=True))
    >>> model.add(gi.GroupBottleneck(num_groups=2, num_selected=1))
    >>> model.add(keras.layers.GlobalAveragePooling1D())
    >>> gi.explain(model, np.array([[7, 3, 9, 0, 0]])).groups[0, 3:, 0]
    array([-1, -1], dtype=int32)
    """

    def __init__(
        self,
        num_groups: int,
        num_selected: int | None = None,
        generator: str | keras.Layer = "auto",
        objective: Objective = "faithful",
        temperature: float = 0.1,
        seed: int | None = None,
        feature_names: Sequence[str] | None = None,
        *,
        policy: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        dtype = self.dtype_policy
        self.encoder = GroupEncoder(
            num_groups,
            generator,
            objective,
            temperature,
            seed,
            feature_names,
            name="encoder",
            dtype=dtype,
        )
        seed = self.encoder.schedule.seed
        self.selector = GroupSelector(
            num_selected, temperature, seed, policy=policy, name="selector", dtype=dtype
        )
        arguments.check_num_selected(self.selector.num_selected, self.encoder.num_groups)
        self.decoder = GroupDecoder(name="decoder", dtype=dtype)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        grouping = self.encoder(keras.KerasTensor((None, *input_shape[1:])))
        self.decoder(grouping, self.selector(grouping))

    def adapt(
        self, x: ArrayLike | Stream, y: ArrayLike | None = None, *, task: TaskType | None = None
    ) -> None:
        """Finds a table's groups, from rows as this layer gets them. See `GroupEncoder.adapt`."""
        self.encoder.adapt(x, y, self.selector.num_selected, task=task)
        if not self.built:
            self.build((None, *self.encoder.row_shape))

    def call(self, x: Tensor, mask: Tensor = None, training: bool = False) -> Tensor:
        training = training and self.trainable
        grouping = self.encoder(x, mask=mask, training=training)
        selection = self.selector(grouping, training=training)
        return ops.cast(self.decoder(grouping, selection, training=training), _get_output_dtype(x))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def compute_output_spec(
        self, x: Tensor, mask: Tensor = None, training: bool = False
    ) -> keras.KerasTensor:
        self.encoder.check_shape(x.shape)
        return keras.KerasTensor(x.shape, _get_output_dtype(x))

    def get_config(self) -> Config:
        selector = {"num_selected": self.selector.num_selected, "policy": self.selector.policy_name}
        return super().get_config() | self.encoder.get_arguments() | selector

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**arguments.deserialize_arguments(config, "generator"))


def _get_output_dtype(x: Tensor) -> str:
    """Half precision is preserved, to match the surrounding layers."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    return dtype if dtype in ("float16", "bfloat16") else "float32"
