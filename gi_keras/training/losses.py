"""The task loss by row, as the selection policies and the logs need it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.data.arguments import Config
from gi_keras.data.labels import TaskType
from gi_keras.grouping import Grouping, GroupSummary, Objective, map_rows, summarize
from gi_keras.ops import tile_rows
from gi_keras.selectors.base import TaskRows

# What `compile` takes as `loss` for a model with one output.
type Loss = str | Callable[[Tensor, Tensor], Tensor] | list[Loss] | dict[str, Loss]

# Lambda of the paper's Eq. 101. Under the faithful objective the two terms train separate
# weights, so they need no balancing.
TASK_WEIGHTS: dict[Objective, float] = {"joint": 15.0, "faithful": 1.0}


@keras.saving.register_keras_serializable("gi_keras")
class SquaredErrorInUnits(keras.losses.MeanSquaredError):
    """The mean squared error in multiples of `unit`, whose square may not fit in float32."""

    def __init__(self, unit: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = unit

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return super().call(y_true / self.unit, y_pred / self.unit)

    def get_config(self) -> Config:
        return super().get_config() | {"unit": self.unit}


def infer_task(loss: Loss | None) -> TaskType | None:
    """Returns the task that one of Keras's losses is for, and `None` for any other loss."""
    if loss is None:
        return None
    function = keras.losses.get(keras.tree.flatten(loss)[0])
    name = getattr(getattr(function, "fn", function), "__name__", "")
    if "crossentropy" in name or "hinge" in name:
        return "classification"
    return "regression" if name.startswith(("mean_", "huber", "log_cosh", "poisson")) else None


def compute_row_losses(loss: Loss, y: Tensor, predictions: Tensor) -> Tensor:
    """Returns the user's loss for each row, `(batch,)`, before weights and reduction."""
    (function,) = map(keras.losses.get, keras.tree.flatten(loss))
    if isinstance(function, keras.losses.Loss):
        function = function.call
    else:
        y, predictions = _match_ranks(y, predictions)
    losses = function(ops.cast(y, "float32"), ops.cast(predictions, "float32"))
    if not len(losses.shape):
        raise ValueError(
            "The loss must return a value for each row, as Keras's own losses do: the selector "
            f"learns by comparing them. Received: loss={loss}, which returns a scalar"
        )
    return _compute_row_means(losses)


def apply_sample_weight(losses: Tensor, sample_weight: Tensor) -> Tensor:
    if sample_weight is None:
        return losses
    return losses * _compute_row_means(ops.cast(sample_weight, "float32"))


def count_task_rows(num_groups: int, has_frozen_groups: bool) -> int:
    """Returns on how many rows of a batch a policy evaluates selections.

    That is most of a step's cost. It grows with `num_groups`, and where groups are learned, each
    evaluation runs the predictor on a whole image.
    """
    if not has_frozen_groups:
        return 16
    return 128 if num_groups <= 16 else 96


def create_task_rows(
    grouping: Grouping | GroupSummary,
    y: Tensor,
    sample_weight: Tensor,
    row_count: int,
    loss: Loss,
    predict: Callable[[Grouping | GroupSummary, Tensor], Tensor],
) -> TaskRows:
    """Returns the first `row_count` rows of a batch, for a policy to evaluate selections on.

    `predict(grouping, selection)` returns the predictor's outputs at inference.
    """
    grouping, y = map_rows(lambda tensor: tensor[:row_count], grouping), y[:row_count]
    weights = ops.ones_like(summarize(grouping).sizes[:, 0])
    if sample_weight is not None:
        weights = apply_sample_weight(weights, sample_weight[:row_count])

    def compute_losses(selections: Tensor) -> Tensor:
        count, _, num_groups = selections.shape
        tiled_grouping = map_rows(lambda tensor: tile_rows(tensor, count), grouping)
        predictions = predict(tiled_grouping, ops.reshape(selections, (-1, num_groups)))
        predictions = ops.stop_gradient(ops.cast(predictions, "float32"))
        labels = tile_rows(y, count)
        fractions = tile_rows(weights / (count * ops.sum(weights) + 1e-30), count)
        constant = ops.zeros_like(predictions) + ops.tensordot(fractions, predictions, axes=1)
        baseline_loss = ops.sum(fractions * ops.abs(compute_row_losses(loss, labels, constant)))
        row_losses = compute_row_losses(loss, labels, predictions)
        return ops.reshape(row_losses / (baseline_loss + 1e-30), (count, -1))

    summary = summarize(grouping, with_penalty=True, row_weights=ops.expand_dims(weights, 1))
    return TaskRows(summary, weights, compute_losses)


def _compute_row_means(tensor: Tensor) -> Tensor:
    rank = len(tensor.shape)
    return ops.mean(tensor, axis=tuple(range(1, rank))) if rank > 1 else tensor


def _match_ranks(y: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
    """As Keras does for a loss function, so that `(b,)` and `(b, 1)` do not broadcast."""
    if len(y.shape) == len(predictions.shape) - 1 and predictions.shape[-1] == 1:
        return y[..., None], predictions
    if len(predictions.shape) == len(y.shape) - 1 and y.shape[-1] == 1:
        return y, predictions[..., None]
    return y, predictions
