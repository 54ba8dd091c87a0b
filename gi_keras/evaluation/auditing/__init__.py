"""Measures which components of an explanation predict the label."""

from collections import defaultdict
from collections.abc import Iterator

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gi_keras.data.arrays import to_array
from gi_keras.data.frames import resolve_labels
from gi_keras.data.streams import is_stream
from gi_keras.data.validation import validate_array
from gi_keras.estimators import GIEstimator
from gi_keras.evaluation import refitting
from gi_keras.evaluation.auditing import probes
from gi_keras.evaluation.auditing.report import Audit
from gi_keras.evaluation.scoring import Task, assign_folds
from gi_keras.explanation.explainer import explain_rows
from gi_keras.explanation.lookup import get_input_names, get_keras_model
from gi_keras.explanation.result import Explanation
from gi_keras.layers.inspection import find_encoders

FOLD_COUNT = 3
MIN_ROWS = 12
MAX_SCORED_ROWS = 10_000


def audit(
    model: keras.Model | GIEstimator,
    x: ArrayLike | pd.DataFrame,
    y: ArrayLike | str,
    held_out: bool = False,
) -> Audit:
    """Scores the model, and a probe (a newly fitted predictor) on each part of its explanation.

    If the prediction depends on the selected values, those alone score about as well as the full
    model, and the groups and the selection pattern score near chance. Where extreme values
    flag a class, as marker genes do, the salience and so the pattern predict it too.

    Every score is computed on rows that its predictor was not trained on. If `x` contains
    training rows of `model`, three copies of it are trained, each on two thirds of `x`.

    Args:
        model: A fitted estimator or `GIModel`, or a Keras model with GI layers.
        x: An array, sparse matrix, DataFrame or AnnData. A random sample of at most 10,000 rows
            is scored.
        y: One class label or regression target per row, or the name of a column of `obs`.
        held_out: `True` declares that `x` is held out, even if some rows equal training rows.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(900, 3))
    >>> model = gi.GIClassifier(3, random_state=0, steps=300).fit(x[:600], x[:600, 0] > 0)
    >>> result = gi.audit(model, x[600:], x[600:, 0] > 0)
    >>> result.beats_chance("selected values alone"), result.beats_chance("groups alone")
    (True, False)
    """
    if is_stream(x):
        raise ValueError(f"`x` must be an array or DataFrame, not a stream. Received: x={x}")
    keras_model = get_keras_model(model)
    features = validate_array(x, "x", get_input_names(keras_model, x))
    labels = to_array(resolve_labels(x, y), "y")
    if features.shape[0] != len(labels) or features.shape[0] < MIN_ROWS:
        raise ValueError(
            f"`x` and `y` must be arrays with the same number of rows, at least {MIN_ROWS}. "
            f"Received: x.shape={features.shape}, y.shape={labels.shape}"
        )
    task = Task.from_model(model, labels, explain_rows(keras_model, features[:1]).predictions)
    needs_refit = not held_out and any(
        encoder.fingerprints.contains_any(features) for encoder in find_encoders(keras_model)
    )
    if needs_refit and not refitting.can_refit(model):
        raise ValueError(
            "`model` was trained on these rows, so its scores would be inflated. Pass held-out "
            "rows as `x`, or `held_out=True` if they are held out and only equal training rows."
        )

    order = np.random.default_rng(0).permutation(features.shape[0])
    folds = assign_folds(features.shape[0], FOLD_COUNT, seed=0, strata=task.strata)
    scored_rows = order[:MAX_SCORED_ROWS]
    scored_features, targets = features[scored_rows], task.targets[scored_rows]

    def explain_folds() -> Iterator[Explanation]:
        """Yield, per fold, the scored rows' explanation by a model not trained on that fold."""
        if not needs_refit:
            yield from [explain_rows(keras_model, scored_features)] * FOLD_COUNT
            return
        for fold in range(FOLD_COUNT):
            rows = order[folds[order] != fold]
            yield refitting.refit_and_explain(model, features, labels, rows, scored_features, fold)

    predictions: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(scored_rows)))
    for fold, explanation in enumerate(explain_folds()):
        is_test = folds[scored_rows] == fold
        predictions["full model"][is_test] = task.decode_outputs(explanation.predictions)[is_test]
        for name, matrix in probes.build_probe_inputs(scored_features, explanation).items():
            probe = probes.fit_probe(matrix[~is_test], targets[~is_test], task.is_classification)
            predictions[name][is_test] = probe.predict(matrix[is_test])
    scores = {name: task.score_predictions(predictions[name], scored_rows) for name in predictions}
    return Audit(scores, task.metric, len(scored_rows), needs_refit)
