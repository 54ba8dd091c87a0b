"""The whole method as one Keras model."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import scipy.sparse
from keras import ops
from numpy.typing import ArrayLike

from gi_keras import model_checks
from gi_keras.backend import distribution
from gi_keras.backend.models import ForwardCache, PatchedModel, is_validation_call
from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.backend.variables import call_with_values
from gi_keras.data import arguments, sampling
from gi_keras.data.arguments import Config
from gi_keras.data.streams import Stream
from gi_keras.data.tables import Table
from gi_keras.data.validation import Rows, stream_sparse_arguments, validate_keras_arguments
from gi_keras.explanation.explainer import explain
from gi_keras.explanation.result import Explanation
from gi_keras.grouping import Grouping, GroupSummary, Objective, parse_grouping, summarize
from gi_keras.inference import ModelFunction
from gi_keras.layers.decoder import GroupDecoder
from gi_keras.layers.encoder import GroupEncoder
from gi_keras.layers.recording import substitute_selection
from gi_keras.layers.selector import GroupSelector
from gi_keras.partitions import TablePartitions
from gi_keras.predictors.default import DefaultPredictor
from gi_keras.training import batches, default_fit, losses
from gi_keras.training.encoded_rows import EncodedRows, fit_encoded
from gi_keras.training.subsets import mix_in_random_subsets


class ForwardResult(NamedTuple):
    """What one forward pass provides to the loss."""

    outputs: Tensor
    reconstruction_error: Tensor
    grouping: Grouping | GroupSummary
    training: bool


@keras.saving.register_keras_serializable("gi_keras")
class GIModel(PatchedModel):
    """Groups each row's features, selects groups, and predicts from those alone.

    The loss is `reconstruction_loss + lambda * task_loss`, and both terms are logged. Lambda
    is 15 under `"joint"` and 1 otherwise, times `compile`'s `loss_weights`.

    Args:
        num_groups: `k`, the number of groups in each row.
        num_selected: Exactly this many groups per row. `None`: as many as the row needs.
        num_classes: Builds a default predictor, which returns class probabilities.
        predictor: Instead, any Keras model with one output. It is given `x_bar`, in the shape
            and units of `x`. If its `trainable` is `False` it runs as at inference, and no
            weight of it changes. With neither, the model only groups: `fit(x)` needs no labels and
            `predict` returns `x_hat`.
        generator: See `GroupEncoder`.
        objective: `"faithful"`, under which the prediction owes nothing to unselected values,
            or `"joint"`, the paper's.
        reconstruction: See `GroupDecoder`.
        temperature: The final temperature of the relaxed groups.
        seed: Seeds the sampling noise. `keras.utils.set_random_seed` seeds the weights too.
        feature_names: Of a table's columns. By default those of the first DataFrame fitted on.
            Later DataFrames are matched to them by name.
        policy: See `GroupSelector`.

    Example:

    >>> x, y = np.random.rand(64, 8, 8, 1), np.arange(64) % 2
    >>> model = gi.GIModel(num_groups=2, num_selected=1, num_classes=2)
    >>> model.compile("adam", "sparse_categorical_crossentropy")
    >>> sorted(model.fit(x, y, verbose=0).history)
    ['loss', 'reconstruction_loss', 'task_loss']
    >>> model.explain(x).mask.shape
    (64, 8, 8, 1)
    """

    def __init__(
        self,
        num_groups: int,
        num_selected: int | None = None,
        num_classes: int | None = None,
        predictor: keras.Layer | None = None,
        generator: str | keras.Layer = "auto",
        objective: Objective = "faithful",
        reconstruction: str | keras.Layer = "mean",
        temperature: float = 0.1,
        seed: int | None = None,
        feature_names: Sequence[str] | None = None,
        *,
        policy: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        model_checks.check_task(num_selected, num_classes, predictor)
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
        if num_classes is not None:
            num_classes = arguments.validate_integer("num_classes", num_classes, 2)
            predictor = DefaultPredictor(num_classes, "softmax", name="predictor", dtype=dtype)
        # Both are `None` in a model that only groups.
        self.selector: keras.Layer = None
        if predictor is not None:
            seed = self.encoder.schedule.seed
            self.selector = GroupSelector(
                num_selected, temperature, seed, policy=policy, name="selector", dtype=dtype
            )
            arguments.check_num_selected(self.selector.num_selected, self.encoder.num_groups)
        self.decoder: keras.Layer = GroupDecoder(
            reconstruction, add_reconstruction_loss=False, name="decoder", dtype=dtype
        )
        self.predictor: keras.Layer = predictor
        self.num_classes = num_classes
        self.reconstruction_tracker = keras.metrics.Mean("reconstruction_loss", "float32")
        if predictor is not None:
            self.task_tracker = keras.metrics.Mean("task_loss", "float32")
        self._forward_cache = ForwardCache[ForwardResult]()

    @property
    def feature_names(self) -> list[str] | None:
        return self.encoder.features.names

    def build(self, input_shape: Shape) -> None:
        input_shape = (None, *input_shape[1:])
        model_checks.warn_if_channels_are_missing(input_shape)
        grouping = self.encoder(keras.KerasTensor(input_shape))
        if self.predictor is None:
            self.decoder(grouping)
            return
        selection = self.selector(grouping)
        x_bar = self.decoder(grouping, selection)
        outputs = self.predictor(*self._get_predictor_inputs(grouping, selection, x_bar))
        if keras.tree.is_nested(outputs):
            raise ValueError(f"`predictor` must have one output. Received: outputs={outputs}")

    def call(self, x: Tensor | EncodedRows, training: bool = False) -> Tensor:
        self._forward_cache.result = self._run_forward(x, training)
        return self._forward_cache.result.outputs

    def _run_forward(self, x: Tensor | EncodedRows, training: bool) -> ForwardResult:
        grouping: Grouping | GroupSummary
        if isinstance(x, EncodedRows):
            grouping, error = x.summary, x.reconstruction_error
            if training:
                self.encoder.schedule.advance()
                scores = self.encoder.generator.add_noise(grouping.scores, x.noise_scale)
                grouping = grouping._replace(scores=scores)
        else:
            grouping = self.encoder(x, training=training)
            error = self.decoder.error(grouping, training)
        if self.predictor is None:
            outputs = self.decoder(grouping, training=training)
        else:
            selection = self.selector(grouping, training=training, has_task=True)
            if training and self.encoder.generator.is_frozen:
                selection = mix_in_random_subsets(
                    summarize(grouping), selection, self.encoder.schedule
                )
            selection = substitute_selection(selection)
            decode = partial(self.decoder, training=training)
            inputs = self._decode_for_predictor(grouping, selection, decode)
            outputs = self.predictor(*inputs, training=training and self.predictor.trainable)
        return ForwardResult(outputs, error, grouping, training)

    def predict_from_summary(self, summary: GroupSummary, selection: Tensor) -> Tensor:
        """Returns the outputs at inference for any `selection`. Requires `can_encode_once()`."""
        return self.predictor(summary, selection, None, training=False)

    def _decode_for_predictor(
        self, grouping: Grouping | GroupSummary, selection: Tensor, decode: Callable[..., Tensor]
    ) -> list[Tensor]:
        x_bar = None if isinstance(grouping, GroupSummary) else decode(grouping, selection)
        return self._get_predictor_inputs(grouping, selection, x_bar)

    def _get_predictor_inputs(
        self, grouping: Grouping | GroupSummary, selection: Tensor, x_bar: Tensor
    ) -> list[Tensor]:
        is_default = isinstance(self.predictor, DefaultPredictor)
        return [grouping, selection, x_bar] if is_default else [x_bar]

    def _predict_statelessly(self, grouping: Grouping | GroupSummary, selection: Tensor) -> Tensor:
        """Discards the losses that the predictor adds, which would otherwise count twice."""
        inputs = self._decode_for_predictor(grouping, selection, self.decoder.decode_selected)
        variables = self.predictor.variables
        values = [variable.value for variable in variables]
        predict = partial(self.predictor, *inputs, training=False)
        return call_with_values(predict, variables, values)[0]

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        forward = self._forward_cache.pop()
        if forward is None or forward.outputs is not y_pred:  # It did not follow `call`.
            forward = self._run_forward(x, training=False)._replace(outputs=y_pred)
        loss = self._compute_objective(forward, y, sample_weight)
        errors = losses.apply_sample_weight(forward.reconstruction_error, sample_weight)
        self.reconstruction_tracker.update_state(errors)
        if self.predictor is not None:
            task_losses = losses.compute_row_losses(self.loss, y, y_pred)
            self.task_tracker.update_state(losses.apply_sample_weight(task_losses, sample_weight))
        return loss

    def compute_training_loss(self, x: Tensor | EncodedRows, y: Tensor) -> Tensor:
        """Returns the loss of one training step of `fit`, without updating the metrics."""
        return self._compute_objective(self._run_forward(x, training=True), y, sample_weight=None)

    def _compute_objective(
        self, forward: ForwardResult, y: Tensor, sample_weight: Tensor
    ) -> Tensor:
        loss = ops.mean(losses.apply_sample_weight(forward.reconstruction_error, sample_weight))
        if self.predictor is None:
            return sum(self.losses, loss) / distribution.get_replica_count()
        if y is None or self.loss is None:
            raise ValueError(
                "A model with a predictor needs labels `y` and a `loss` in `compile`. To only "
                f"group, leave out `num_classes` and `predictor`. Received: loss={self.loss!r}"
                + (", and no labels" if y is None else "")
            )
        task_loss = super().compute_loss(None, y, forward.outputs, sample_weight)
        if forward.training:
            row_count = losses.count_task_rows(
                self.encoder.num_groups, self.encoder.generator.is_frozen
            )
            task_rows = losses.create_task_rows(
                forward.grouping, y, sample_weight, row_count, self.loss, self._predict_statelessly
            )
            loss += self.selector.policy.compute_loss(task_rows)
        # Keras scales `task_loss` by the number of replicas itself.
        loss /= distribution.get_replica_count()
        return loss + losses.TASK_WEIGHTS[self.encoder.objective] * task_loss

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As `keras.Model.fit`. The first call adapts the model to a sample of the rows.

        With the mixture and the default predictor, arrays are encoded once, and each step then
        reads only their `k` group values. A first call that is too short for the selector to
        converge then starts with the 1,000 to 4,000 steps that the estimators would take.
        """
        fit_arguments = arguments.bind_arguments(keras.Model.fit, args, kwargs)
        if not self.encoder.is_adapted:
            self.encoder.features.infer_from(fit_arguments.get("x"))
        fit_arguments = self._validate_arguments(fit_arguments)
        if self.compiled and (not self.encoder.is_adapted or self._can_pretrain()):
            sample = sampling.sample_fit_arguments(fit_arguments, self.feature_names)
            if not self.encoder.is_adapted:
                self.adapt_to_sample(sample)
            sample = default_fit.combine_weights(sample, fit_arguments.get("class_weight"))
            verbose = fit_arguments.get("verbose", "auto") in ("auto", 1)
            self.pretrain(sample, verbose, default_fit.count_planned_steps(fit_arguments))
        if self.can_encode_once():
            return fit_encoded(super().fit, fit_arguments, self.encode_rows, self.encoder.generator)
        return super().fit(**stream_sparse_arguments(fit_arguments, is_training=True))

    def _can_pretrain(self) -> bool:
        if not (self.can_encode_once() and self.selector.trainable and self.predictor.trainable):
            return False
        return self.loss is not None and not self.selector.schedule.get_step_count()

    def pretrain(self, sample: Rows, verbose: bool, planned_steps: int = 0) -> int:
        """Gives an untrained table model the default training, unless `planned_steps` suffice.

        Returns the number of steps taken.
        """
        steps = batches.get_default_steps(sample.x.shape[0])
        if planned_steps >= steps or sample.y is None or not self._can_pretrain():
            return 0
        # Another loss object may hold other arguments, so only a name shares a compiled loop.
        loss_key = self.loss if isinstance(self.loss, str) else object()
        seed = self.encoder.schedule.seed
        default_fit.train_with_adam(self, sample, loss_key, steps, seed, verbose)
        distribution.broadcast_weights(self, self.weights)
        return steps

    def evaluate(self, *args: Any, **kwargs: Any) -> list[float] | dict[str, float] | float:
        evaluate_arguments = arguments.bind_arguments(keras.Model.evaluate, args, kwargs)
        if not is_validation_call(evaluate_arguments):  # `fit` has validated its own data.
            evaluate_arguments = self._prepare_inference(evaluate_arguments)
        return super().evaluate(**evaluate_arguments)

    def predict(self, *args: Any, **kwargs: Any) -> np.ndarray:
        predict_arguments = arguments.bind_arguments(keras.Model.predict, args, kwargs)
        return super().predict(**self._prepare_inference(predict_arguments))

    def _prepare_inference(self, method_arguments: dict[str, Any]) -> dict[str, Any]:
        method_arguments = self._validate_arguments(method_arguments)
        if scipy.sparse.issparse(x := method_arguments["x"]) and self.can_encode_once():
            return method_arguments | {"x": self.encode_rows(x, "y" in method_arguments)}
        return stream_sparse_arguments(method_arguments, is_training=False)

    def _validate_arguments(self, method_arguments: dict[str, Any]) -> dict[str, Any]:
        method_arguments = validate_keras_arguments(method_arguments, self.feature_names)
        model_checks.check_labels(
            method_arguments.get("y"), self.num_classes, getattr(self, "loss", None)
        )
        return method_arguments

    def adapt(self, x: ArrayLike | Stream, y: ArrayLike | None = None) -> None:
        """What the first `fit` does before training. See `GroupEncoder.adapt`."""
        self.encoder.features.infer_from(x)
        self.adapt_to_sample(sampling.read_sample(x, y, self.feature_names))

    def adapt_to_sample(self, sample: Rows, partitions: TablePartitions | None = None) -> None:
        """As `adapt`, for rows that are validated and sampled, and perhaps clustered already."""
        model_checks.check_labels(sample.y, self.num_classes, getattr(self, "loss", None))
        if not self.built:
            with distribution.get_strategy_scope(self):
                self.build(sample.x.shape)
        if self.predictor is None:
            self.encoder.adapt_to_sample(Rows(sample.x), num_selected=None, task=None)
        else:
            loss = getattr(self, "loss", None)
            task = "classification" if self.num_classes else losses.infer_task(loss)
            self.encoder.adapt_to_sample(sample, self.selector.num_selected, task, partitions)
        if isinstance(self.predictor, DefaultPredictor):
            self.predictor.adapt(sample.x.shape[0])
        distribution.broadcast_weights(self, self.non_trainable_weights)

    def explain(self, x: ArrayLike | Stream, batch_size: int = 256) -> Explanation:
        """Returns each row's groups, selection and prediction. See `gi_keras.explain`."""
        return explain(self, x, batch_size=batch_size)

    def can_encode_once(self) -> bool:
        """Returns whether training reads nothing of a row but its `EncodedRows`."""
        is_frozen = self.encoder.is_adapted and self.encoder.generator.is_frozen
        return is_frozen and self._has_default_parts() and self.predictor.reads_summary_only

    def _has_default_parts(self) -> bool:
        """Returns whether no code of the user's takes part, which includes a subclass's."""
        return (
            type(self) is GIModel
            and self.built
            and self.encoder.generator_name is not None
            and isinstance(self.decoder.reconstruction, str)
            and isinstance(self.predictor, DefaultPredictor)
        )

    def encode_rows(self, x: Table, with_error: bool = True) -> EncodedRows:
        """Encodes validated rows for training. Requires `can_encode_once()`."""
        self.encoder.check_shape(x.shape)
        if partitions := self.encoder.generator.read_partitions():
            return EncodedRows.from_table(partitions, x, with_error)

        def encode(batch: Tensor) -> tuple[EncodedRows, None]:
            grouping = self.encoder(batch, training=False)
            noise_scale = self.encoder.generator.compute_noise_scale(parse_grouping(grouping))
            summary = summarize(grouping, with_penalty=True)
            return EncodedRows(summary, noise_scale, self.decoder.error(grouping)), None

        return ModelFunction(self, "encode", encode, allow_xla=False).run_in_batches(x)

    def get_architecture_key(self) -> tuple[object, ...] | None:
        """Returns a key that is equal for models that compute the same from the same weights.

        It leaves out the seed, which only training reads. `None` if the config may not suffice.
        """
        if not self._has_default_parts():
            return None
        activation = self.predictor.activation
        if isinstance(activation, keras.Layer):
            activation = json.dumps(activation.get_config() | {"name": type(activation).__name__})
        return (
            type(self.encoder.generator),
            self.encoder.num_groups,
            self.encoder.objective,
            # A table's width is in its generator's weights, which the encoded loop does not read.
            None if self.can_encode_once() else self.encoder.row_shape,
            self.encoder.is_adapted,
            self.encoder.schedule.final_temperature,
            type(self.selector.policy),
            self.selector.num_selected,
            self.decoder.reconstruction,
            activation,
            self.dtype_policy.name,
        )

    def get_config(self) -> Config:
        return (
            keras.Layer.get_config(self)
            | self.encoder.get_arguments()
            | arguments.serialize_arguments(
                num_selected=self.selector and self.selector.num_selected,
                num_classes=self.num_classes,
                predictor=None if self.num_classes else self.predictor,
                reconstruction=self.decoder.reconstruction,
                policy=self.selector.policy_name if self.selector else "auto",
            )
        )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        names = "predictor", "generator", "reconstruction"
        return cls(**arguments.deserialize_arguments(config, *names))
