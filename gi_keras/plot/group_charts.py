"""Charts that label each group with the names of its members."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from gi_keras.explanation.result import Explanation
from gi_keras.partitions import UNASSIGNED_NAME
from gi_keras.plot.style import (
    GRAY,
    LITERAL_TEXT,
    format_names,
    get_group_colors,
    get_or_create_axes,
    hide_top_right_spines,
    set_tick_labels,
    truncate_name,
)

MAX_FEATURE_SETS = 30


def row(found: Explanation, number: int = 0, ax: Axes | None = None) -> Axes:
    """Plots one row's group values as bars. The bars of selected groups are filled.

    Args:
        found: The explanation to plot.
        number: The row's positional index in `found`.
        ax: The axes to draw on.
    """
    instance, num_groups = found[number], found.num_groups
    selected = instance.selected[0]
    values = instance.values[0].reshape(num_groups, -1).mean(axis=1)
    labels = [f"{group}: {name}" for group, name in enumerate(_label_groups(found, instance))]

    ax = get_or_create_axes(ax, 8.5, 1.4 + 0.28 * num_groups)
    colors = get_group_colors(num_groups)
    fill_colors = np.where(selected[:, None], colors, 1.0)
    ax.barh(range(num_groups), values, color=fill_colors, edgecolor=colors, linewidth=1.5)
    ax.axvline(0, color="black", linewidth=0.8)
    set_tick_labels(ax.yaxis, range(num_groups), labels)
    for text, is_selected in zip(ax.get_yticklabels(), selected, strict=True):
        text.set_fontweight("bold" if is_selected else "normal")
    ax.set(ylim=(num_groups - 0.4, -0.6), xlabel="the group's value")
    legend_handles = [
        Patch(color=GRAY, label="selected"),
        Patch(fill=False, edgecolor=GRAY, label="not selected"),
    ]
    ax.legend(handles=legend_handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_title(f"Row {truncate_name(instance.index[0])}", **LITERAL_TEXT)
    hide_top_right_spines(ax)
    return ax


def selection_by_class(found: Explanation, by: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plots the selection rate of the features in each class.

    Features of one group that are always selected together share a heatmap row. The 30 rows with
    the highest rate in any class are shown.

    Args:
        found: The explanation to plot.
        by: One class label per row.
        ax: The axes to draw on.
    """
    table = found.selection_rates(by)
    if found.partitions is None:
        patterns = np.c_[found.usual_groups(), np.packbits(found.by_feature(found.mask), axis=0).T]
    else:
        patterns = found.count_distinct_groupings()[0].T
    _, first_indices, set_ids = np.unique(patterns, axis=0, return_index=True, return_inverse=True)
    rates = table.to_numpy()[first_indices]
    top_sets = np.lexsort([-np.bincount(set_ids), -rates.max(axis=1)])[:MAX_FEATURE_SETS]
    members = found.group_members()
    if found.partitions is None:
        members = members.sort_values("correlation", key=abs, ascending=False)
    ranking = table.index.get_indexer(members["feature"].unique())
    is_unassigned = found.find_unassigned_features()[first_indices]
    labels = [
        UNASSIGNED_NAME
        if is_unassigned[set_id]
        else format_names(table.index[ranking[set_ids[ranking] == set_id]].tolist())
        for set_id in top_sets
    ]

    column_count = rates.shape[1]
    ax = get_or_create_axes(ax, 5 + 0.45 * min(column_count, 30), 2.6 + 0.28 * len(top_sets))
    image = ax.imshow(rates[top_sets], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share of rows selected")
    ax.axvline(0.5, color="white", linewidth=4)
    set_tick_labels(ax.yaxis, range(len(top_sets)), labels)
    classes = [truncate_name(name) for name in table.columns]
    set_tick_labels(
        ax.xaxis, range(column_count), classes, rotation=40, ha="right", rotation_mode="anchor"
    )
    if len(top_sets) < len(rates):
        ax.set_ylabel(f"{len(top_sets)} of {len(rates):,} sets of features")
    return ax


def _label_groups(explanation: Explanation, instance: Explanation) -> list[str]:
    """Returns the groups' names, or where groups differ by row, their members in `instance`."""
    if explanation.partitions is not None:
        return list(map(truncate_name, explanation.get_group_names(instance.regime[0])))
    groups = dict(zip(explanation.features, instance.by_feature(instance.groups)[0], strict=True))
    same_regime = explanation[explanation.regime == instance.regime[0]]
    ranked_members = same_regime.group_members().groupby("group")["feature"].agg(list)
    return [
        format_names([name for name in ranked_members.get(group, []) if groups[name] == group])
        for group in range(explanation.num_groups)
    ]
