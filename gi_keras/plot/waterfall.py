"""One row's contributions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gi_keras.explanation.result import Explanation
from gi_keras.explanation.rows import GroupEffect, count_decimals, format_driver, report_row
from gi_keras.plot.style import (
    BLUE,
    GRAY,
    LITERAL_TEXT,
    ORANGE,
    get_or_create_axes,
    hide_top_right_spines,
    set_tick_labels,
    truncate_name,
)

MAX_BARS = 15
_MAX_LABEL_LENGTH = 44


def contributions(explanation: Explanation, row_index: int = 0, ax: Axes | None = None) -> Axes:
    """Plots a waterfall from the baseline to one row's prediction, with a bar per selected group.

    Below each group's name are the members that drove its value. A classifier's waterfall is that
    of the predicted class.

    Args:
        explanation: The explanation to plot.
        row_index: The row's position in `explanation`.
        ax: The axes to draw on.
    """
    if not isinstance(row_index, int | np.integer) or not -len(explanation) <= row_index < len(
        explanation
    ):
        raise ValueError(
            f"`row_index` must be the position of one of the {len(explanation)} rows. "
            f"Received: row_index={row_index!r}"
        )
    report = report_row(row := explanation[row_index])
    effects, decimals = report.effects, count_decimals(report)
    if len(effects) > MAX_BARS:
        effects, others = effects[: MAX_BARS - 1], effects[MAX_BARS - 1 :]
        total = sum(effect.contribution for effect in others)
        effects.append(GroupEffect(f"{len(others)} other groups", total, []))
    amounts = np.array([effect.contribution for effect in effects])
    edges = report.baseline + np.r_[0, amounts.cumsum()]
    positions = np.arange(len(effects))

    ax = get_or_create_axes(ax, 8.5, 1.5 + 0.5 * max(len(effects), 1))
    ax.use_sticky_edges = False
    colors = [ORANGE if amount > 0 else BLUE for amount in amounts]
    ax.barh(positions, amounts, 0.6, edges[:-1], color=colors)
    ax.vlines(edges[1:-1], positions[:-1] - 0.3, positions[:-1] + 1.3, GRAY, linewidth=0.8)
    ax.axvline(report.baseline, color=GRAY, linestyle=":", zorder=0)
    ax.axvline(report.prediction, color=GRAY, linewidth=0.8, zorder=0)
    set_tick_labels(
        ax.yaxis, positions, [truncate_name(e.label, _MAX_LABEL_LENGTH) for e in effects]
    )
    for position, effect, label in zip(positions, effects, ax.get_yticklabels(), strict=True):
        amount, end = f"{effect.contribution:+z,.{decimals}f}", edges[position : position + 2].max()
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        ax.annotate(
            amount, (end, position), (5, 0), textcoords="offset points", va="center", bbox=box
        )
        if effect.drivers:
            label.set_verticalalignment("bottom")
            drivers = ", ".join(format_driver(truncate_name(n), v) for n, v in effect.drivers)
            options: dict[str, Any] = {
                "ha": "right",
                "va": "top",
                "size": 8,
                "color": "dimgray",
                **LITERAL_TEXT,
            }
            options |= {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
            ax.annotate(drivers, (0, position), (-4, -2), **options)
    if not effects:
        ax.text(0.5, 0.5, "No group is selected.", transform=ax.transAxes, ha="center")
    ax.set_ylim(max(len(effects), 1) - 0.4, -0.6)
    ax.margins(x=0.12)
    subject = f"{truncate_name(report.output_name)}, " if report.output_name else ""
    title = f"Row {truncate_name(row.index[0])}: {subject}{report.prediction:,.{decimals}f}"
    ax.set_title(title, **LITERAL_TEXT)
    ax.set_xlabel(f"prediction, from a baseline of {report.baseline:,.{decimals}f} (dotted)")
    hide_top_right_spines(ax)
    return ax
