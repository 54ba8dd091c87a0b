"""Measures whether groups and selections are reproduced by fits on disjoint rows."""

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from gi_keras.data.arguments import validate_integer
from gi_keras.data.arrays import to_array
from gi_keras.data.frames import resolve_labels
from gi_keras.data.streams import is_stream
from gi_keras.data.tables import Table
from gi_keras.data.validation import validate_array
from gi_keras.estimators import GIEstimator
from gi_keras.evaluation import refitting
from gi_keras.evaluation.resampling.agreement import RunStatistics, build_agreement_table
from gi_keras.evaluation.resampling.report import Stability
from gi_keras.evaluation.scoring import Task, assign_folds
from gi_keras.explanation.explainer import explain_rows
from gi_keras.explanation.lookup import get_input_names, get_keras_model

MIN_ROWS = 24


def stability(
    model: keras.Model | GIEstimator,
    x: ArrayLike | pd.DataFrame,
    y: ArrayLike | str | None = None,
    runs: int = 10,
    verbose: bool = True,
) -> Stability:
    """Refits the model on halves of a table, and reports the agreement between the fits.

    Each pair of runs splits the rows into disjoint halves, and each run has its own seed. The two
    share no row, so they cannot agree on noise, unlike reruns on the same rows or on bootstrap
    samples.

    Args:
        model: A fitted estimator or a trained `GIModel`. It is not modified. The report uses its
            group indices and regimes.
        x: The table, as an array, sparse matrix, DataFrame or AnnData.
        y: One class label or regression target per row, or the name of a column of `obs`.
            `None` if the model has no predictor.
        runs: The number of fits. Must be even.
        verbose: Whether to show a progress bar.

    Example:

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(200, 2)).repeat(5, axis=1) + 0.3 * rng.normal(size=(200, 10))
    >>> model = gi.GIClassifier(2, 1, steps=100, random_state=0).fit(x, x[:, 0] > 0)
    >>> result = gi.stability(model, x, x[:, 0] > 0, runs=2, verbose=False)
    >>> result.features.query("stably_selected").feature.sort_values().tolist()
    ['0', '1', '2', '3', '4']
    """
    keras_model = get_keras_model(model)
    _validate_arguments(model, runs)
    features = _validate_table(x, get_input_names(keras_model, x))
    row_count, y = features.shape[0], resolve_labels(x, y)
    labels = None if keras_model.predictor is None else _validate_labels(y, row_count)
    reference = explain_rows(keras_model, features, source=x)
    task = None if labels is None else Task.from_model(model, labels, reference[0].predictions)

    regime_masks = {regime: reference.regime == regime for regime in np.unique(reference.regime)}
    statistics: dict[int, list[RunStatistics]] = {regime: [] for regime in regime_masks}
    pair_scores = []
    for seed in tqdm(range(runs), "Refitting", unit="fit", disable=not verbose):
        fold = seed % 2
        if fold == 0:
            folds = assign_folds(row_count, 2, seed, task.strata if task else None)
            predictions = np.zeros(row_count)
        is_test = folds == fold
        explanation = refitting.refit_and_explain(model, features, labels, ~is_test, features, seed)
        for regime, rows in regime_masks.items():
            run = RunStatistics.from_explanation(explanation[rows], is_test[rows])
            statistics[regime].append(run)
        if task:
            predictions[is_test] = task.decode_outputs(explanation.predictions)[is_test]
            if fold == 1:
                pair_scores.append(task.score_predictions(predictions))

    score = sorted(pair_scores)[(len(pair_scores) - 1) // 2] if task else None
    chance = task.score_baseline() if task else None
    beats_chance = bool(score and chance and score.beats(chance))
    regime_tables = [
        build_agreement_table(reference[rows], statistics[regime], beats_chance)
        for regime, rows in regime_masks.items()
    ]
    return Stability(pd.concat(regime_tables, ignore_index=True), runs, score, chance)


def _validate_arguments(model: keras.Model | GIEstimator, runs: int) -> None:
    if validate_integer("runs", runs, 2) % 2:
        raise ValueError(f"`runs` must be even, because runs are paired. Received: runs={runs}")
    if not refitting.can_refit(model):
        raise ValueError(f"`model` must be an estimator or a compiled `GIModel`. Received: {model}")


def _validate_table(x: ArrayLike, feature_names: list[str] | None) -> Table:
    table = None if is_stream(x) else validate_array(x, "x", feature_names)
    if table is None or table.ndim != 2 or table.shape[0] < MIN_ROWS:
        raise ValueError(
            f"`x` must be a table of at least {MIN_ROWS} rows. "
            f"Received: x.shape={getattr(table, 'shape', None)}"
        )
    return table


def _validate_labels(y: ArrayLike | None, row_count: int) -> np.ndarray:
    """Returns `y` as an array of `row_count` labels."""
    labels = to_array(() if y is None else y, "y")
    if labels.shape[:1] != (row_count,):
        raise ValueError(
            f"`y` must contain a label for each of the {row_count} rows. "
            f"Received: y.shape={labels.shape}"
        )
    return labels
