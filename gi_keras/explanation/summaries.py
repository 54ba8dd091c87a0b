"""DataFrame and text summaries of an explanation."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gi_keras.data.tables import take_columns, to_dense
from gi_keras.explanation.arrays import ExplanationArrays
from gi_keras.explanation.rows import format_row
from gi_keras.partitions import TablePartitions

MAX_PRINTED_GROUPS = 20
# A larger table's correlations are computed on evenly spaced rows.
MAX_CORRELATED_CELLS = 2**25


def build_long_frame(explanation: ExplanationArrays) -> pd.DataFrame:
    """Implements `Explanation.to_frame`."""
    groups = explanation.by_feature(explanation.groups)
    is_valid = groups >= 0
    row_indices, feature_indices = np.nonzero(is_valid)
    contributions = np.full(explanation.selected.shape, np.nan, "float32")
    if _has_selector(explanation):
        contributions = explanation.get_main_contributions()
    return pd.DataFrame(
        {
            "row": explanation.index[row_indices],
            "regime": explanation.regime[row_indices],
            "feature": pd.Categorical.from_codes(feature_indices, explanation.features),
            "group": groups[is_valid],
            "selected": explanation.by_feature(explanation.mask)[is_valid],
            "value": explanation.by_feature(to_dense(explanation.inputs))[is_valid],
            "reconstruction": explanation.by_feature(explanation.reconstruction)[is_valid],
            "contribution": contributions[row_indices, groups[is_valid]],
        }
    )


def list_group_members(explanation: ExplanationArrays) -> pd.DataFrame:
    """Implements `Explanation.group_members`."""
    if explanation.partitions is None:
        return pd.concat(_iterate_learned_groups(explanation), ignore_index=True)
    return pd.concat(_iterate_shared_groups(explanation, explanation.partitions), ignore_index=True)


def summarize_groups(explanation: ExplanationArrays) -> pd.DataFrame:
    """Implements `Explanation.group_summary`."""
    tables = []
    for regime in np.unique(explanation.regime):
        rows = explanation.regime == regime
        if explanation.partitions is not None:
            sizes = explanation.partitions.sizes[regime].astype(float)
        else:
            groups = explanation.by_feature(explanation.groups)[rows]
            sizes = np.bincount(groups[groups >= 0], minlength=explanation.num_groups) / len(groups)
        columns = {
            "regime": regime,
            "group": np.arange(explanation.num_groups),
            "size": sizes,
            "selected": explanation.selected[rows].mean(axis=0),
            "name": explanation.get_group_names(regime),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def compute_feature_rates(explanation: ExplanationArrays, rows: np.ndarray) -> np.ndarray:
    """Returns the mean of `mask` over the boolean mask `rows`, `(d,)`."""
    if explanation.partitions is None:
        return explanation.by_feature(explanation.mask)[rows].mean(axis=0)
    counts = (
        explanation.selected[rows & (explanation.regime == regime)].sum(axis=0)[groups]
        for regime, groups in enumerate(explanation.partitions.group_indices)
    )
    return sum(counts) / rows.sum()


def compute_selection_rates(explanation: ExplanationArrays, by: ArrayLike | None) -> pd.DataFrame:
    """Implements `Explanation.selection_rates`."""
    columns: list[Hashable] = ["overall"]
    rates = [compute_feature_rates(explanation, np.ones(len(explanation), bool))]
    if by is not None:
        class_indices, classes = encode_classes(by, len(explanation))
        columns += classes
        rates += [
            compute_feature_rates(explanation, class_indices == i) for i in range(len(classes))
        ]
    features = pd.Index(explanation.features, name="feature")
    return pd.DataFrame(np.transpose(rates), index=features, columns=columns)


def encode_classes(by: ArrayLike, row_count: int) -> tuple[np.ndarray, list[Hashable]]:
    """Returns each row's class index and the sorted classes. Missing labels form one class."""
    if np.shape(by) != (row_count,):
        raise ValueError(
            f"`by` must contain one class label for each of the {row_count} rows. "
            f"Received: by.shape={np.shape(by)}"
        )
    class_indices, classes = pd.Series(by).factorize(sort=True, use_na_sentinel=False)
    return class_indices, list(classes)


def format_explanation(explanation: ExplanationArrays) -> str:
    """Returns a header and a table of the `MAX_PRINTED_GROUPS` most often selected groups.

    A single row is described by its contributions instead.
    """
    if len(explanation) == 1 and _has_selector(explanation):
        return format_row(explanation)
    header = (
        f"Explanation of the input of {explanation.layer!r}: {len(explanation):,} rows of shape "
        f"{explanation.inputs.shape[1:]}, in {explanation.num_groups} groups."
    )
    if not len(explanation):
        return header
    summary = summarize_groups(explanation)
    if explanation.partitions is None:
        del summary["name"]  # It would repeat the index.
    if explanation.regime.max() == 0:
        del summary["regime"]
    top_groups = summary.nlargest(MAX_PRINTED_GROUPS, "selected").sort_index()
    feature_rates = compute_feature_rates(explanation, np.ones(len(explanation), bool))
    lines = [
        header,
        f"A row selects {explanation.selected.sum(axis=1).mean():.3g} groups on average, "
        f"which hold {feature_rates.mean():.0%} of the features.",
        top_groups.to_string(
            index=False, formatters={"size": "{:.0f}".format, "selected": "{:.0%}".format}
        ),
    ]
    if len(top_groups) < len(summary):
        lines.append(f"and {len(summary) - len(top_groups)} more: see `group_summary()`.")
    return "\n".join(lines)


def _has_selector(explanation: ExplanationArrays) -> bool:
    return explanation.attribution is not None and explanation.attribution.has_selector


def _iterate_shared_groups(
    explanation: ExplanationArrays, partitions: TablePartitions
) -> Iterator[pd.DataFrame]:
    """Yields each group's members, in the order of their centrality at fit time."""
    features, columns = np.array(explanation.features, object), partitions.used_columns
    for regime in np.unique(explanation.regime):
        rows, groups = (
            np.flatnonzero(explanation.regime == regime),
            partitions.group_indices[regime],
        )
        rates = explanation.selected[rows].mean(axis=0)
        rows = rows[:: math.ceil(len(rows) * max(len(columns), 1) / MAX_CORRELATED_CELLS)]
        x, values = take_columns(explanation.inputs[rows], columns), explanation.values[rows]
        x = np.log1p(x.clip(0)) if partitions.is_counts else x
        correlations = np.full(len(features), np.nan)
        for group in range(explanation.num_groups):
            members = x[:, is_member := groups[columns] == group]
            correlations[columns[is_member]] = _compute_masked_correlation(
                members, values[:, group, None], np.ones(members.shape, bool)
            )
            indices = partitions.rank_members(regime, group)
            yield pd.DataFrame(
                {
                    "regime": regime,
                    "group": group,
                    "feature": features[indices],
                    "share": 1.0,
                    "correlation": correlations[indices],
                    "selected": rates[group],
                }
            )


def _iterate_learned_groups(explanation: ExplanationArrays) -> Iterator[pd.DataFrame]:
    """Yields each group's members, in descending order of centrality in these rows."""
    features = np.array(explanation.features, object)
    groups = explanation.by_feature(explanation.groups)
    x = explanation.by_feature(to_dense(explanation.inputs))
    values = explanation.values if explanation.values.ndim == 2 else explanation.values.mean(axis=2)
    for regime in np.unique(explanation.regime):
        rows = np.flatnonzero(explanation.regime == regime)
        regime_groups = groups[rows]
        for group in range(explanation.num_groups):
            is_member = regime_groups == group
            columns = np.flatnonzero(is_member.any(axis=0))
            is_member = is_member[:, columns]
            member_counts = is_member.sum(axis=0)
            selected_counts = is_member[explanation.selected[rows, group]].sum(axis=0)
            correlation = _compute_masked_correlation(
                x[np.ix_(rows, columns)], values[rows, group, None], is_member
            )
            members = pd.DataFrame(
                {
                    "regime": regime,
                    "group": group,
                    "feature": features[columns],
                    "share": member_counts / len(rows),
                    "correlation": correlation,
                    "selected": selected_counts / member_counts,
                }
            )
            centrality = members["share"] * (np.nan_to_num(np.abs(correlation)) + 1e-6)
            yield members.iloc[np.argsort(-centrality.to_numpy(), kind="stable")]


def _compute_masked_correlation(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Correlates `a` and `b` per column over the rows in `mask`. NaN if either is constant."""

    def center_columns(array: np.ndarray) -> np.ndarray:
        mean = np.broadcast_to(array, mask.shape).mean(axis=0, dtype="float64", where=mask)
        return mask * (array - mean)

    a, b = center_columns(a), center_columns(b)
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=0) / np.sqrt(np.square(a).sum(axis=0) * np.square(b).sum(axis=0))
