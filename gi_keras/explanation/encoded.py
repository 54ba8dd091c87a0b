"""Explains a table model from rows that are encoded on the host, and may be sparse."""

from collections.abc import Callable

import keras
import numpy as np

from gi_keras.backend.tensors import Tensor
from gi_keras.data.tables import Table
from gi_keras.explanation.contributions import SubsetPredictor
from gi_keras.grouping import GroupSummary
from gi_keras.inference import ModelFunction
from gi_keras.partitions import TablePartitions


def explain_encoded(
    model: keras.Model, partitions: TablePartitions, x: Table
) -> tuple[dict[str, Tensor], SubsetPredictor]:
    """Encodes a table on the host, and runs only the selector and the predictor."""
    model.encoder.check_shape(x.shape)
    regime, values = partitions.encode(x)
    summary = partitions.summarize(regime, values)
    selected, predictions = select_and_predict(model, summary)
    function = _create_head_function(
        model, "subsets", lambda x: model.predict_from_summary(GroupSummary(*x[0]), x[1])
    )
    function.detach_values()

    def predict(indices: np.ndarray, selections: np.ndarray) -> Tensor:
        parts = partitions.summarize(regime[indices], values[indices])[:-1]
        return function.run_in_batches((parts, selections))

    fields = {
        "selected": selected,
        "values": values.copy(),
        "salience": summary.salience,
        "regime": regime.copy(),
        "predictions": predictions,
    }
    return fields, predict


def select_and_predict(model: keras.Model, summary: GroupSummary) -> tuple[np.ndarray, np.ndarray]:
    def run(parts: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        selection = model.selector(GroupSummary(*parts), training=False)
        return selection > 0.5, model.predict_from_summary(GroupSummary(*parts), selection)

    return _create_head_function(model, "select", run).run_in_batches(summary[:-1])


def _create_head_function(
    model: keras.Model, key: str, function: Callable[[Tensor], Tensor]
) -> ModelFunction[None]:
    variables = model.selector.variables + model.predictor.variables
    return ModelFunction(model, key, lambda x: (function(x), None), False, variables)
