"""Trains a model again from its initialization, on other rows."""

import keras
import numpy as np
from keras import ops
from sklearn.base import clone

from gi_keras import fitting
from gi_keras.data.tables import Table
from gi_keras.data.validation import Rows
from gi_keras.estimators import GIClassifier, GIEstimator
from gi_keras.explanation.explainer import explain_rows
from gi_keras.explanation.lookup import get_keras_model
from gi_keras.explanation.result import Explanation
from gi_keras.layers.inspection import find_learning_layers
from gi_keras.model import GIModel
from gi_keras.predictors.default import DefaultPredictor


def can_refit(model: keras.Model | GIEstimator) -> bool:
    return isinstance(model, GIEstimator) or (isinstance(model, GIModel) and model.compiled)


def refit_and_explain(
    model: GIModel | GIEstimator,
    x: Table,
    y: np.ndarray | None,
    training_rows: np.ndarray,
    explained_x: Table,
    seed: int,
) -> Explanation:
    """Returns the explanation of `explained_x` by a copy trained on `x[training_rows]` alone."""
    x, y = x[training_rows], None if y is None else y[training_rows]
    if isinstance(model, GIEstimator):
        copy = clone(model).set_params(random_state=seed, verbose=False).fit(x, y)
    else:
        copy = _refit_keras_model(model, Rows(x, y), seed)
    explanation = explain_rows(get_keras_model(copy), explained_x)
    if not isinstance(copy, GIClassifier):
        return explanation
    # A rare class may be missing from the training rows.
    class_mapping = copy.classes_[:, None] == model.classes_
    return explanation.replace(predictions=explanation.predictions @ class_mapping)


def _refit_keras_model(model: GIModel, rows: Rows, seed: int) -> GIModel:
    """Returns a copy with new weights, trained for as many steps. `model` is unchanged.

    The non-trainable weights of a user's predictor are copied.
    """
    with fitting.seed_initializers(seed):
        copy = type(model).from_config(model.get_config() | {"seed": seed})
        copy.build(rows.x.shape)
        if not isinstance(model.predictor, DefaultPredictor | None):
            weights = (one.predictor.non_trainable_weights for one in (copy, model))
            for target, source in zip(*weights, strict=True):
                target.assign(ops.convert_to_numpy(source))
        layers = find_learning_layers(model.selector or model.encoder)
        steps = max([1, *(layer.schedule.get_step_count() for layer in layers)])
        fitting.fit_with_optimizer(copy, rows, steps, seed, model.get_compile_config())
    return copy
