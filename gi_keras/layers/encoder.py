"""Step one: split each row's features into groups, and give each group a value."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops
from numpy.typing import ArrayLike

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data import arguments
from gi_keras.data.arguments import Config
from gi_keras.data.frames import FeatureNames, resolve_labels
from gi_keras.data.labels import TaskType, encode_labels, encode_text_labels
from gi_keras.data.sampling import read_sample
from gi_keras.data.streams import Stream
from gi_keras.data.validation import Rows
from gi_keras.generators.base import GENERATORS, Generator, GeneratorContext
from gi_keras.generators.custom import CustomGenerator
from gi_keras.grouping import OBJECTIVES, Grouping, Objective
from gi_keras.ops import count_features_and_channels, flatten_positions
from gi_keras.partitions import TablePartitions
from gi_keras.state.fingerprints import Fingerprints
from gi_keras.state.moments import Moments
from gi_keras.state.schedule import Schedule


@keras.saving.register_keras_serializable("gi_keras")
class GroupEncoder(keras.Layer):
    """Assigns each feature to one of `k` groups, `G(x)`, and pools them, `z = G x / |G|`.

    In training a network's `G` is a Gumbel-Softmax sample whose temperature falls from 1. At
    inference it is one-hot and deterministic, as the mixture's always is. A feature is a column
    of a table, or a position in a sequence or image, whose channels share a group.
    Positions that a Keras mask marks as padding join no group.

    Args:
        num_groups: `k`.
        generator: What computes `G`: `"mixture"`, `"conv"`, `"dense"`, `"mlp"`, or a layer
            from the standardized input to logits `(batch, *positions, k)`. `"auto"` is `"conv"`
            for images and sequences, and for tables `"mixture"`, or `"mlp"` under `"joint"`.
        objective: `"faithful"` keeps the label's gradient from `G`; `"joint"` is the paper's.
            The selector and the decoder follow the encoder in this.
        temperature: The final temperature.
        seed: Seeds the training noise.
        feature_names: By default the columns of the DataFrame given to `adapt`.

    Input shape:
        `(batch, d)`, or `(batch, *positions, channels)`. With `"conv"` or your own
        generator, positions may have length `None`.

    Returns:
        A `Grouping`: a dict of tensors for `GroupSelector` and `GroupDecoder`.

    Example:

    >>> grouping = gi.GroupEncoder(num_groups=3)(np.random.rand(2, 8, 8, 1))
    >>> tuple(grouping["assignment"].shape), tuple(grouping["values"].shape)
    ((2, 3, 64), (2, 3, 1))
    """

    def __init__(
        self,
        num_groups: int,
        generator: str | keras.Layer = "auto",
        objective: Objective = "faithful",
        temperature: float = 0.1,
        seed: int | None = None,
        feature_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        # Raw units overflow half precision, so only the generator's network computes in it.
        super().__init__(**kwargs | {"autocast": False})
        self.num_groups = arguments.validate_integer("num_groups", num_groups, 2)
        self.objective = arguments.validate_choice("objective", objective, OBJECTIVES)
        arguments.validate_choice("generator", generator, ("auto", *GENERATORS), allow_layer=True)
        self.context = GeneratorContext(
            self.num_groups,
            self.objective,
            Schedule(temperature, seed, name="schedule"),
            Moments(name="moments"),
        )
        # The order of these assignments is the order of `weights`, which saved files depend on.
        self.generator_name = generator if isinstance(generator, str) else None
        if self.generator_name is None:
            self.generator: Generator = CustomGenerator(
                self.context, generator, name="generator", dtype=self.dtype_policy
            )
        self.schedule, self.moments = self.context.schedule, self.context.moments
        self.fingerprints = Fingerprints(name="fingerprints")
        self.features = FeatureNames(feature_names)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._check_build_shape(input_shape)
        self.row_shape = tuple(input_shape[1:])
        self.generator = self._resolve_generator(input_shape)
        self.generator.build((None, *self.row_shape))
        self.moments.built = True  # They have no weights unless the generator built them.
        self.fingerprints.build()
        self.schedule.build()

    def _resolve_generator(self, input_shape: Shape) -> Generator:
        if self.built or self.generator_name is None:
            return self.generator
        name = GENERATORS.resolve_name(
            self.generator_name, lambda cls: cls.is_default(input_shape, self.objective)
        )
        return GENERATORS[name](self.context, name="generator", dtype=self.dtype_policy)

    @property
    def is_adapted(self) -> bool:
        return self.built and self.generator.is_adapted

    def adapt(
        self,
        x: ArrayLike | Stream,
        y: ArrayLike | None = None,
        num_selected: int | None = None,
        *,
        task: TaskType | None = None,
    ) -> None:
        """Computes what is fixed before training, from a bounded sample of the rows.

        The mixture finds its partitions here, and requires this call. Other generators fix the
        training mean and the units, which otherwise are running averages.

        Args:
            x: An array or table of rows, or a stream of batches `x` or `(x, y)`.
            y: Labels, which may shape the mixture's partitions where correlation is not enough.
            num_selected: How many groups will be selected, if that is fixed.
            task: `"classification"` or `"regression"`. By default text and whole numbers are
                classes, unless most rows have a number of their own.
        """
        self.features.infer_from(x)
        labels = None if y is None else encode_text_labels(resolve_labels(x, y))
        self.adapt_to_sample(read_sample(x, labels, self.features.names), num_selected, task)

    def adapt_to_sample(
        self,
        sample: Rows,
        num_selected: int | None,
        task: TaskType | None,
        partitions: TablePartitions | None = None,
    ) -> None:
        """As `adapt`, for rows that are validated and sampled, and perhaps clustered already."""
        if not self.built:
            self.build((None, *sample.x.shape[1:]))
        self.check_shape(sample.x.shape)
        if partitions is None:
            labels = None if sample.y is None else encode_labels(sample.y, task)
            self.generator.adapt(sample.x, labels, num_selected)
        else:
            self.generator.assign_partitions(partitions)
        self.fingerprints.record_rows(sample.x)

    def call(self, x: Tensor, mask: Tensor = None, training: bool = False) -> Grouping:
        self.check_shape(x.shape)
        x, present = ops.cast(x, "float32"), None
        if _is_padding_mask(mask, x):
            x = ops.where(mask[..., None], x, 0.0)
            present = flatten_positions(ops.cast(mask[..., None], "float32"))
        if training:
            self.schedule.advance()
        return self.generator(x, present, training=training)

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        return self._resolve_generator(input_shape).compute_output_shape(input_shape)

    def compute_output_spec(
        self, x: Tensor, mask: Tensor = None, training: bool = False
    ) -> dict[str, keras.KerasTensor]:
        self.check_shape(x.shape)
        shapes = self.compute_output_shape(x.shape)
        if _is_padding_mask(mask, x):
            shapes["present"] = (*shapes["groups"], 1)
        return {
            name: keras.KerasTensor(shape, "int32" if name == "groups" else "float32")
            for name, shape in shapes.items()
        }

    def compute_mask(self, x: Tensor, previous_mask: Tensor) -> list[Tensor] | None:
        """Attaches the mask to the grouping's `inputs`, from which the decoder restores it."""
        if not _is_padding_mask(previous_mask, x):
            return None
        names = sorted([*self.compute_output_shape(x.shape), "present"])
        return [previous_mask if name == "inputs" else None for name in names]

    def check_shape(self, shape: Shape) -> None:
        lengths = zip(self.row_shape, shape[1:], strict=False)
        if len(shape) != 1 + len(self.row_shape) or any(n not in (None, m) for n, m in lengths):
            raise ValueError(
                f"Rows must have the shape that the model was built for, {self.row_shape}, "
                f"after the batch axis. Received: input_shape={tuple(shape)}"
            )

    def _check_build_shape(self, shape: Shape) -> None:
        if len(shape) < 2 or shape[-1] is None:
            raise ValueError(
                "The input needs a batch axis, and a last axis of known length: (batch, features) "
                f"or (batch, *positions, channels). Received: input_shape={tuple(shape)}"
            )
        feature_count, _ = count_features_and_channels(shape)
        self.features.check_count(feature_count, shape)
        if self.num_groups > (feature_count or self.num_groups):
            raise ValueError(
                f"`num_groups` cannot exceed the number of features, {feature_count}. "
                f"Received: num_groups={self.num_groups}, input_shape={tuple(shape)}"
            )

    def get_config(self) -> Config:
        return super().get_config() | self.get_arguments()

    def get_arguments(self) -> Config:
        """Returns the part of the config that `GroupBottleneck` and `GIModel` share."""
        return arguments.serialize_arguments(
            num_groups=self.num_groups,
            generator=self.generator_name or self.generator.network,
            objective=self.objective,
            temperature=self.schedule.final_temperature,
            seed=self.schedule.seed,
            feature_names=self.features.names,
        )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**arguments.deserialize_arguments(config, "generator"))


def _is_padding_mask(mask: Tensor, x: Tensor) -> bool:
    """A table's mask applies to whole rows, which the loss handles."""
    return mask is not None and len(mask.shape) == len(x.shape) - 1 > 1
