"""Step three: map the group values back to their features."""

from typing import Any, Self

import keras
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data import arguments
from gi_keras.data.arguments import Config
from gi_keras.grouping import FrozenEncoding, Grouping, LearnedEncoding, parse_grouping
from gi_keras.layers.recording import DecoderCall, report_decoder_call, substitute_selection
from gi_keras.ops import (
    compute_group_means,
    compute_group_sizes,
    compute_masked_mean,
    flatten_positions,
    gather_group_values,
    reshape_like,
)


@keras.saving.register_keras_serializable("gi_keras")
class GroupDecoder(keras.Layer):
    """Returns `x_bar = G' (z * s)`, or without a selection `x_hat = G' z`, in the units of `x`.

    An unselected feature takes its training mean, or 0 after a joint encoder. Padding is 0.
    The layer adds the reconstruction loss, from which the encoder learns its groups: the mean
    squared error of `x_hat`, over the variance of `x`.

    Args:
        reconstruction: `"mean"` gives each feature its group's mean and `"sum"` the sum. A
            layer maps the group means, shaped like `x`, to a better `x_hat`; it has no part in
            `x_bar`.
        add_reconstruction_loss: `False` leaves the loss to the caller: see `error`.

    Call arguments:
        grouping: From a `GroupEncoder`.
        selection: From a `GroupSelector`. Optional.

    Output shape:
        That of the encoder's input.

    Example:

    >>> x = keras.Input((8, 8, 1))
    >>> grouping = gi.GroupEncoder(num_groups=3)(x)
    >>> gi.GroupDecoder()(grouping, gi.GroupSelector(num_selected=1)(grouping)).shape
    (None, 8, 8, 1)
    """

    def __init__(
        self,
        reconstruction: str | keras.Layer = "mean",
        add_reconstruction_loss: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.reconstruction = arguments.validate_choice(
            "reconstruction", reconstruction, ("mean", "sum"), allow_layer=True
        )
        self.add_reconstruction_loss = add_reconstruction_loss
        self.supports_masking = True

    def build(self, grouping_shape: Grouping, selection_shape: Shape | None = None) -> None:
        shapes = parse_grouping(grouping_shape)
        if self.reconstruction == "sum" and isinstance(shapes, FrozenEncoding):
            raise ValueError(
                'A frozen generator such as "mixture" weights its features, so they have no '
                'plain sum. Received: reconstruction="sum"'
            )
        if isinstance(self.reconstruction, keras.Layer):
            row_shape = tuple(shapes.inputs[1:])
            outputs = self.reconstruction(keras.KerasTensor((None, *row_shape)))
            if tuple(outputs.shape[1:]) != row_shape:
                raise ValueError(
                    f"A reconstruction network must keep the shape of a row, {row_shape}. "
                    f"Received: shape={tuple(outputs.shape[1:])}"
                )

    def call(self, grouping: Grouping, selection: Tensor = None, training: bool = False) -> Tensor:
        if self.add_reconstruction_loss:
            self.add_loss(ops.mean(self.error(grouping, training)))
        gates = substitute_selection(selection)
        report_decoder_call(DecoderCall(self, grouping, selection))
        if selection is None:
            return self.reconstruct(grouping, training, gates)
        return self.decode_selected(grouping, gates, training)

    def reconstruct(
        self, grouping: Grouping, training: bool = False, selection: Tensor = None
    ) -> Tensor:
        """Returns `x_hat`. Its gradient reaches the generator, and no layer before the encoder.

        With a `selection`, only those groups are reconstructed.
        """
        encoding = parse_grouping(grouping)
        if selection is not None:
            x_hat = self.decode_selected(grouping, selection)
        elif training and isinstance(encoding, LearnedEncoding):
            x_hat = self._reconstruct_relaxed(encoding)
        else:
            values = self.reduce_groups(encoding.groups, ops.stop_gradient(encoding.values))
            x_hat = encoding.loading * gather_group_values(encoding.groups, values)
            x_hat += encoding.centre
        x_hat = reshape_like(x_hat, encoding.inputs)
        if isinstance(self.reconstruction, keras.Layer):
            return ops.cast(self.reconstruction(x_hat, training=training), "float32")
        return x_hat

    def _reconstruct_relaxed(self, encoding: LearnedEncoding) -> Tensor:
        """The offset is excluded from both matrix products: see `compute_group_means`."""
        assignment, offset = encoding.assignment, encoding.offset
        features = flatten_positions(encoding.inputs)
        means = compute_group_means(assignment, features, assignment.shape[1], offset)
        deviations = gather_group_values(assignment, self.reduce_groups(assignment, means) - offset)
        return deviations + (offset if encoding.present is None else offset * encoding.present)

    def error(self, grouping: Grouping, training: bool = False) -> Tensor:
        """Returns each row's reconstruction loss, `(batch,)`."""
        encoding = parse_grouping(grouping)
        residuals = flatten_positions(self.reconstruct(grouping, training) - encoding.inputs)
        squares = ops.square(residuals / encoding.scale)
        return compute_masked_mean(squares, (1, 2), encoding.present)[:, 0, 0]

    def decode_selected(
        self, grouping: Grouping, selection: Tensor, training: bool = False
    ) -> Tensor:
        """Returns `x_bar`. Under the faithful objective it uses exact groups, in training too."""
        encoding = parse_grouping(grouping)
        is_learned, is_joint = isinstance(encoding, LearnedEncoding), encoding.objective == "joint"
        assignment = encoding.groups
        if training and is_joint and isinstance(encoding, LearnedEncoding):
            assignment = encoding.assignment
        gates = ops.cast(selection, "float32")[..., None]
        # A frozen generator's scores are its values, plus the noise that a predictor trains on.
        values = self.reduce_groups(assignment, encoding.values if is_learned else encoding.scores)
        x_bar = encoding.loading * gather_group_values(assignment, gates * values)
        if not (is_learned and is_joint):  # There, both the centre and the fill value are 0.
            unselected = gather_group_values(assignment, 1 - gates)
            fill = 0.0 if is_joint else encoding.fill
            x_bar += (1 - unselected) * encoding.centre + unselected * fill
        return reshape_like(x_bar, encoding.inputs)

    def reduce_groups(self, assignment: Tensor, means: Tensor) -> Tensor:
        """Returns the value that represents each group: its mean, or its sum."""
        if self.reconstruction == "sum":
            return means * compute_group_sizes(assignment, means.shape[1])[..., None]
        return means

    def compute_mask(self, grouping: Grouping, previous_mask: Grouping) -> Tensor:
        return parse_grouping(previous_mask).inputs

    def compute_output_shape(
        self, grouping_shape: Grouping, selection_shape: Shape | None = None
    ) -> Shape:
        return tuple(parse_grouping(grouping_shape).inputs)

    def compute_output_spec(
        self, grouping: Grouping, selection: Tensor = None, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor(parse_grouping(grouping).inputs.shape, "float32")

    def get_config(self) -> Config:
        return super().get_config() | arguments.serialize_arguments(
            reconstruction=self.reconstruction,
            add_reconstruction_loss=self.add_reconstruction_loss,
        )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**arguments.deserialize_arguments(config, "reconstruction"))
