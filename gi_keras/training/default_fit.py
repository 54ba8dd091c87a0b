"""The training that the estimators give a `GIModel`, and that `fit` starts a short run with."""

from collections.abc import Hashable
from typing import Any, Protocol

import keras
import numpy as np

from gi_keras.backend.tensors import Tensor
from gi_keras.data import streams
from gi_keras.data.arrays import count_rows
from gi_keras.data.labels import is_one_hot
from gi_keras.data.validation import DEFAULT_BATCH_SIZE, Rows
from gi_keras.networks import UsedShapes
from gi_keras.training import batches
from gi_keras.training.loop import minimize_loss

_MIN_BATCH_ROWS, _MAX_BATCH_ELEMENTS = 32, 2**19


class TrainableModel(Protocol):
    """The part of `GIModel` that is used here."""

    encoder: keras.Layer
    selector: keras.Layer
    predictor: keras.Layer
    num_classes: int | None
    variables: list[keras.Variable]

    def can_encode_once(self) -> bool: ...
    def encode_rows(self, x: Tensor, with_error: bool = True) -> Tensor: ...
    def compute_training_loss(self, x: Tensor, y: Tensor) -> Tensor: ...
    def get_architecture_key(self) -> Hashable: ...


def prepare_rows(model: TrainableModel, rows: Rows) -> tuple[tuple[Tensor, ...], int]:
    """Returns `(x, y)` or `(x,)` for the adapted `model` to train on, and the batch size."""
    if model.can_encode_once():
        x, batch_size = model.encode_rows(rows.x, with_error=False), batches.MAX_BATCH_ROWS
    else:
        x, (row_count, *row_shape) = rows.x, rows.x.shape
        max_rows = _MAX_BATCH_ELEMENTS // int(np.prod(row_shape))
        batch_size = max(min(batches.MAX_BATCH_ROWS, row_count, max_rows), _MIN_BATCH_ROWS)
    return ((x,) if rows.y is None else (x, rows.y)), batch_size


def train_with_adam(
    model: TrainableModel, rows: Rows, loss_key: Hashable, steps: int, seed: int, verbose: bool
) -> None:
    """Trains an adapted and compiled model of default parts, with Adam and a cosine decay.

    `loss_key` identifies the model's loss. `rows.sample_weight`, if any, has shape `(n,)`.
    """
    data, batch_size = prepare_rows(model, rows)
    variables, weights, class_factors = model.variables, rows.sample_weight, None
    used_shapes: UsedShapes = {}
    if model.can_encode_once():  # The loop reads none of the generator's weights.
        parts = model.encoder.schedule, model.selector, model.predictor
        variables = [variable for part in parts for variable in part.variables]
        regime_count = data[0].summary.regime.shape[1]
        for part in (model.selector.policy, model.predictor.network):
            used_shapes |= part.get_used_shapes(regime_count)
        if model.num_classes and (class_indices := _get_class_indices(data[1])) is not None:
            class_factors = batches.compute_class_factors(class_indices, model.num_classes, weights)
            weights = class_factors[class_indices] * (1 if weights is None else weights)
    minimize_loss(
        lambda batch: model.compute_training_loss(*batch),
        (model.get_architecture_key(), model.encoder.schedule.seed, loss_key),
        variables,
        data,
        batches.draw_batch_indices(count_rows(data), (steps, batch_size), seed, weights),
        learning_rates=batches.LEARNING_RATE * (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2,
        verbose=verbose,
        used_shapes=used_shapes,
    )
    if class_factors is not None:
        model.predictor.shift_logits(-np.log(class_factors))


def count_planned_steps(arguments: dict[str, Any]) -> int:
    """Returns how many steps `fit` takes with these validated arguments; 0 if that is unknown."""
    x = arguments["x"]
    if streams.is_stream(x):
        epoch_steps = streams.count_batches(x) or 0
    else:
        row_count = x.shape[0] * (1 - (arguments.get("validation_split") or 0))
        epoch_steps = row_count // (arguments.get("batch_size") or DEFAULT_BATCH_SIZE)
    epoch_count = arguments.get("epochs", 1) - arguments.get("initial_epoch", 0)
    return int(epoch_count * (arguments.get("steps_per_epoch") or epoch_steps))


def combine_weights(rows: Rows, class_weight: dict[int, float] | None) -> Rows:
    """Returns `rows` with one weight per row, which includes `class_weight`."""
    weights = rows.sample_weight
    if weights is not None:
        weights = weights.reshape(len(weights), -1).mean(axis=1).clip(0)
    if class_weight and rows.y is not None:
        labels = rows.y.reshape(len(rows.y), -1)
        class_indices = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0].round()
        weights = np.array([class_weight.get(int(index), 1.0) for index in class_indices])
    return rows._replace(sample_weight=weights)


def _get_class_indices(y: np.ndarray) -> np.ndarray | None:
    """Returns `None` for soft labels, or if some label is a placeholder that the loss ignores."""
    y = y.reshape(len(y), -1)
    if y.shape[1] > 1:
        return y.argmax(axis=1) if is_one_hot(y) else None
    return y[:, 0].astype(int) if y.min() >= 0 else None
