"""Checks of a `GIModel`'s arguments, input shape and labels."""

import warnings

import keras
import numpy as np

from gi_keras.backend.tensors import Shape


def check_task(num_selected: int | None, num_classes: int | None, predictor: object) -> None:
    if predictor is not None and not isinstance(predictor, keras.Layer):
        raise ValueError(f"`predictor` must be a Keras model. Received: predictor={predictor!r}")
    layers = getattr(predictor, "layers", [])
    first = next((one for one in layers if not isinstance(one, keras.layers.InputLayer)), None)
    if isinstance(first, keras.layers.Embedding):
        raise ValueError(
            "`predictor` receives means of features, and a mean of token ids is not a token id. "
            f"Put a `GroupBottleneck` after the embedding instead. Received: predictor={predictor}"
        )
    if predictor is not None and num_classes is not None:
        raise ValueError(
            "Give `num_classes` for a default predictor, or your own `predictor`, not both. "
            f"Received: num_classes={num_classes}, predictor={predictor}"
        )
    if predictor is None and num_classes is None and num_selected is not None:
        raise ValueError(
            "Groups are selected for a prediction, so `num_selected` needs `num_classes` or "
            f"`predictor`. Received: num_selected={num_selected}"
        )


def warn_if_channels_are_missing(shape: Shape) -> None:
    if len(shape) == 3 and shape[1] == shape[2] and (shape[1] or 0) >= 8:
        warnings.warn(
            f"Rows of shape {shape[1:]} are read as sequences of {shape[1]} steps with "
            f"{shape[2]} channels. If they are images, add a channel axis: `x[..., None]`.",
            stacklevel=2,
        )


def check_labels(y: np.ndarray | None, num_classes: int | None, loss: object) -> None:
    """Under XLA a class index out of range raises no error, and turns every weight to NaN."""
    if not isinstance(y, np.ndarray) or num_classes is None or y.size != len(y):
        return
    ignored_class = getattr(loss, "ignore_class", None)
    invalid = y[~np.isin(y, [*range(num_classes), ignored_class or 0])]
    if invalid.size:
        raise ValueError(
            f"Labels must be integers from 0 to {num_classes - 1}, since "
            f"num_classes={num_classes}. Received: a label of {invalid[0]}"
        )
