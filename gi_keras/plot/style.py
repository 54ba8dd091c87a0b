"""Colors, labels and axes helpers shared by all plots."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike


class TextOptions(TypedDict):
    parse_math: bool
    usetex: bool


# Okabe and Ito's colorblind-safe palette, with black replaced by gray.
PALETTE = ("#0072B2", "#D55E00", "#F0E442", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#999999")
BLUE, ORANGE, GRAY = PALETTE[0], PALETTE[1], PALETTE[-1]
# Renders user-supplied names verbatim, not as mathtext or TeX.
LITERAL_TEXT: TextOptions = {"parse_math": False, "usetex": False}
MAX_NAME_LENGTH = 26
MAX_NAMES_PER_LABEL = 3


def get_group_colors(num_groups: int) -> np.ndarray:
    """Returns `(num_groups, 3)` RGB values. After 8, the palette repeats darker, then lighter."""
    shade, hue = np.divmod(np.arange(num_groups), len(PALETTE))
    colors = np.array([to_rgb(color) for color in PALETTE])[hue]
    return np.choose(shade[:, None] % 3, [colors, 0.55 * colors, 0.5 + 0.5 * colors])


def get_or_create_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Returns `ax`, or if it is `None` the axes of a new figure of `width` by `height` inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def truncate_name(name: object, max_length: int = MAX_NAME_LENGTH) -> str:
    """Elides the middle of a name over `max_length`: names tend to differ at either end."""
    text, half = str(name), max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"


def format_names(names: Sequence[object]) -> str:
    """Joins the leading `names` that fit in a label, and appends the count of the omitted ones."""
    labels = [truncate_name(name) for name in names[:MAX_NAMES_PER_LABEL]]
    while len(labels) > 1 and len(", ".join(labels)) > 1.5 * MAX_NAME_LENGTH:
        labels.pop()
    omitted_count = len(names) - len(labels)
    return ", ".join(labels) + f" +{omitted_count:,}" * (omitted_count > 0) or "(empty)"


def set_tick_labels(
    axis: Axis, positions: ArrayLike, labels: Sequence[str], **text_options: str | float
) -> None:
    """Draws `labels` verbatim at `positions`, without tick marks."""
    axis.set_ticks(positions, labels, minor=False, **{**LITERAL_TEXT, **text_options})
    axis.set_tick_params(length=0)


def hide_top_right_spines(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
