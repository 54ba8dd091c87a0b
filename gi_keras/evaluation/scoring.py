"""Cross-validation folds, and scores of held-out predictions with confidence intervals."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple, Self

import keras
import numpy as np
from scipy import stats
from sklearn.model_selection import KFold, StratifiedKFold

from gi_keras.data.labels import is_one_hot
from gi_keras.data.validation import validate_array
from gi_keras.estimators import GIClassifier, GIEstimator, GIRegressor
from gi_keras.explanation.arrays import Predictions

RESAMPLE_COUNT = 1000
# Bounds the bootstrap's memory: resamples per batch times rows per resample.
MAX_BATCH_ELEMENTS = 1_000_000


class Score(NamedTuple):
    """A score with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def beats(self, other: Score) -> bool:
        """Returns whether this confidence interval lies entirely above that of `other`."""
        return self.low > other.high


@dataclass
class Task:
    """A prediction task with one target per row: a class index or a regression value."""

    targets: np.ndarray
    is_classification: bool

    @classmethod
    def from_model(
        cls, model: keras.Model | GIEstimator, y: np.ndarray, outputs: Predictions
    ) -> Self:
        """Infers the task from `model`, its labels `y`, and its `outputs` for a single row."""
        if isinstance(model, GIClassifier):
            y = y.ravel()
            if (unknown := y[~np.isin(y, model.classes_)]).size:
                raise ValueError(
                    f"`y` must contain only labels in `model.classes_`. Received: {unknown[0]!r}"
                )
            return cls(np.searchsorted(model.classes_, y), is_classification=True)
        y = validate_array(y, "y").reshape(len(y), -1)
        output_count = outputs.size if isinstance(outputs, np.ndarray) and outputs.ndim <= 2 else 0
        if output_count == y.shape[1] == 1:
            is_binary = not isinstance(model, GIRegressor) and bool(np.isin(y, (0, 1)).all())
            return cls(y[:, 0].astype("float64"), is_classification=is_binary)
        if output_count > 1 and y.shape[1] == 1 and np.isin(y, range(output_count)).all():
            return cls(y[:, 0].astype(int), is_classification=True)
        if output_count == y.shape[1] and is_one_hot(y):
            return cls(y.argmax(axis=1), is_classification=True)
        raise ValueError(
            "`model` must predict one class or one number per row to be scored. "
            f"Received: y.shape={y.shape}, and {output_count or 'several'} outputs per row"
        )

    @property
    def metric(self) -> str:
        return "accuracy" if self.is_classification else "R2"

    @property
    def strata(self) -> np.ndarray | None:
        """The class indices to stratify folds by, or `None` for regression."""
        return self.targets.astype(int) if self.is_classification else None

    def decode_outputs(self, outputs: Predictions) -> np.ndarray:
        """Converts a model's `outputs` to one predicted class index or regression value per row."""
        matrix = np.asarray(outputs).reshape(len(outputs), -1)
        if matrix.shape[1] > 1:
            return matrix.argmax(axis=1)
        if not self.is_classification:
            return matrix[:, 0]
        are_logits = matrix.min() < 0 or matrix.max() > 1
        return matrix[:, 0] > (0 if are_logits else 0.5)

    def score_predictions(
        self, predictions: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> Score:
        """Scores decoded `predictions` against `targets[rows]`."""
        compute_score = compute_accuracy if self.is_classification else compute_r_squared
        return compute_score(self.targets[rows], predictions)

    def score_baseline(self) -> Score:
        """Scores the best constant prediction: the majority class or the mean."""
        constant = stats.mode(self.targets).mode if self.is_classification else self.targets.mean()
        return self.score_predictions(np.full(len(self.targets), constant))


def assign_folds(
    row_count: int, fold_count: int, seed: int, strata: np.ndarray | None = None
) -> np.ndarray:
    """Returns a random fold index for each row, stratified by the class indices `strata` if given.

    A class with fewer than `fold_count` rows has each row in a different fold.
    """
    if strata is None:
        splitter, labels = KFold(fold_count, shuffle=True, random_state=seed), np.zeros(row_count)
    else:
        splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
        # StratifiedKFold raises unless some class has `fold_count` rows. Append a dummy class of
        # that size: it adds one row to every fold, so the folds stay balanced once it is dropped.
        labels = np.append(strata, np.full(fold_count, -1))
    folds = np.empty(len(labels), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class", UserWarning)
        for fold, (_, test_rows) in enumerate(splitter.split(labels, labels)):
            folds[test_rows] = fold
    return folds[:row_count]


def compute_accuracy(y: np.ndarray, predictions: np.ndarray) -> Score:
    """Returns the accuracy with its Wilson score interval."""
    test = stats.binomtest(int((y == predictions).sum()), len(y))
    return Score(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))


def compute_r_squared(y: np.ndarray, predictions: np.ndarray) -> Score:
    """Returns R2 with its percentile bootstrap interval.

    R2 is undefined for a resample in which `y` is constant, so the interval excludes those.
    """
    squared_errors = np.square(y - predictions)
    with warnings.catch_warnings():
        # One NaN resample makes SciPy's own interval NaN, so only the distribution is used.
        warnings.simplefilter("ignore", stats.DegenerateDataWarning)
        distribution = stats.bootstrap(
            (y, squared_errors),
            _compute_r_squared_statistic,
            n_resamples=RESAMPLE_COUNT,
            batch=max(MAX_BATCH_ELEMENTS // len(y), 1),
            vectorized=True,
            paired=True,
            method="percentile",
            rng=np.random.default_rng(0),
        ).bootstrap_distribution
    low, high = np.nanpercentile(distribution, [2.5, 97.5])
    return Score(float(1 - squared_errors.mean() / y.var()), float(low), float(high))


def _compute_r_squared_statistic(
    y: np.ndarray, squared_errors: np.ndarray, axis: int
) -> np.ndarray:
    """Returns R2 along `axis`, or NaN where `y` is constant."""
    # Test the range, because rounding can give a constant a nonzero variance.
    variance = np.where(np.ptp(y, axis=axis) > 0, y.var(axis=axis), np.nan)
    return 1 - squared_errors.mean(axis=axis) / variance
