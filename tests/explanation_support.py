"""Builds result objects directly in NumPy, so that tests of tables and plots trace no graph."""

import numpy as np
import pandas as pd
from support import generate_modules

import gi_keras as gi
from gi_keras.evaluation.scoring import Score

CHANCE = Score(0.5, 0.45, 0.55)
ABOVE_CHANCE = Score(0.9, 0.85, 0.95)


def build_explanation(x, groups, selected=None, regime=None, num_groups=None):
    """Return a self-consistent `Explanation` whose group values are the members' means.

    Args:
        x: A DataFrame, or an array of shape `(n, d)` or `(n, *positions, channels)`.
        groups: Group indices that broadcast to `x` without its channel axis; -1 for padding.
        selected: `(n, k)` booleans. Random by default.
        regime: `(n,)` regime indices. All 0 by default.
        num_groups: `k`. By default the largest index in `groups` plus 1.
    """
    inputs, rng = np.asarray(x, "float32"), np.random.default_rng(0)
    row_count, is_table = len(inputs), inputs.ndim == 2
    channels_last = inputs[..., None] if is_table else inputs
    groups = np.broadcast_to(groups, channels_last.shape[:-1]).reshape(row_count, -1)
    num_groups = num_groups or groups.max() + 1
    if selected is None:
        selected = rng.random((row_count, num_groups)) < 0.5
    features = channels_last.reshape(*groups.shape, -1)
    assignment = (groups[..., None] == np.arange(num_groups)).astype("float32")
    values = assignment.mT @ features / assignment.sum(axis=1).clip(1)[..., None]

    def broadcast_to_inputs(array):
        return np.broadcast_to(array, features.shape).reshape(inputs.shape)

    is_frame = isinstance(x, pd.DataFrame)
    return gi.Explanation(
        inputs=inputs,
        groups=broadcast_to_inputs(groups[..., None]).astype("int32"),
        mask=broadcast_to_inputs(assignment @ selected[..., None] > 0),
        reconstruction=broadcast_to_inputs(assignment @ values),
        selected=selected,
        values=values[..., 0] if is_table else values,
        regime=np.zeros(row_count, "int32") if regime is None else regime,
        predictions=rng.dirichlet([1, 1], row_count),
        index=np.asarray(x.index) if is_frame else np.arange(row_count),
        salience=np.zeros(selected.shape, "float32"),
        layer="gi_model",
        feature_names=list(x.columns) if is_frame else None,
    )


def build_module_explanation(row_count, regimes=1):
    """Explain `generate_modules` by its true groups, with columns `g0...` and rows `cell 0...`."""
    x, groups, _ = generate_modules(row_count, regimes)
    frame = pd.DataFrame(x, index=[f"cell {index}" for index in range(row_count)]).add_prefix("g")
    regime = np.unique(groups, axis=0, return_inverse=True)[1]
    return build_explanation(frame, groups, regime=regime)


def build_audit(overrides=None, refitted=False):
    """Return the `Audit` of a faithful model, with the scores in `overrides` replaced."""
    scores = {
        "full model": ABOVE_CHANCE,
        "selected values alone": Score(0.88, 0.83, 0.93),
        "groups alone": Score(0.52, 0.47, 0.57),
        "salience alone": CHANCE,
        "selection pattern alone": Score(0.49, 0.44, 0.54),
        "chance": CHANCE,
        "all features": Score(0.92, 0.87, 0.97),
    }
    return gi.Audit(scores | (overrides or {}), "accuracy", 1200, refitted)


def build_stability(stable=True, stably_selected=True, has_labels=True):
    """Return a `Stability` of 24 features in 3 groups of 8.

    Group 2 is never stable, and only group 0 can be stably selected.
    """
    groups = np.arange(24) // 8
    features = pd.DataFrame(
        {
            "regime": 0,
            "group": groups,
            "feature": [f"g{index}" for index in range(24)],
            "firmness": np.linspace(1, 0.3, 24),
            "stable": stable & (groups < 2),
            "selected": np.where(groups == 0, 0.9, 0.0),
            "stably_selected": (stably_selected and has_labels) & (groups == 0),
        }
    )
    return gi.Stability(features, 4, *((ABOVE_CHANCE, CHANCE) if has_labels else (None, None)))


def build_history():
    """Return the `history` dict of 3 epochs with validation data."""
    losses = {"loss": [3, 2, 1.5], "reconstruction_loss": [1, 0.8, 0.7], "task_loss": [2, 1.2, 0.8]}
    return losses | {f"val_{name}": [1.1 * loss for loss in losses[name]] for name in losses}
