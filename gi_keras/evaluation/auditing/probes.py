"""Probes: predictors that are fitted on one component of an explanation."""

import warnings

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gi_keras.data.tables import Table
from gi_keras.explanation.result import Explanation

MIN_ROWS_FOR_FOREST = 200
MAX_ONE_HOT_COLUMNS = 4096
MIN_LOGIT_VARIANCE = 10


def build_probe_inputs(x: Table, explanation: Explanation) -> dict[str, Table]:
    """Returns each probe's input matrix by score name, with one row per row of `x`."""
    row_count, selected = len(explanation), explanation.selected
    # A constant fill value would leak the selection, so unselected values come from a random row.
    values = explanation.values.reshape(*selected.shape, -1)
    permutation = np.random.default_rng(0).permutation(row_count)
    imputed_values = np.where(selected[..., None], values, values[permutation])
    regimes = _encode_one_hot(explanation.regime[:, None])
    # Drop the groups that no row of a regime selects: they are pure noise and degrade the probe.
    regime_blocks = [
        imputed_values[:, selected[in_regime].any(axis=0)].reshape(row_count, -1)
        * in_regime[:, None]
        for in_regime in explanation.regime == np.unique(explanation.regime)[:, None]
    ]
    groupings = regimes
    if explanation.partitions is None and not regimes.size:
        groupings = _encode_one_hot(explanation.by_feature(explanation.groups))
    return {
        "selected values alone": np.hstack([*regime_blocks, regimes]),
        "groups alone": groupings,
        "salience alone": explanation.salience[:, explanation.salience.any(axis=0)],
        "selection pattern alone": _encode_one_hot(selected),
        "chance": np.empty((row_count, 0)),
        "all features": x if x.ndim == 2 else x.reshape(row_count, -1),
    }


def fit_probe(x: Table, y: np.ndarray, is_classification: bool) -> BaseEstimator:
    """Fits a linear model or a forest, whichever scores higher on the last 20% of the rows.

    The linear model is used on a tie, and with fewer than `MIN_ROWS_FOR_FOREST` rows. The probe
    is a constant if `x` has no columns, or if `y` is constant on the first 80% of the rows.
    """
    is_train = np.arange(len(y)) < len(y) * 4 // 5
    if not x.shape[1] or len(np.unique(y[is_train])) < 2:
        return (DummyClassifier() if is_classification else DummyRegressor()).fit(x, y)
    linear, forest = _build_candidates(x.shape[1], is_classification)
    # The forest needs standardization too: it treats values or targets within 1e-7 as equal.
    scaler = StandardScaler(with_mean=not scipy.sparse.issparse(x))
    pipeline = Pipeline([("scaler", scaler), ("predictor", linear)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if len(y) < MIN_ROWS_FOR_FOREST:
            return pipeline.fit(x, y)
        search = GridSearchCV(
            pipeline,
            {"predictor": [linear, forest]},
            scoring="accuracy" if is_classification else "neg_mean_squared_error",
            cv=PredefinedSplit(np.where(is_train, -1, 0)),
            error_score="raise",
        )
        return search.fit(x, y).best_estimator_


def _build_candidates(
    column_count: int, is_classification: bool
) -> tuple[BaseEstimator, BaseEstimator]:
    """Returns an unfitted linear model and forest. The regressors standardize their targets."""
    forest = (ExtraTreesClassifier if is_classification else ExtraTreesRegressor)(
        n_estimators=60,
        min_samples_leaf=5,
        max_features=max(int(column_count**0.5), min(column_count, 8)),
        random_state=0,
        n_jobs=-1,
    )
    if is_classification:
        # Regularize less with few columns: each needs larger coefficients to separate all classes.
        alpha = min(column_count / MIN_LOGIT_VARIANCE, 1)
        return LogisticRegression(alpha=alpha, max_iter=200), forest
    return (
        TransformedTargetRegressor(RidgeCV(np.logspace(-2, 4, 7)), transformer=StandardScaler()),
        TransformedTargetRegressor(forest, transformer=StandardScaler()),
    )


def _encode_one_hot(codes: np.ndarray) -> np.ndarray:
    """Drops constant columns, and one-hot encodes the rest within `MAX_ONE_HOT_COLUMNS`."""
    codes = codes[:, (codes != codes[0]).any(axis=0)]
    categories = np.unique(codes)
    column_count = codes.shape[1] * len(categories)
    if column_count <= MAX_ONE_HOT_COLUMNS:
        codes = (codes[..., None] == categories).reshape(len(codes), column_count)
    return codes.astype("float32")
