"""A grid of images with their groups and selected pixels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gi_keras.explanation.result import Explanation
from gi_keras.plot.style import get_group_colors, get_or_create_axes, set_tick_labels, truncate_name

MAX_IMAGES = 200
# Fill colors for unselected pixels. Neither is a gray, so no grayscale pixel looks unselected.
DARK_FILL, LIGHT_FILL = (0.10, 0.16, 0.40), (0.80, 0.87, 0.97)


def images(
    found: Explanation,
    titles: Sequence[object] | np.ndarray | None = None,
    pictures: ArrayLike | None = None,
    columns: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plots each image above its groups and its selected pixels.

    Args:
        found: The explanation of at most 200 images. Slice a larger one, as in `found[:10]`.
        titles: One title per column.
        pictures: The model's input images, if the GI layer's input is a feature map. The groups
            are resized to match them.
        columns: The number of images after which the grid wraps.
        ax: The axes to draw on.
    """
    x = np.asarray(found.inputs if pictures is None else pictures, "float32")
    if not (x.ndim == found.groups.ndim == 4 and 0 < len(x) == len(found) <= MAX_IMAGES):
        raise ValueError(
            f"`found` must explain 1 to {MAX_IMAGES} images, and `pictures` must contain one image "
            f"for each. Received: found.groups.shape={found.groups.shape}, pictures.shape={x.shape}"
        )
    tiles, columns = _render_tiles(x, found), min(columns, len(x))
    gap = max(x.shape[2] // 14, 1)
    blank_count = -len(x) % columns
    tiles = np.pad(tiles, [(0, blank_count), (0, 0), (0, gap), (0, gap), (0, 0)], constant_values=1)
    _, _, height, width, _ = tiles.shape
    grid = tiles.reshape(-1, columns, 3, height, width, 3).transpose(0, 2, 3, 1, 4, 5)
    row_count = len(grid)

    ax = get_or_create_axes(ax, 1 + 1.0 * columns, 0.5 + 3.0 * row_count * height / width)
    ax.imshow(grid.reshape(-1, columns * width, 3), interpolation="nearest")
    set_tick_labels(
        ax.yaxis,
        (np.arange(3 * row_count) + 0.5) * height - gap,
        ["image", "groups", "selected"] * row_count,
    )
    labels = [] if titles is None else [truncate_name(title) for title in list(titles)[:columns]]
    ax.tick_params(labeltop=True, labelbottom=False)
    set_tick_labels(ax.xaxis, (np.arange(len(labels)) + 0.5) * width - gap, labels)
    ax.spines[:].set_visible(False)
    return ax


def _render_tiles(x: np.ndarray, explanation: Explanation) -> np.ndarray:
    """Returns the image, groups and selection tiles, with shape `(n, 3, height, width, RGB)`."""
    pixels = x if x.shape[3] == 3 else np.repeat(x.mean(axis=3, keepdims=True), 3, axis=3)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    rows, columns = (
        np.arange(x.shape[axis]) * explanation.groups.shape[axis] // x.shape[axis]
        for axis in (1, 2)
    )
    groups, mask = (
        array[:, rows[:, None], columns, 0] for array in (explanation.groups, explanation.mask)
    )
    is_selection_bright = (pixels - pixels.mean())[mask].sum() > 0
    # Padding has group index -1, which selects the appended white.
    colors = np.vstack([get_group_colors(explanation.num_groups), np.ones(3)])
    selection = np.where(mask[..., None], pixels, DARK_FILL if is_selection_bright else LIGHT_FILL)
    return np.stack([pixels, colors[groups], selection], axis=1)
