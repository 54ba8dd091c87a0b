"""Plots. Each function draws on `ax`, or on a new figure, and returns the axes.

The palette is colorblind-safe, and a group index has the same color in every plot.
"""

from gi_keras.plot.diagnostics import audit, num_groups, stability, training
from gi_keras.plot.dot_plot import values_by_class
from gi_keras.plot.group_charts import row, selection_by_class
from gi_keras.plot.heatmaps import co_grouping, groups, selection
from gi_keras.plot.image_grid import images
from gi_keras.plot.waterfall import contributions

__all__ = [
    "audit",
    "co_grouping",
    "contributions",
    "groups",
    "images",
    "num_groups",
    "row",
    "selection",
    "selection_by_class",
    "stability",
    "training",
    "values_by_class",
]
