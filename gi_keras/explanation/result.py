"""The per-row outputs of a GI layer.

The methods import `summaries` on first use, so that importing this module does not import pandas.
"""

from __future__ import annotations  # So that `inspect.signature` works before pandas is imported.

import os
from typing import TYPE_CHECKING

from gi_keras.explanation.arrays import ExplanationArrays

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData
    from numpy.typing import ArrayLike


class Explanation(ExplanationArrays):
    """NumPy arrays for `n` rows and `k` groups. Index it like an array to select rows.

    Printing one row, as in `print(explanation[0])`, gives its prediction and its groups by
    contribution. Contributions, and a table's `groups`, `mask` and `reconstruction`, are computed
    when they are first read, so on a large table select rows first.

    Attributes:
        inputs: The explained tensor: the GI layer's input. A sparse table is not copied.
        groups: Each feature's group index, in the shape of `inputs`; -1 for padding.
        mask: Whether each feature's group is selected, in the shape of `inputs`.
        reconstruction: `x_hat`, in the shape and units of `inputs`.
        selected: `(n, k)`, whether each group is selected. All `True` without a selector.
        values: `(n, k)`, each group's value, with a trailing axis if the input has channels.
        salience: `(n, k)`, 1 where a group is selected because its value is extreme. All 0 unless
            the groups are a table's and were fitted with labels.
        contributions: `(n, k, outputs)`, in the units of `predictions`: the Shapley values of the
            selected groups, exact for up to 10 of them. An unselected group's are 0.
        baseline: `(n, outputs)`, the output with no group selected, so that
            `baseline + contributions.sum(1)` equals `predictions`.
        regime: `(n,)`, the index of the shared partition that each row is assigned to.
        predictions: The model's output, as returned by `predict`.
        index: `(n,)`, each row's label in a DataFrame or AnnData, or otherwise its position.
        layer: The name of the GI layer.
        feature_names: The name of each feature, or `None` if unknown.
        output_names: A `GIClassifier`'s classes, or `None`.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(200, 2)).repeat([3, 2], axis=1)
    >>> model = gi.GIModel(num_groups=2, feature_names=list("abcde"))
    >>> model.adapt(x)
    >>> model.explain(x)[:50].group_members().groupby("group").feature.agg(sorted).tolist()
    [['a', 'b', 'c'], ['d', 'e']]
    """

    def to_frame(self) -> pd.DataFrame:
        """Returns a long-format DataFrame with one row per input row and feature, except padding.

        The columns are `row`, `regime`, `feature`, `group`, `selected`, `value`,
        `reconstruction` and `contribution`: that of the feature's whole group to the row's largest
        output, or NaN if the model selects no groups.
        """
        from gi_keras.explanation import summaries

        return summaries.build_long_frame(self)

    def group_members(self) -> pd.DataFrame:
        """Returns one row per regime, group and member, with each group's most central first.

        `share` is the fraction of the regime's rows that assign the feature to the group: always
        1 with the mixture generator. Over those rows, `correlation` is the correlation between
        the feature and the group's value, and `selected` is the group's selection rate.
        """
        from gi_keras.explanation import summaries

        return summaries.list_group_members(self)

    def group_summary(self) -> pd.DataFrame:
        """Returns one row per regime and group.

        `size` is the group's mean size, `selected` is its selection rate, and `name` is from
        `get_group_names`.
        """
        from gi_keras.explanation import summaries

        return summaries.summarize_groups(self)

    def selection_rates(self, by: ArrayLike | None = None) -> pd.DataFrame:
        """Returns the mean of `mask` per feature, in the column `overall` and one column per class.

        Args:
            by: One class label per row, in row order.
        """
        from gi_keras.explanation import summaries

        return summaries.compute_selection_rates(self, by)

    def write_to_anndata(self, adata: AnnData, key: str = "gi") -> None:
        """Stores the explanation in `adata`, whose cells and genes are matched by name.

        `obsm` gets the `(n, k)` arrays `gi_values`, `gi_selected` and `gi_contributions` (to the
        predicted class), and `obs` a classifier's `gi_prediction`. `var["gi_group"]` is each
        gene's group index, or -1 for a gene that the model lacks, and `uns["gi"]["group_names"]`
        names the groups. With several regimes there are also `obs["gi_regime"]`, a further `var`
        column `gi_group_regime_1` and so on, and a row of names for each.

        Args:
            adata: It is modified in place. Each of its cells must have been explained.
            key: Replaces `gi` in these names.
        """
        from gi_keras.explanation import writers

        writers.write_to_anndata(self, adata, key)

    def write_gmt(self, path: str | os.PathLike[str]) -> None:
        """Writes a table's groups as gene sets in the GMT format, most central members first.

        The unassigned group is left out. Members that fall as their group's value rises form a
        set of their own, whose name ends in `_negative`.
        """
        from gi_keras.explanation import writers

        writers.write_gmt(self, path)

    def __repr__(self) -> str:
        from gi_keras.explanation import summaries

        return summaries.format_explanation(self)
