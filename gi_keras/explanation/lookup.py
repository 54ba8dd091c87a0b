"""Finds the Keras model, the GI layer and the column order that `explain` is asked for."""

from collections import Counter
from typing import NamedTuple, Protocol

import keras

from gi_keras.backend.models import flatten_layers
from gi_keras.data import frames
from gi_keras.layers.encoder import GroupEncoder
from gi_keras.layers.inspection import find_encoders


class FittedEstimator(Protocol):
    model_: keras.Model


class ExplainedLayer(NamedTuple):
    """The GI layer that is explained: its name, its index among the decoder calls, its encoder."""

    name: str
    call_index: int
    encoder: GroupEncoder | None

    @property
    def feature_names(self) -> list[str] | None:
        return self.encoder.features.names if self.encoder else None


def resolve_layer(
    model: keras.Model, decoder_indices: list[int], layer_name: str | None
) -> ExplainedLayer:
    """Finds `layer_name` among the decoder calls, given as indices into `flatten_layers(model)`."""
    if not decoder_indices:
        raise ValueError(
            "The model must call a `GroupBottleneck` or a `GroupDecoder` to be explained. "
            f"Received: {model}"
        )
    layers = flatten_layers(model)
    owners = [_find_owner(layers, layers[index]) for index in decoder_indices]
    names = _make_unique([name for name, _ in owners])
    if layer_name not in names and not (layer_name is None and len(names) == 1):
        raise ValueError(
            f"`layer` must name one of the model's GI layers, {names}. "
            f"Received: layer={layer_name!r}"
        )
    index = 0 if layer_name is None else names.index(layer_name)
    return ExplainedLayer(names[index], index, owners[index][1])


def get_keras_model(model: keras.Model | FittedEstimator) -> keras.Model:
    """Returns a Keras model unchanged, or the one inside a fitted estimator."""
    keras_model = getattr(model, "model_", model)
    if not isinstance(keras_model, keras.Model):
        raise TypeError(
            f"`model` must be a Keras model or a fitted GI estimator. Received: model={model!r}"
        )
    return keras_model


def get_input_names(model: keras.Model, x: object) -> list[str] | None:
    """Returns the order in which `model` expects the columns of `x`, if it is known."""
    if hasattr(model, "feature_names"):
        return model.feature_names
    columns = set(frames.get_column_names(x) or ())
    for encoder in find_encoders(model):
        # Names that match no column belong to an intermediate tensor.
        names = encoder.features.names or []
        if len(names) == len(columns) and columns.intersection(names):
            return names
    return None


def is_gi_model(model: keras.Model) -> bool:
    """Returns whether `model` is a `GIModel`, which imports this package, and not a subclass."""
    return "can_encode_once" in vars(type(model))


def _find_owner(layers: list[keras.Layer], decoder: keras.Layer) -> tuple[str, GroupEncoder | None]:
    """Returns the name and encoder of the `GroupBottleneck` or `GIModel` that holds `decoder`.

    A standalone decoder has its own name, and the model's encoder if there is only one.
    """
    for layer in layers:
        encoder = vars(layer).get("encoder")
        if vars(layer).get("decoder") is decoder and isinstance(encoder, GroupEncoder):
            return layer.name, encoder
    encoders = find_encoders(layers[0])
    return decoder.name, encoders[0] if len(encoders) == 1 else None


def _make_unique(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name}:{names[:index].count(name)}"
        for index, name in enumerate(names)
    ]


def is_table_model(model: keras.Model) -> bool:
    """Returns whether `model` is a `GIModel` that can encode rows on the host."""
    return is_gi_model(model) and model.can_encode_once() and model.encoder.generator.has_partitions
