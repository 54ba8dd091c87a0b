"""Heatmaps with one column per feature."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike

from gi_keras.explanation.result import Explanation
from gi_keras.explanation.summaries import encode_classes
from gi_keras.plot.style import get_group_colors, get_or_create_axes, set_tick_labels, truncate_name

MAX_ROWS = 600
MAX_COLUMNS = 800
MAX_CO_GROUPING_FEATURES = 300
MAX_FEATURE_LABELS = 50
UNSELECTED_COLOR = to_rgb("#F4F4F4")


def groups(found: Explanation, by: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Plots rows by features, colored by group. Features are sorted by their most frequent group.

    Above 600 rows or 800 features, the largest classes and groups are subsampled, so that the
    small ones stay visible. The axis labels report the subsampling. Unassigned features are
    left out.

    Args:
        found: The explanation to plot.
        by: One class label per row, to sort the rows by. By default they are sorted by regime.
        ax: The axes to draw on.
    """
    return _draw_heatmap(found, by, ax, selected_only=False)


def selection(found: Explanation, by: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Plots the same heatmap as `groups`, with only the selected features colored."""
    return _draw_heatmap(found, by, ax, selected_only=True)


def co_grouping(found: Explanation, ax: Axes | None = None) -> Axes:
    """Plots, for each pair of features, the fraction of rows that assign both to the same group.

    Above 300 features, the largest groups are subsampled.
    """
    modal_groups = found.usual_groups()
    columns = _select_columns(found, modal_groups, MAX_CO_GROUPING_FEATURES)
    groupings, row_counts = found.count_distinct_groupings()
    indicators = ((groupings[:, columns] == g).astype("float32") for g in range(found.num_groups))
    fractions = sum(row_counts * indicator.T @ indicator for indicator in indicators) / len(found)

    ax = get_or_create_axes(ax, 7.5, 6.5)
    image = ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="share of rows in one group")
    for axis in (ax.xaxis, ax.yaxis):
        _label_features(axis, found, modal_groups, columns)
    return ax


def _draw_heatmap(
    explanation: Explanation, by: ArrayLike | None, ax: Axes | None, selected_only: bool
) -> Axes:
    classes, names = encode_classes(explanation.regime if by is None else by, len(explanation))
    if by is None:
        names = [f"regime {name}" if len(names) > 1 else "" for name in names]
    row_order = np.lexsort([*explanation.selected.T[::-1], explanation.regime, classes])
    rows = _subsample_blocks(row_order, classes, MAX_ROWS)
    modal_groups = explanation.usual_groups()
    columns = _select_columns(explanation, modal_groups, MAX_COLUMNS)
    shown = explanation[rows]
    group_indices = shown.by_feature(shown.groups)[:, columns]
    is_colored = shown.by_feature(shown.mask)[:, columns] if selected_only else group_indices >= 0
    colors = get_group_colors(explanation.num_groups)[group_indices]

    ax = get_or_create_axes(ax, 10, 6)
    pixels = np.where(is_colored[..., None], colors, UNSELECTED_COLOR)
    ax.imshow(pixels, aspect="auto", interpolation="nearest")
    class_indices, starts, centers = _find_blocks(classes[rows])
    for start in starts[1:]:
        ax.axhline(start - 0.5, color="black", linewidth=0.6)
    labels = [truncate_name(names[index]) for index in class_indices]
    _set_spaced_labels(ax.yaxis, centers, labels, min_gap=len(rows) / 50)
    ax.set_ylabel(_format_count(len(rows), len(explanation), "rows"))
    _label_features(ax.xaxis, explanation, modal_groups, columns)
    ax.set_title("Each row's selected features" if selected_only else "Each row's groups")
    return ax


def _select_columns(
    explanation: Explanation, modal_groups: np.ndarray, max_count: int
) -> np.ndarray:
    """Returns about `max_count` feature indices at most, sorted so that groups form blocks.

    The primary key is `modal_groups`, followed by the groups in the first row of each regime.
    """
    first_rows = np.unique(explanation.regime, return_index=True)[1]
    order = np.lexsort([*(shown := explanation[first_rows]).by_feature(shown.groups), modal_groups])
    order = order[~explanation.find_unassigned_features()[order]]
    return _subsample_blocks(order, modal_groups, max_count)


def _subsample_blocks(order: np.ndarray, block_ids: np.ndarray, max_count: int) -> np.ndarray:
    """Keeps about `max_count` of `order`, evenly spaced per block. The largest shrink first."""
    blocks = np.split(order, _find_blocks(block_ids[order])[1][1:])
    sizes, limits = np.array([len(block) for block in blocks]), np.arange(1, max_count + 1)
    limit = max((np.minimum(sizes, limits[:, None]).sum(axis=1) <= max_count).sum(), 1)
    return np.concatenate(
        [
            block[np.linspace(0, len(block) - 1, min(limit, len(block))).round().astype(int)]
            for block in blocks
        ]
    )


def _find_blocks(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the value, start index and center of each run of equal values."""
    values, starts, sizes = np.unique(sorted_values, return_index=True, return_counts=True)
    return values, starts, starts + (sizes - 1) / 2


def _label_features(
    axis: Axis, explanation: Explanation, modal_groups: np.ndarray, columns: np.ndarray
) -> None:
    """Labels `axis` with feature names, or above `MAX_FEATURE_LABELS` with groups."""
    count_label = _format_count(len(columns), len(modal_groups), "features")
    rotation = 90 if axis is axis.axes.xaxis else 0
    if len(columns) <= MAX_FEATURE_LABELS:
        names = [truncate_name(name) for name in np.array(explanation.features)[columns]]
        set_tick_labels(axis, range(len(columns)), names, rotation=rotation, fontsize=8)
        axis.set_label_text(count_label)
    else:
        group_indices, _, centers = _find_blocks(modal_groups[columns])
        if explanation.partitions is None or explanation.partitions.regime_count > 1:
            _set_spaced_labels(axis, centers, list(map(str, group_indices)), len(columns) / 45)
            axis.set_label_text(f"{count_label}, by usual group")
        else:
            group_names = explanation.get_group_names()
            names = [truncate_name(group_names[index]) for index in group_indices]
            _set_spaced_labels(axis, centers, names, len(columns) / 38, rotation)
            axis.set_label_text(f"{count_label}, by group")


def _set_spaced_labels(
    axis: Axis, positions: np.ndarray, labels: list[str], min_gap: float, rotation: int = 0
) -> None:
    """Sets tick labels, omitting those within `min_gap` of the previous one to avoid overlap."""
    indices = [0]
    for index, position in enumerate(positions):
        if position - positions[indices[-1]] >= min_gap:
            indices.append(index)
    set_tick_labels(
        axis,
        positions[indices],
        [labels[index] for index in indices],
        fontsize=9,
        rotation=rotation,
    )


def _format_count(count: int, total: int, unit: str) -> str:
    return f"{total:,} {unit}" if count == total else f"{count:,} of {total:,} {unit}"
