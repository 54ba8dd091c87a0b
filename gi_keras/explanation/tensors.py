"""The tensors of an explanation, from one batch. `explain` and an export both trace these."""

from collections.abc import Callable
from functools import partial

import keras
from keras import ops

from gi_keras.backend.models import flatten_layers
from gi_keras.backend.tensors import Tensor
from gi_keras.explanation.lookup import (
    ExplainedLayer,
    is_table_model,
    resolve_layer,
)
from gi_keras.grouping import GroupSummary, parse_grouping, summarize
from gi_keras.layers.recording import DecoderCall, record_decoder_calls
from gi_keras.ops import flatten_positions, gather_group_values, reshape_like


def compute_fields(
    model: keras.Model, x: Tensor, layer: str | None
) -> tuple[DecoderCall, dict[str, Tensor], list[int]]:
    """Runs `model` on a batch.

    Returns:
        The explained decoder call; the tensors of an `Explanation` that have no feature axis; and
        the `decoder_indices` for `resolve_layer`.
    """
    with record_decoder_calls() as calls:
        predictions = model(x, training=False)
    layers = flatten_layers(model)
    decoder_indices = [layers.index(call.decoder) for call in calls]
    call = calls[resolve_layer(model, decoder_indices, layer).call_index]
    encoding = parse_grouping(call.grouping)
    values = call.decoder.reduce_groups(encoding.groups, encoding.values)
    fields = {
        "selected": _get_selection(call) > 0.5,
        "values": values[..., 0] if len(encoding.inputs.shape) == 2 else values,
        "salience": summarize(call.grouping).salience,
        "regime": ops.cast(ops.argmax(encoding.regime, axis=1), "int32"),
        "predictions": predictions,
    }
    return call, fields, decoder_indices


def compute_feature_fields(call: DecoderCall) -> dict[str, Tensor]:
    """Returns the tensors of an `Explanation` that have the shape of the layer's input."""
    encoding = parse_grouping(call.grouping)
    inputs, groups = encoding.inputs, encoding.groups

    def tile_channels(by_feature: Tensor) -> Tensor:
        channel_count = flatten_positions(inputs).shape[2]
        return reshape_like(ops.tile(by_feature, (1, 1, channel_count)), inputs)

    return {
        "groups": tile_channels(groups[..., None]),
        "mask": tile_channels(gather_group_values(groups, _get_selection(call)[..., None]) > 0.5),
        "reconstruction": call.decoder.reconstruct(call.grouping),
    }


def predict_with_selection(
    model: keras.Model, x: Tensor, selection: Tensor, call_index: int
) -> Tensor:
    """Returns the outputs of `model` if that decoder call got `selection` instead of its own."""
    with record_decoder_calls({call_index: selection}):
        return model(x, training=False)


def create_subset_function(
    model: keras.Model, x: Tensor, call: DecoderCall, target: ExplainedLayer
) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
    """Returns what the outputs for other selections need of the batch `x`, and their function."""
    if is_table_model(model):
        rows = summarize(call.grouping)[:-1]
        return rows, lambda parts, selection: model.predict_from_summary(
            GroupSummary(*parts), selection
        )
    return x, partial(predict_with_selection, model, call_index=target.call_index)


def _get_selection(call: DecoderCall) -> Tensor:
    sizes = parse_grouping(call.grouping).sizes
    return ops.ones_like(sizes) if call.selection is None else call.selection
