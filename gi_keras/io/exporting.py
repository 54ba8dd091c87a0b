"""SavedModels for TF Serving."""

import errno
import json
import math
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras

from gi_keras.backend.tensors import Tensor, is_tensorflow
from gi_keras.backend.variables import call_with_values
from gi_keras.data.validation import ModelInputs, validate_model_inputs
from gi_keras.explanation import lookup, tensors
from gi_keras.explanation.lookup import FittedEstimator
from gi_keras.layers.inspection import check_layers_trained, find_encoders, find_untrained_layers

_MAX_CONSTANT_ELEMENTS = 2**20  # A graph cannot exceed 2 GB.


def export(
    model: keras.Model | FittedEstimator,
    directory: str | os.PathLike[str],
    layer: str | None = None,
    example: ModelInputs | None = None,
) -> Path:
    """Writes the next numbered version of a SavedModel, and returns its directory.

    The signature `serving_default` gives `predictions`. `explain` adds `groups`, `mask`,
    `reconstruction`, `selected`, `values`, `salience` and `regime`; on a table `contributions`
    and `baseline`; and a `GIClassifier`'s `label`. Both take `x`, or the model's own input names
    where it has several. A version appears atomically, and none is ever overwritten. Needs the
    TensorFlow backend.

    Args:
        model: A trained `GIModel` or estimator, or any Keras model that holds GI layers.
        directory: The base path that TF Serving watches.
        layer: Which GI layer `explain` reports. See `explain`.
        example: Rows to warm the server up with, instead of zeros. For a subclassed model they
            also give the input dtypes, which otherwise are float32.
    """
    if not is_tensorflow():
        raise RuntimeError(
            "Exporting needs the TensorFlow backend: save the model as a `.keras` file and load "
            f"it under KERAS_BACKEND=tensorflow. Received: backend={keras.backend.backend()!r}"
        )
    import tensorflow as tf

    from gi_keras.io import contributions, signatures, warm_up

    keras_model = lookup.get_keras_model(model)
    check_layers_trained(keras_model)
    if not keras_model.built or find_untrained_layers(keras_model):
        raise ValueError(f"Train the model before exporting it. Received: {keras_model}")
    if example is not None:
        example = validate_model_inputs(example, lookup.get_input_names(keras_model, example))
    specs = signatures.infer_input_specs(keras_model, example)
    classes = [str(name) for name in getattr(model, "classes_", [])]
    targets: list[lookup.ExplainedLayer] = []

    fold = partial(_substitute_constants, keras_model, _read_adapted_weights(keras_model))

    def predict(x: Tensor) -> dict[str, Tensor]:
        outputs = fold(lambda: keras_model(x, training=False))
        return signatures.name_outputs("predictions", outputs)

    def explain(x: Tensor) -> dict[str, Tensor]:
        call, outputs, decoder_indices = fold(lambda: tensors.compute_fields(keras_model, x, layer))
        outputs |= fold(lambda: tensors.compute_feature_fields(call))
        target = lookup.resolve_layer(keras_model, decoder_indices, layer)
        targets.append(target)
        outputs |= signatures.name_outputs("predictions", outputs.pop("predictions"))
        if classes:
            outputs["label"] = tf.gather(classes, tf.argmax(outputs["predictions"], axis=1))
        if len(outputs["groups"].shape) == 2 and call.selection is not None:
            rows, predict = tensors.create_subset_function(keras_model, x, call, target)
            results = contributions.compute_contributions(
                lambda *arguments: fold(lambda: predict(*arguments)), rows, call.selection
            )
            for prefix, result in zip(("contributions", "baseline"), results, strict=True):
                outputs |= signatures.name_outputs(prefix, result)
        return outputs

    archive = keras.export.ExportArchive()
    # Track through `tf.Module` to export only the lookup tables and variables that the
    # signatures read. That excludes the hashes of the training rows.
    module = tf.Module()
    module.model = keras_model
    archive.track(module)
    functions = {"serving_default": predict, "explain": explain}
    for name, function in functions.items():
        endpoint = signatures.add_input_checks(function, specs)
        archive.add_endpoint(name, endpoint, keras.tree.flatten(specs))

    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    # The server ignores directories whose names are not numbers.
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=directory) as temporary_directory:
        version = Path(temporary_directory, "version")
        archive.write_out(str(version), verbose=False)
        (assets := version / "assets.extra").mkdir()
        (assets / "names.json").write_text(json.dumps(_list_names(targets[0], classes)))
        warm_up.write_warm_up(assets / "tf_serving_warmup_requests", functions, specs, example)
        return _publish_version(version, directory)


def _list_names(target: lookup.ExplainedLayer, classes: list[str]) -> dict[str, object]:
    """Returns the content of `names.json`. `groups` has a list of names for each regime."""
    groups, features = None, target.feature_names
    if target.encoder and (partitions := target.encoder.generator.read_partitions()):
        labels = features or list(map(str, range(len(partitions.mean))))
        groups = [partitions.get_group_names(i, labels) for i in range(partitions.regime_count)]
    return {
        "layer": target.name,
        "features": features,
        "classes": classes or None,
        "groups": groups,
    }


def _read_adapted_weights(model: keras.Model) -> dict[int, Tensor]:
    """Returns the values of the weights that `adapt` sets, by the `id` of each weight."""
    return {
        id(weight): weight.numpy()
        for encoder in find_encoders(model)
        if encoder.built
        for weight in encoder.generator.get_adapted_weights()
        if math.prod(weight.shape) <= _MAX_CONSTANT_ELEMENTS
    }


def _substitute_constants[Output](
    model: keras.Model, constants: dict[int, Tensor], function: Callable[[], Output]
) -> Output:
    """A server folds expressions of constants once, but recomputes those of weights per request."""
    variables = model.variables
    values = [constants.get(id(variable)) for variable in variables]
    outputs, updates = call_with_values(function, variables, values)
    for index, value in updates.items():  # Such as the seed of a layer that samples noise.
        variables[index].assign(value)
    return outputs


def _publish_version(version: Path, directory: Path) -> Path:
    """A rename is atomic, and fails if a concurrent export has taken the version number."""
    existing = [int(path.name) for path in directory.iterdir() if path.name.isdecimal()]
    number = max(existing, default=0) + 1
    while True:
        try:
            return version.rename(directory / str(number))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            number += 1
