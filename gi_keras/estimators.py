"""scikit-learn estimators for tables: thin wrappers of `GIModel`."""

from typing import Literal, Self

import keras
import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gi_keras import fitting
from gi_keras.clustering.table import PreparedTable
from gi_keras.data import arrays, frames, tables
from gi_keras.data.arguments import validate_integer
from gi_keras.data.labels import encode_labels
from gi_keras.data.sampling import sample_rows
from gi_keras.data.tables import Table
from gi_keras.data.validation import Rows, validate_array
from gi_keras.explanation.explainer import explain_rows, predict_rows
from gi_keras.explanation.result import Explanation
from gi_keras.grouping import Objective
from gi_keras.model import GIModel
from gi_keras.predictors.default import DefaultPredictor
from gi_keras.training import batches
from gi_keras.training.losses import SquaredErrorInUnits

# Beyond this unit, or below its inverse, squared errors overflow or underflow float32.
_MAX_FLOAT32_UNIT = 1e12


class GIEstimator(BaseEstimator):
    """The base class of `GIClassifier` and `GIRegressor`."""

    model_: GIModel
    verbose = False  # For estimators that were pickled without it.

    def __init__(
        self,
        num_groups: int | Literal["auto"] = "auto",
        num_selected: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        objective: Objective = "faithful",
        steps: int | None = None,
        *,
        verbose: bool = False,
    ) -> None:
        self.num_groups = num_groups
        self.num_selected = num_selected
        self.random_state = random_state
        self.objective = objective
        self.steps = steps
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def explain(self, X: ArrayLike) -> Explanation:
        """Returns each row's groups, selection and contributions. See `gi_keras.explain`."""
        x = self._validate_inference_rows(X)
        return explain_rows(self.model_, x, source=X, output_names=getattr(self, "classes_", None))

    def _validate_features(
        self, X: ArrayLike, feature_names: list[str] | None, reset: bool
    ) -> Table:
        """Our checks come first where scikit-learn would misread `X`, or name no column."""
        arrays.check_unmasked(X, "X")
        x = frames.extract_values(X, "X", feature_names)
        x = tables.to_csr(x, "X") if scipy.sparse.issparse(x) else x
        options = {"ensure_all_finite": False, "ensure_min_samples": 2 if reset else 1}
        x = check_array(x, accept_sparse="csr", estimator=self, input_name="X", **options)
        header = x
        if (labels := frames.get_column_labels(X)) is not None:
            # If the model has names, the columns are already matched to them.
            labels = (
                getattr(self, "feature_names_in_", None) if feature_names and not reset else labels
            )
            header = pd.DataFrame(np.empty((1, x.shape[1])), columns=labels)
        validate_data(self, header, reset=reset, skip_check_array=True)
        arrays.check_finite(x, "X", feature_names)
        return x

    def _validate_training_rows(
        self, X: ArrayLike, y: ArrayLike | str, y_numeric: bool
    ) -> tuple[Table, np.ndarray, list[str] | None]:
        """Returns the rows, their labels, and the feature names."""
        arrays.check_unmasked(y := frames.resolve_labels(X, y), "y")
        labels = validate_data(self, y=y, y_numeric=y_numeric)
        feature_names = frames.get_column_names(X)
        x = self._validate_features(X, feature_names, reset=True)
        check_consistent_length(x, labels)
        min_count = max(2, self.num_selected or 0) if self.num_groups == "auto" else self.num_groups
        if validate_integer("num_groups", min_count, 2) > x.shape[1]:
            raise ValueError(
                "`num_groups` is at least 2 and `num_selected`, and cannot exceed the number of "
                f"features. Received: num_groups={self.num_groups!r}, n_features={x.shape[1]}"
            )
        # A sparse table is converted a block at a time.
        is_sparse = scipy.sparse.issparse(x)
        return x if is_sparse else arrays.to_float32(x, "X", feature_names), labels, feature_names

    def _validate_inference_rows(self, X: ArrayLike) -> Table:
        check_is_fitted(self, "model_")
        return self._validate_features(X, self.model_.feature_names, reset=False)

    def _fit_model(
        self,
        rows: Rows,
        feature_names: list[str] | None,
        loss: str,
        num_classes: int | None = None,
        predictor: DefaultPredictor | None = None,
    ) -> GIModel:
        steps = batches.get_default_steps(rows.x.shape[0]) if self.steps is None else self.steps
        steps = validate_integer("steps", steps, 1)
        if self.num_selected is not None:
            validate_integer("num_selected", self.num_selected, 1)
        seed = int(check_random_state(self.random_state).randint(2**30))
        sample = sample_rows([rows], feature_names)
        num_groups, partitions = self.num_groups, None
        if num_groups == "auto":
            assert sample.y is not None
            labels = encode_labels(sample.y, "classification" if num_classes else "regression")
            partitions = PreparedTable(sample.x, labels).cluster(None, self.num_selected)
            num_groups = partitions.num_groups
        with fitting.seed_initializers(seed):
            model = GIModel(
                num_groups,
                self.num_selected,
                num_classes,
                predictor,
                objective=self.objective,
                # The noise seed is a constant of the compiled loop, so all fits share one.
                # `random_state` seeds the initial weights and the batches.
                seed=0,
                feature_names=feature_names,
                dtype="float32",
            )
            model.loss = loss  # It tells `adapt` whether the labels are classes.
            # The joint objective learns its groups, and takes only their number from clustering.
            model.adapt_to_sample(sample, partitions if self.objective == "faithful" else None)
            fitting.fit_with_adam(model, rows, loss, steps, seed, self.verbose)
        return model

    def _compute_outputs(self, X: ArrayLike) -> np.ndarray:
        x = self._validate_inference_rows(X)
        return predict_rows(self.model_, x)


class GIClassifier(ClassifierMixin, GIEstimator):
    """Groups a table's features, selects groups for each row, and classifies from those alone.

    `X` may be an array, a SciPy sparse matrix, a DataFrame or an AnnData. With an AnnData, `y`
    may name a column of `obs`.

    Args:
        num_groups: `k`. `"auto"` is what `suggest_num_groups(X, y)` gives: up to 64.
        num_selected: Exactly this many groups per row. `None`: as many as the row needs.
        random_state: As in scikit-learn.
        objective: See `GIModel`.
        steps: The number of training batches. `None` chooses by the number of rows.
        verbose: Whether `fit` shows a progress bar.

    Attributes:
        model_: The fitted `GIModel`.
        classes_: The labels, in the order of the columns of `predict_proba`.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = np.where(x[:, 1] > 0, "high", "low")
    >>> model = gi.GIClassifier(num_groups=3, random_state=0, steps=300).fit(x, y)
    >>> model.explain(x).mask.mean(axis=0)
    array([0., 1., 0.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike | str) -> Self:
        x, labels, feature_names = self._validate_training_rows(X, y, y_numeric=False)
        check_classification_targets(labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"`y` must hold more than one class. Received: only {labels[0]!r}")
        rows, loss = Rows(x, class_indices.astype("int32")), "sparse_categorical_crossentropy"
        self.model_ = self._fit_model(rows, feature_names, loss, len(classes))
        self.classes_ = classes
        return self

    def score(
        self, X: ArrayLike, y: ArrayLike | str, sample_weight: ArrayLike | None = None
    ) -> float:
        """Returns the accuracy."""
        return super().score(X, frames.resolve_labels(X, y), sample_weight)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return self._compute_outputs(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class GIRegressor(RegressorMixin, GIEstimator):
    """As `GIClassifier`, for one number per row, in any units.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(500, 3))
    >>> model = gi.GIRegressor(num_groups=3, random_state=0, steps=300).fit(x, 900 * x[:, 2])
    >>> model.explain(x).mask.mean(axis=0)
    array([0., 0., 1.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike | str) -> Self:
        x, labels, feature_names = self._validate_training_rows(X, y, y_numeric=True)
        target = validate_array(labels, "y").astype("float64")
        arrays.to_float32(target[:, None], "y")  # The predictions are float32.
        mean, deviation = float(target.mean()), float(target.std()) or 1.0
        # Training in standard units lets all targets share one compiled loop.
        rescaling = keras.layers.Rescaling(1.0, dtype="float32")
        model = self._fit_model(
            Rows(x, ((target - mean) / deviation).astype("float32")),
            feature_names,
            "mean_squared_error",
            predictor=DefaultPredictor(1, rescaling, name="predictor", dtype="float32"),
        )
        rescaling.scale, rescaling.offset = deviation, mean
        loss = SquaredErrorInUnits(deviation, dtype="float32")
        fitting.compile_model(model, optimizer=model.optimizer, loss=loss)
        self.model_ = model
        return self

    def score(
        self, X: ArrayLike, y: ArrayLike | str, sample_weight: ArrayLike | None = None
    ) -> float:
        """Returns R2."""
        return super().score(X, frames.resolve_labels(X, y), sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        predictions = self._compute_outputs(X)[:, 0]
        # scikit-learn's metrics square the errors in the dtype of the predictions.
        fits_float32 = 1 / _MAX_FLOAT32_UNIT < self.model_.loss.unit < _MAX_FLOAT32_UNIT
        return predictions if fits_float32 else predictions.astype("float64")
