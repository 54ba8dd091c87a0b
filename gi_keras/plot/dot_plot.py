"""A dot plot of groups by classes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from gi_keras.explanation.result import Explanation
from gi_keras.explanation.summaries import encode_classes
from gi_keras.plot.style import GRAY, get_or_create_axes, set_tick_labels, truncate_name

MAX_GROUPS = 40
# A group is drawn if this fraction of some class selects it.
MIN_SELECTION_RATE = 0.1
# Standardized values beyond this get the end of the color scale.
MAX_COLOR_VALUE = 3.0
_MIN_DOT_AREA, _MAX_DOT_AREA = 6, 170


def values_by_class(explanation: Explanation, by: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plots a dot per class and group. Its color is the mean value, its area the selection rate.

    It shows up to 40 groups that at least 10% of some class select, ordered by the class in which
    their value is highest.

    Args:
        explanation: The explanation to plot.
        by: One class label per row.
        ax: The axes to draw on.
    """
    class_indices, classes = encode_classes(by, len(explanation))
    means, rates, names = _aggregate_groups(explanation, class_indices, len(classes))
    peak_rates = np.nanmax(rates, axis=0)
    shown = np.argsort(-peak_rates, kind="stable")[:MAX_GROUPS]
    if (is_used := peak_rates[shown] >= MIN_SELECTION_RATE).any():
        shown = shown[is_used]
    peak_classes, peaks = np.nanargmax(means, axis=0), np.nanmax(means, axis=0)
    shown = shown[np.lexsort([-peaks[shown], peak_classes[shown]])]

    ax = get_or_create_axes(ax, 4.5 + 0.27 * len(shown), 2.6 + 0.28 * min(len(classes), 60))
    rows, columns = np.indices((len(classes), len(shown)))
    is_standardized = explanation.partitions is not None
    limit = min(np.nanmax(np.abs(means[:, shown])), MAX_COLOR_VALUE) or 1.0
    dots = ax.scatter(
        columns,
        rows,
        _compute_area(rates[:, shown]),
        means[:, shown],
        cmap="RdBu_r" if is_standardized else "viridis",
        norm=CenteredNorm(halfrange=limit) if is_standardized else None,
        edgecolors=GRAY,
        linewidths=0.5,
    )
    label = "mean value, in standard deviations" if is_standardized else "mean value"
    extend = "both" if limit == MAX_COLOR_VALUE and is_standardized else "neither"
    ax.figure.colorbar(dots, ax=ax, label=label, extend=extend, pad=0.02)
    handles = [
        Line2D(
            [],
            [],
            ls="",
            marker="o",
            color=GRAY,
            ms=_compute_area(rate) ** 0.5,
            label=f"{rate:.0%}",
        )
        for rate in (0.0, 0.25, 0.5, 1.0)
    ]
    ax.legend(
        handles=handles,
        title="rows that select the group",
        columnspacing=0.8,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        frameon=False,
        ncols=4,
    )
    labels = [truncate_name(names[index]) for index in shown]
    set_tick_labels(ax.xaxis, range(len(shown)), labels, rotation=90, fontsize=9)
    set_tick_labels(ax.yaxis, range(len(classes)), [truncate_name(name) for name in classes])
    ax.set(xlim=(-0.7, len(shown) - 0.3), ylim=(len(classes) - 0.3, -0.7))
    if len(shown) < len(names):
        ax.set_xlabel(f"{len(shown)} of {len(names)} groups")
    return ax


def _aggregate_groups(
    explanation: Explanation, class_indices: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Returns mean values and selection rates, `(classes, regimes * k)`, and the groups' names.

    Both are NaN where a class has no row in a regime.
    """
    values = explanation.values if explanation.values.ndim == 2 else explanation.values.mean(axis=2)
    regimes, blocks, names = np.unique(explanation.regime), [], []
    for regime in regimes:
        block = np.full((2, class_count, explanation.num_groups), np.nan)
        for index in np.unique(class_indices[in_regime := explanation.regime == regime]):
            rows = in_regime & (class_indices == index)
            block[:, index] = values[rows].mean(axis=0), explanation.selected[rows].mean(axis=0)
        blocks.append(block)
        prefix = f"regime {regime}: " if len(regimes) > 1 else ""
        names += [prefix + name for name in explanation.get_group_names(regime)]
    means, rates = np.concatenate(blocks, axis=2)
    return means, rates, names


def _compute_area[Rate: (float, np.ndarray)](rate: Rate) -> Rate:
    return _MIN_DOT_AREA + (_MAX_DOT_AREA - _MIN_DOT_AREA) * rate
