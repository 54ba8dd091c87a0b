"""Contributions, which run the model on subsets of each selection when they are first read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import keras
import numpy as np

from gi_keras.backend.tensors import Tensor
from gi_keras.data.arrays import take_rows
from gi_keras.explanation.shapley import get_subset_table

# Maps row indices `(b,)` and selections `(b, k)` to the model's outputs, which may be nested.
type SubsetPredictor = Callable[[np.ndarray, np.ndarray], Tensor]

_MAX_EVALUATIONS_PER_BLOCK = 2**14


@dataclass(frozen=True, eq=False)
class LazyContributions:
    """The contributions of some rows.

    Attributes:
        predict: It keeps the weights that the model had when it was explained. `None` once the
            results are known.
        row_indices: `(n,)`, the rows as `predict` numbers them.
        selected: `(n, k)`.
        has_selector: Whether the model selects groups, or uses all.
    """

    predict: SubsetPredictor | None
    row_indices: np.ndarray
    selected: np.ndarray
    has_selector: bool

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        subset = replace(self, row_indices=self.row_indices[rows], selected=self.selected[rows])
        if "results" in vars(self):
            vars(subset)["results"] = take_rows(self.results, rows)
        return subset

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the results, and not the model."""
        return vars(self) | {"results": self.results, "predict": None}

    @cached_property
    def results(self) -> tuple[Tensor, Tensor]:
        """The contributions `(n, k, outputs)` and the baseline `(n, outputs)`."""
        assert self.predict is not None
        (row_count, num_groups), counts = self.selected.shape, self.selected.sum(axis=1)
        example = self.predict(np.zeros(1, int), np.zeros((1, num_groups), "float32"))
        widths = [output.size for output in keras.tree.flatten(example)]
        contributions = [np.zeros((row_count, num_groups, width), "float32") for width in widths]
        baselines = [np.zeros((row_count, width), "float32") for width in widths]
        for count in np.unique(counts):
            subsets, weights = get_subset_table(int(count))
            rows = np.flatnonzero(counts == count)
            block_size = max(_MAX_EVALUATIONS_PER_BLOCK // len(subsets), 1)
            for block in np.split(rows, range(block_size, len(rows), block_size)):
                groups = np.nonzero(self.selected[block])[1].reshape(len(block), count)
                selections = subsets @ np.eye(num_groups, dtype="float32")[groups]
                indices = self.row_indices[block].repeat(len(subsets))
                outputs = self.predict(indices, selections.reshape(-1, num_groups))
                for index, output in enumerate(keras.tree.flatten(outputs)):
                    output = output.reshape(len(block), len(subsets), -1).astype("float32")
                    baselines[index][block] = output[:, 0]
                    # Without the baseline, a large offset in the outputs costs no digits.
                    changes = output - output[:, :1]
                    contributions[index][block[:, None], groups] = weights.T @ changes
        pack = keras.tree.pack_sequence_as
        return pack(example, contributions), pack(example, baselines)
