"""Runs any model, and collects the tensors of one of its GI layers."""

import keras
import numpy as np
from keras import ops

from gi_keras.backend.models import flatten_layers
from gi_keras.backend.tensors import Tensor
from gi_keras.data import frames, streams
from gi_keras.data.arguments import validate_integer
from gi_keras.data.arrays import concatenate_rows, count_rows, take_rows
from gi_keras.data.streams import Stream
from gi_keras.data.tables import Table, to_dense
from gi_keras.data.validation import ModelInputs, validate_model_inputs
from gi_keras.explanation.arrays import LAZY_FIELDS
from gi_keras.explanation.contributions import LazyContributions, SubsetPredictor
from gi_keras.explanation.encoded import explain_encoded, select_and_predict
from gi_keras.explanation.lookup import (
    ExplainedLayer,
    FittedEstimator,
    get_input_names,
    get_keras_model,
    is_gi_model,
    is_table_model,
    resolve_layer,
)
from gi_keras.explanation.result import Explanation
from gi_keras.explanation.tensors import (
    compute_feature_fields,
    compute_fields,
    predict_with_selection,
)
from gi_keras.grouping import parse_grouping
from gi_keras.inference import ModelFunction, get_batch_size
from gi_keras.layers.inspection import check_layers_trained

_DEFAULT_BATCH_SIZE = 256


def explain(
    model: keras.Model | FittedEstimator,
    x: ModelInputs | Stream,
    layer: str | None = None,
    batch_size: int = 256,
) -> Explanation:
    """Runs `model` on `x`, and returns each row's groups, selection and contributions.

    Args:
        model: A `GIModel`, a fitted estimator, or any Keras model that holds GI layers.
        x: What `predict` takes: an array, a sparse matrix, a DataFrame, an AnnData, a list or
            dict of arrays for several inputs, or a finite stream such as a `tf.data.Dataset`.
        layer: The name of the `GroupBottleneck` or `GroupDecoder` to report, where the model
            has several. The calls of a shared layer are `"name:0"`, `"name:1"` and so on.
        batch_size: How many rows to run at once, unless `x` is a stream.

    Example:

    >>> model = gi.GIModel(num_groups=3, num_selected=1, num_classes=2)
    >>> explanation = gi.explain(model, np.random.rand(5, 8, 8, 1))
    >>> explanation.groups.shape, explanation.selected.sum(axis=1)
    ((5, 8, 8, 1), array([1, 1, 1, 1, 1]))
    """
    output_names, model = getattr(model, "classes_", None), get_keras_model(model)
    batch_size = validate_integer("batch_size", batch_size, 1)
    if streams.is_stream(x):
        inputs = (keras.utils.unpack_x_y_sample_weight(b)[0] for b in streams.iterate_stream(x))
        batches = [validate_model_inputs(batch, get_input_names(model, batch)) for batch in inputs]
        rows, batch_size = _concatenate_stream(batches), count_rows(batches[0])
        del batches
    else:
        rows = validate_model_inputs(x, get_input_names(model, x))
    return explain_rows(model, rows, layer, batch_size, x, output_names)


def explain_rows(
    model: keras.Model,
    rows: Tensor,
    layer: str | None = None,
    batch_size: int | None = None,
    source: object = None,
    output_names: np.ndarray | None = None,
) -> Explanation:
    """As `explain`, for validated arrays.

    If `rows` came from a DataFrame or AnnData, `source` is that, for its row and column labels.
    """
    check_layers_trained(model)
    if not count_rows(rows):
        raise ValueError("`x` must hold at least one row. Received none")
    if not model.built:
        model(keras.tree.map_structure(to_dense, take_rows(rows, slice(1))))
    if is_table_model(model):
        partitions = model.encoder.generator.read_partitions()
        target = resolve_layer(model, [flatten_layers(model).index(model.decoder)], layer)
        fields, predict = explain_encoded(model, partitions, rows)
        fields["inputs"] = _copy_inputs(rows, "float32")
    else:
        target, fields, predict = _explain_through_model(model, rows, layer, batch_size)
        partitions = target.encoder and target.encoder.generator.read_partitions()
    feature_names = target.feature_names
    # The columns name the layer's features only if it received the model's own input.
    if feature_names is None and (columns := frames.get_column_names(source)):
        is_model_input = is_gi_model(model) or np.array_equal(
            fields["inputs"], to_dense(rows).astype("float32", copy=False)
        )
        feature_names = columns if is_model_input else None
    index, positions = frames.get_row_index(source), np.arange(count_rows(rows))
    has_selector = bool(fields.pop("has_selector", [True])[0])
    lazy_fields: dict[str, Tensor] = dict.fromkeys(LAZY_FIELDS)
    return Explanation(
        **lazy_fields | fields,
        layer=target.name,
        feature_names=feature_names,
        index=positions if index is None else index,
        output_names=output_names,
        partitions=partitions,
        attribution=LazyContributions(predict, positions, fields["selected"], has_selector),
    )


def predict_rows(model: keras.Model, x: Table) -> np.ndarray:
    """Returns a `GIModel`'s outputs for validated rows, as `explain_rows` computes them."""
    if is_table_model(model):
        partitions = model.encoder.generator.read_partitions()
        return select_and_predict(model, partitions.summarize(*partitions.encode(x)))[1]
    function = ModelFunction(model, "predict", lambda x: (model(x, training=False), None))
    return function.run_in_batches(x)


def _explain_through_model(
    model: keras.Model, rows: Tensor, layer: str | None, batch_size: int | None
) -> tuple[ExplainedLayer, dict[str, Tensor], SubsetPredictor]:
    def compute_batch(x: Tensor) -> tuple[dict[str, Tensor], list[int]]:
        call, fields, decoder_indices = compute_fields(model, x, layer)
        encoder = resolve_layer(model, decoder_indices, layer).encoder
        # The partitions alone cannot give the output of a user's reconstruction network.
        is_plain = isinstance(call.decoder.reconstruction, str)
        if not (encoder and encoder.generator.has_partitions and is_plain):
            fields |= compute_feature_fields(call)
        if not is_gi_model(model):
            fields["inputs"] = parse_grouping(call.grouping).inputs
        fields["has_selector"] = ops.full_like(fields["regime"], call.selection is not None)
        return fields, decoder_indices

    function = ModelFunction(model, ("explain", layer), compute_batch)
    fields = function.run_in_batches(rows, batch_size)
    target = resolve_layer(model, function.metadata, layer)
    dtype = "float32" if is_gi_model(model) else None
    rows = keras.tree.map_structure(lambda array: _copy_inputs(array, dtype), rows)
    fields.setdefault("inputs", rows)
    subset_function = ModelFunction(
        model,
        ("subsets", target.call_index),
        lambda x: (predict_with_selection(model, x[0], x[1], target.call_index), None),
    )
    subset_function.detach_values()

    def predict(indices: np.ndarray, selections: np.ndarray) -> Tensor:
        # Every batch is padded to one size, so that XLA compiles once.
        size = min(batch_size or _DEFAULT_BATCH_SIZE, get_batch_size(rows))
        positions = np.arange(-(-len(indices) // size) * size).clip(max=len(indices) - 1)
        batches = positions.reshape(-1, size)
        inputs = ((take_rows(rows, indices[batch]), selections[batch]) for batch in batches)
        return take_rows(concatenate_rows(list(map(subset_function, inputs))), slice(len(indices)))

    return target, fields, predict


def _concatenate_stream(batches: list[Tensor]) -> Tensor:
    if not batches:
        raise ValueError("`x` must hold at least one row. Received none")
    shapes = {tuple(part.shape[1:] for part in keras.tree.flatten(batch)) for batch in batches}
    if len(shapes) > 1:
        raise ValueError(
            "All batches must be padded to one length to be explained together. "
            f"Received: rows of the shapes {sorted(shapes)[:2]}"
        )
    return concatenate_rows(batches)


def _copy_inputs(x: Table, dtype: str | None) -> Table:
    """Returns an array that later changes by the caller cannot reach. A sparse table is shared."""
    return np.array(x, dtype) if isinstance(x, np.ndarray) else x
