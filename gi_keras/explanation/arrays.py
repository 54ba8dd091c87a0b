"""The arrays of an explanation, with the accessors that need only NumPy."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from gi_keras.data.arrays import take_rows
from gi_keras.data.tables import Table
from gi_keras.explanation.contributions import LazyContributions
from gi_keras.ops import get_position_shape
from gi_keras.partitions import TablePartitions

# The output of `keras.Model.predict`: nested if the model has several outputs.
type Predictions = np.ndarray | list[Predictions] | tuple[Predictions, ...] | dict[str, Predictions]

_SHARED_FIELDS = ("layer", "feature_names", "output_names", "partitions")
# With `partitions`, these may be given as `None`. They are then computed when they are read.
LAZY_FIELDS = ("groups", "mask", "reconstruction")


@dataclass(frozen=True, eq=False, repr=False)
class ExplanationFields:
    """The constructor's arguments. `Explanation` documents them."""

    inputs: Table
    groups: np.ndarray
    mask: np.ndarray
    reconstruction: np.ndarray
    selected: np.ndarray
    values: np.ndarray
    regime: np.ndarray
    predictions: Predictions
    index: np.ndarray
    layer: str
    feature_names: list[str] | None
    salience: np.ndarray
    output_names: np.ndarray | None = None
    partitions: TablePartitions | None = None
    attribution: LazyContributions | None = None

    def __post_init__(self) -> None:
        for name in LAZY_FIELDS:
            if vars(self)[name] is None:
                del vars(self)[name]


class ExplanationArrays(ExplanationFields):
    """The base class of `Explanation`. `summaries` reads this type."""

    @cached_property
    def groups(self) -> np.ndarray:  # type: ignore[override]
        return self._get_partitions().group_indices[self.regime]

    @cached_property
    def mask(self) -> np.ndarray:  # type: ignore[override]
        mask = np.empty(self.inputs.shape, bool)
        for regime, groups in enumerate(self._get_partitions().group_indices):
            rows = self.regime == regime
            mask[rows] = self.selected[rows].take(groups, axis=1)
        return mask

    @cached_property
    def reconstruction(self) -> np.ndarray:  # type: ignore[override]
        return self._get_partitions().reconstruct(self.regime, self.values)

    def _get_partitions(self) -> TablePartitions:
        assert self.partitions is not None
        return self.partitions

    @property
    def contributions(self) -> Predictions:
        """`(n, k, outputs)`: each selected group's Shapley value, in the units of `predictions`."""
        return self._get_attribution().results[0]

    @property
    def baseline(self) -> Predictions:
        """`(n, outputs)`: the output with no group selected. Contributions add the rest."""
        return self._get_attribution().results[1]

    def _get_attribution(self) -> LazyContributions:
        if self.attribution is None:
            raise ValueError(
                "This `Explanation` was not made by `explain`: it has no contributions"
            )
        return self.attribution

    def __len__(self) -> int:
        return len(self.regime)

    def __getitem__(self, rows: slice | ArrayLike) -> Self:
        """Selects rows by integer, slice, list or boolean mask. An integer keeps the row axis."""
        indexer = rows if isinstance(rows, slice) else np.atleast_1d(np.asarray(rows))
        names = [field.name for field in fields(self) if field.name not in _SHARED_FIELDS]
        return self.replace(**{name: take_rows(vars(self).get(name), indexer) for name in names})

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values for some fields, without computing the lazy ones."""
        arguments: dict[str, Any] = {f.name: vars(self).get(f.name) for f in fields(self)}
        return type(self)(**arguments | changes)

    @property
    def num_groups(self) -> int:
        return self.selected.shape[1]

    @cached_property
    def features(self) -> list[str]:
        """`feature_names` if set, otherwise each feature's index, such as `"3"` or `"12,7"`."""
        indices = np.ndindex(get_position_shape(self.inputs.shape))
        return self.feature_names or [",".join(map(str, index)) for index in indices]

    def get_group_names(self, regime: int = 0) -> list[str]:
        """Returns the `k` names, which depend on the fitted model alone.

        On a table a name joins the two most central members, with `-` before one that falls as
        the value rises. Where the members differ from row to row, it is such as `"group 3"`.
        """
        if self.partitions is None:
            return [f"group {group}" for group in range(self.num_groups)]
        return self.partitions.get_group_names(regime, self.features)

    def get_output_indices(self) -> np.ndarray:
        """Returns the index of each row's largest output, such as its class, `(n,)`."""
        outputs = keras.tree.flatten(self.predictions)[0]
        return outputs.reshape(len(self), math.prod(outputs.shape[1:])).argmax(axis=1)

    def get_main_contributions(self) -> np.ndarray:
        """Returns the contributions `(n, k)` to each row's largest output, or to the only one."""
        contributions = keras.tree.flatten(self.contributions)[0]
        return contributions[np.arange(len(self)), :, self.get_output_indices()]

    def by_feature(self, array: np.ndarray) -> np.ndarray:
        """Reshapes `groups`, `mask`, `inputs` or `reconstruction` to `(n, d)`.

        Channels are averaged.
        """
        if array.ndim > 2:
            array = array.mean(axis=-1) if array.dtype.kind == "f" else array[..., 0]
        return array.reshape(len(self), math.prod(array.shape[1:]))

    def usual_groups(self) -> np.ndarray:
        """Returns each feature's most frequent group index, with shape `(d,)`."""
        groups, row_counts = self.count_distinct_groupings()
        return np.argmax([row_counts @ (groups == g) for g in range(self.num_groups)], axis=0)

    def count_distinct_groupings(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns groupings `(r, d)` and how many rows have each: one per regime, or per row."""
        if self.partitions is None:
            return self.by_feature(self.groups), np.ones(len(self), "float32")
        regimes, row_counts = np.unique(self.regime, return_counts=True)
        return self.partitions.group_indices[regimes], row_counts

    def find_unassigned_features(self) -> np.ndarray:
        """Returns a `(d,)` mask of the features that are unassigned in every regime."""
        if self.partitions is None:
            return np.zeros(len(self.features), bool)
        groups = self.partitions.group_indices
        return np.take_along_axis(self.partitions.unassigned[: len(groups)], groups, 1).all(axis=0)
