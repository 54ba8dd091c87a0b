"""Finds the GI layers in any model, and checks their training state."""

import keras
from keras import ops

from gi_keras.backend.models import flatten_layers
from gi_keras.layers.encoder import GroupEncoder
from gi_keras.layers.selector import GroupSelector


def find_encoders(model: keras.Layer) -> list[GroupEncoder]:
    return [layer for layer in flatten_layers(model) if isinstance(layer, GroupEncoder)]


def find_learning_layers(model: keras.Layer) -> list[GroupEncoder | GroupSelector]:
    """Returns the built GI layers that gradient descent can train."""
    return [
        layer
        for layer in flatten_layers(model)
        if isinstance(layer, GroupEncoder | GroupSelector) and layer.built
        if not (isinstance(layer, GroupEncoder) and layer.generator.is_frozen)
    ]


def find_untrained_layers(model: keras.Layer) -> list[GroupEncoder | GroupSelector]:
    return [layer for layer in find_learning_layers(model) if not layer.schedule.get_step_count()]


def check_layers_trained(model: keras.Model) -> None:
    """Refuses a model that was fitted while its GI layers ran in inference mode."""
    optimizer = getattr(model, "optimizer", None)
    if not optimizer or not ops.convert_to_numpy(optimizer.iterations):
        return
    if any(layer.trainable for layer in find_untrained_layers(model)):
        raise ValueError(
            "The model has been fitted, but its GI layers were never called in training mode, "
            "so their groups and selections are untrained. Give the model's `call` an argument "
            f"`training=None`, and fit it again. Received: model={model}"
        )
