import io

import numpy as np
import pandas as pd
import pytest
from explanation_support import (
    build_audit,
    build_explanation,
    build_history,
    build_module_explanation,
    build_stability,
)
from matplotlib import pyplot
from matplotlib.figure import Figure
from support import build_model, generate_bars, generate_modules

import gi_keras as gi

SPECIAL_NAMES = ["$5_{a}", r"$\nonsense$", "<b>&", "_hidden", "x" * 200, "f"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def explanation_and_labels():
    x, _, factors = generate_modules(100, d=6, k=6)
    explanation = build_explanation(pd.DataFrame(x, columns=SPECIAL_NAMES), np.arange(6))
    return explanation, np.where(factors[:, 0] > 0, *SPECIAL_NAMES[:2])


def render_svg(ax):
    with pyplot.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer := io.StringIO(), format="svg")
    return buffer.getvalue()


def get_pixels(ax):
    return ax.images[0].get_array()


def get_curves(ax):
    return {line.get_label(): list(line.get_ydata()) for line in ax.lines}


def get_audit_markers(ax):
    return [line.get_xdata()[0] for line in ax.lines[1::2]]


@pytest.mark.parametrize(
    "plot",
    [
        gi.plot.groups,
        gi.plot.selection,
        gi.plot.selection_by_class,
        lambda explanation, by, ax: gi.plot.co_grouping(explanation, ax=ax),
        lambda explanation, by, ax: gi.plot.row(explanation, 3, ax=ax),
    ],
)
def test_names_are_rendered_verbatim_on_the_supplied_axes(plot, explanation_and_labels):
    ax = Figure().subplots()
    assert plot(*explanation_and_labels, ax=ax) is ax
    svg = render_svg(ax)
    assert r"$\nonsense$" in svg
    assert "<b>" not in svg
    assert "x" * 30 not in svg


def test_group_colors_match_across_plots(explanation_and_labels):
    explanation, _ = explanation_and_labels
    heatmap_colors = get_pixels(gi.plot.groups(explanation))[0]
    bar_colors = [bar.get_edgecolor()[:3] for bar in gi.plot.row(explanation).patches]
    np.testing.assert_allclose(heatmap_colors, bar_colors)
    assert len(np.unique(heatmap_colors, axis=0)) == 6


def test_subsampling_20000_features_keeps_a_small_group():
    groups = np.arange(20_000) % 3
    groups[:3] = 3
    ax = gi.plot.groups(build_explanation(np.zeros((60, 20_000)), groups), by=np.arange(60) % 2)
    pixels = get_pixels(ax)
    assert pixels.shape[1] <= 800
    _, column_counts = np.unique(pixels[0], axis=0, return_counts=True)
    assert len(column_counts) == 4
    assert column_counts.min() == 3
    assert "of 20,000 features" in ax.get_xlabel()


def test_co_grouping_plots_the_fraction_of_rows():
    explanation = build_module_explanation(400, regimes=2)
    ax = gi.plot.co_grouping(explanation)
    order = [explanation.features.index(text.get_text()) for text in ax.get_xticklabels()]
    groups = explanation.groups[:, order]
    expected = (groups[:, :, None] == groups[:, None, :]).mean(axis=0)
    np.testing.assert_allclose(get_pixels(ax), expected, atol=1e-6)


def test_images_wraps_columns_and_resizes_groups_to_the_pictures():
    x, _, is_ink = generate_bars(7)
    explanation = build_explanation(x, is_ink[..., 0].astype(int))
    assert get_pixels(gi.plot.images(explanation, columns=4)).shape == (2 * 3 * 7, 4 * 7, 3)
    upscaled = x.repeat(2, axis=1).repeat(2, axis=2)
    assert get_pixels(gi.plot.images(explanation, pictures=upscaled)).shape == (39, 7 * 13, 3)
    with pytest.raises(ValueError, match="one image for each"):
        gi.plot.images(explanation, pictures=x[:2])


def test_training_plots_losses_and_omits_metrics():
    history = build_history()
    assert get_curves(gi.plot.training(history | {"accuracy": [0.5, 0.6, 0.7]})) == history


def test_training_aligns_validation_losses_with_validation_freq():
    ax = gi.plot.training({"loss": [5, 4, 3, 2, 1], "val_loss": [4, 2]})
    assert [list(line.get_xdata()) for line in ax.lines] == [[1, 2, 3, 4, 5], [2, 4]]


def test_audit_plots_each_score():
    audit = build_audit()
    expected = [score.value for score in audit.scores.values()]
    assert get_audit_markers(gi.plot.audit(audit)) == expected


@pytest.mark.parametrize(
    ("bound", "title"), [(None, "Suggested: 3"), (6, "Suggested: 3; the paper's bound: 6")]
)
def test_num_groups_plots_the_suggestion(bound, title):
    explained, log_likelihood = np.array([0.6, 0.8, 0.81]), np.array([-1.2, -0.9, -1.0])
    suggestion = gi.Suggestion(3, 1, np.arange(2, 5), explained, log_likelihood, bound, None)
    ax = gi.plot.num_groups(suggestion)
    assert ax.get_title() == title
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), log_likelihood)


def test_stability_plots_each_feature():
    result = build_stability()
    ax = gi.plot.stability(result)
    firmness = np.concatenate([line.get_xdata() for line in ax.lines])
    np.testing.assert_array_equal(firmness, result.features["firmness"])
    assert [(text.get_text(), text.get_fontweight()) for text in ax.get_yticklabels()] == [
        ("0: g0, g1, g2 +5", "bold"),
        ("1: g8, g9, g10 +5", "normal"),
        ("2: not stable", "normal"),
    ]


@pytest.mark.slow
def test_fitted_model_plots_end_to_end():
    x, _, factors = generate_modules(300)
    y = factors[:, 0] > 0
    model = build_model(3, 1)
    history = model.fit(x[:200], y[:200], validation_split=0.2, epochs=3, verbose=0)
    assert get_curves(gi.plot.training(history)) == history.history
    assert get_pixels(gi.plot.groups(model.explain(x))).shape == (300, 24, 3)

    audit = gi.audit(model, x[200:], y[200:])
    expected = [score.value for score in audit.scores.values()]
    assert get_audit_markers(gi.plot.audit(audit)) == expected

    assert gi.plot.num_groups(gi.suggest_num_groups(x)).get_title() == "Suggested: 3"
    ax = gi.plot.stability(gi.stability(model, x, y, runs=2, verbose=False))
    assert sum(len(line.get_xdata()) for line in ax.lines) == 24
