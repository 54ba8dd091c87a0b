"""Plots of the training history and of evaluation results."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gi_keras.evaluation.auditing import Audit
from gi_keras.evaluation.num_groups import Suggestion
from gi_keras.evaluation.resampling import Stability
from gi_keras.plot.style import (
    BLUE,
    GRAY,
    LITERAL_TEXT,
    ORANGE,
    format_names,
    get_group_colors,
    get_or_create_axes,
    hide_top_right_spines,
    set_tick_labels,
    truncate_name,
)


def training(
    history: keras.callbacks.History | Mapping[str, Sequence[float]], ax: Axes | None = None
) -> Axes:
    """Plots each loss by epoch. Validation losses are dashed.

    Args:
        history: The `History` returned by `fit`, or its `history` dict.
        ax: The axes to draw on.
    """
    logs = getattr(history, "history", history)
    names = [name for name in logs if name.endswith("loss") and not name.startswith("val_")]
    ax = get_or_create_axes(ax, 7, 4)
    # Skip yellow, which has too little contrast for lines.
    colors = np.delete(get_group_colors(len(names) + 3), 2, axis=0)
    for name, color in zip(names, colors, strict=False):
        for key, line_format in ((name, "o-"), (f"val_{name}", "o--")):
            if key in logs:
                losses, epoch_count = logs[key], len(logs[name])
                stride = epoch_count // len(losses)  # Above 1 with `validation_freq`.
                epochs = np.arange(stride, epoch_count + 1, stride)[: len(losses)]
                ax.plot(epochs, losses, line_format, color=color, ms=3, label=truncate_name(key))
    ax.set(xlabel="epoch", ylabel="loss", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    for text in ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set(**LITERAL_TEXT)
    hide_top_right_spines(ax)
    return ax


def audit(result: Audit, ax: Axes | None = None) -> Axes:
    """Plots each score of `gi.audit` with its 95% interval. The interval of chance is shaded."""
    ax = get_or_create_axes(ax, 6.5, 3)
    chance = result.scores["chance"]
    ax.axvspan(chance.low, chance.high, color=GRAY, alpha=0.25, linewidth=0)
    for index, (name, (value, low, high)) in enumerate(result.scores.items()):
        color = BLUE if result.beats_chance(name) else "dimgray"
        ax.plot([low, high], [index, index], color=color, linewidth=2)
        ax.plot(value, index, "o", color=color)
        ax.annotate(f"{value:.2f}", (high, index), (6, -3.5), textcoords="offset points")
    set_tick_labels(ax.yaxis, range(len(result.scores)), list(result.scores))
    ax.margins(x=0.15)
    ax.set(
        ylim=(len(result.scores) - 0.5, -0.5),
        xlabel=f"{result.metric} on {result.num_rows:,} held-out rows",
    )
    hide_top_right_spines(ax)
    return ax


def num_groups(suggestion: Suggestion, ax: Axes | None = None) -> Axes:
    """Plots the log likelihood and explained variance per candidate of `gi.suggest_num_groups`."""
    ax = get_or_create_axes(ax, 7, 4)
    ax.plot(suggestion.candidates, suggestion.log_likelihood, "o-", color=BLUE, ms=4)
    ax.set_ylabel("held-out log likelihood a feature (solid)", color=BLUE)
    right_ax = ax.twinx()
    right_ax.plot(suggestion.candidates, suggestion.explained, "s--", color=ORANGE, ms=4)
    right_ax.set_ylabel("share of variance reconstructed (dashed)", color=ORANGE)
    ax.axvline(suggestion.num_groups, color=GRAY, zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    bound_note = "" if suggestion.bound is None else f"; the paper's bound: {suggestion.bound}"
    ax.set(xlabel="number of groups", title=f"Suggested: {suggestion.num_groups}{bound_note}")
    return ax


def stability(result: Stability, ax: Axes | None = None) -> Axes:
    """Plots each feature's `firmness` from `gi.stability`, with one row per consensus group."""
    grouped = result.features.groupby(["regime", "group"])
    has_regimes = result.features["regime"].nunique() > 1
    colors = get_group_colors(result.features["group"].max() + 1)
    ax = get_or_create_axes(ax, 9, 1.4 + 0.3 * len(grouped))
    labels, rng = [], np.random.default_rng(0)
    for index, ((regime, group), members) in enumerate(grouped):
        x, y = members["firmness"].to_numpy(), index + rng.uniform(-0.3, 0.3, len(members))
        is_stable = members["stable"].to_numpy()
        ax.plot(x[~is_stable], y[~is_stable], "x", color="silver", ms=3, rasterized=True)
        ax.plot(x[is_stable], y[is_stable], "o", color=colors[group], ms=3, rasterized=True)
        names = members["feature"][is_stable].tolist()
        prefix = f"regime {regime}, " if has_regimes else ""
        labels.append(f"{prefix}{group}: {format_names(names) if names else 'not stable'}")
    set_tick_labels(ax.yaxis, range(len(labels)), labels)
    for text, (_, members) in zip(ax.get_yticklabels(), grouped, strict=True):
        if members["stably_selected"][members["stable"]].mean() > 0.5:
            text.set_fontweight("bold")
    ax.set(xlim=(min(ax.get_xlim()[0], -0.05), 1.05), ylim=(len(labels) - 0.4, -0.6))
    ax.set_xlabel("firmness (dot: stable; cross: not; bold: stably selected)")
    hide_top_right_spines(ax)
    return ax
