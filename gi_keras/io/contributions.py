"""Contributions inside an export's graph."""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.explanation.shapley import count_subsets, describe_subsets

_MAX_SUBSETS_PER_ITERATION, _MAX_ELEMENTS_PER_ROW = 16, 2**14


def compute_contributions(
    predict: Callable[[Tensor, Tensor], Tensor], rows: Tensor, selection: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the contributions and the baseline, as `LazyContributions.results` does.

    Args:
        predict: Maps a batch like `rows`, and a selection for each row, to the outputs.
        rows: A structure of tensors.
        selection: `(b, k)`, zeros and ones.
    """
    row_count, num_groups = ops.shape(selection)
    row_size = sum(part.shape[1:].num_elements() or 1 for part in keras.tree.flatten(rows))
    # Subset 0 is the baseline, which is evaluated separately.
    subset_count = tf.reduce_max(count_subsets(tf.cast(ops.sum(selection, axis=1), "int32"))) - 1
    max_step = min(_MAX_SUBSETS_PER_ITERATION, _MAX_ELEMENTS_PER_ROW // row_size)
    step = tf.maximum(tf.minimum(subset_count, max_step), 1)

    def tile_rows(part: Tensor) -> Tensor:
        tiled = tf.tile(part, [step] + [1] * (len(part.shape) - 1))
        return tf.ensure_shape(tiled, (None, *part.shape[1:]))

    tiled_rows = keras.tree.map_structure(tile_rows, rows)

    def predict_flat(rows: Tensor, selections: Tensor) -> list[Tensor]:
        outputs = keras.tree.flatten(predict(rows, selections))
        return [_flatten_outputs(output) for output in outputs]

    structure = predict(rows, ops.zeros_like(selection))
    baselines = list(map(_flatten_outputs, keras.tree.flatten(structure)))

    def add_subsets(iteration: Tensor, totals: list[Tensor]) -> list[Tensor]:
        indices = tf.repeat(1 + iteration * step + tf.range(step), row_count)
        subsets, weights = describe_subsets(tile_rows(selection), indices)
        weights = tf.reshape(weights, (step, row_count, num_groups))
        results = []
        for total, baseline, outputs in zip(
            totals, baselines, predict_flat(tiled_rows, subsets), strict=True
        ):
            changes = tf.reshape(outputs, (step, row_count, baseline.shape[1])) - baseline
            total += tf.einsum("sbk,sbo->bko", weights, changes)
            results.append(tf.ensure_shape(total, (None, num_groups, baseline.shape[1])))
        return results

    totals = [tf.zeros((row_count, num_groups, baseline.shape[1])) for baseline in baselines]
    totals = ops.fori_loop(0, (subset_count + step - 1) // step, add_subsets, totals)
    pack = keras.tree.pack_sequence_as
    return pack(structure, totals), pack(structure, baselines)


def _flatten_outputs(outputs: Tensor) -> Tensor:
    return tf.reshape(tf.cast(outputs, "float32"), (-1, outputs.shape[1:].num_elements()))
