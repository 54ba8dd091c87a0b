import numpy as np
import pytest
from support import GRAPH, LOSS, build_model, generate_bars, generate_modules, sample_labels

import gi_keras as gi


def test_selected_values_account_for_the_score_of_a_faithful_model():
    x, _, factors = generate_modules(3000, regimes=2)
    y = np.array(["no", "yes"])[sample_labels(4 * factors[:, 0])]
    model = gi.GIClassifier(3, 1, random_state=0, steps=400).fit(x[:2000], y[:2000])
    result = gi.audit(model, x[2000:], y[2000:])
    assert not result.refitted
    full_score = result.scores["full model"]
    assert full_score.low < full_score.value == model.score(x[2000:], y[2000:]) < full_score.high
    assert full_score.low < result.scores["selected values alone"].value < full_score.high
    assert not result.beats_chance("groups alone")
    assert not result.beats_chance("selection pattern alone")
    assert all(name in str(result) for name in result.scores)


@pytest.mark.slow
def test_probe_on_one_selected_value_matches_the_model_on_few_rows():
    x, _, factors = generate_modules(1150, d=60, k=12, noise=0.1)
    y = np.digitize(factors[:, 0], [-1, -0.4, 0, 0.4, 1])
    model = gi.GIClassifier(12, 1, random_state=0, steps=600).fit(x[:1000], y[:1000])
    scores = gi.audit(model, x[1000:], y[1000:]).scores
    assert scores["full model"].value > 0.8
    assert scores["selected values alone"].value > scores["full model"].value - 0.06


@pytest.mark.slow
def test_label_leakage_of_a_joint_model_is_detected():
    x = np.random.default_rng(0).normal(size=(8000, 11))
    y = sample_labels(np.square(x[:, 2:6]).sum(axis=1) - 4, seed=1)
    model = gi.GIClassifier(11, 1, random_state=0, objective="joint").fit(x[:5000], y[:5000])
    result = gi.audit(model, x[5000:], y[5000:])
    assert result.beats_chance("groups alone") or result.beats_chance("selection pattern alone")
    assert "without any value" in str(result)


def fit_keras_model(x, y):
    model = gi.GIModel(16, 8, num_classes=2)
    model.compile("adam", LOSS, **GRAPH)
    model.fit(x, y, epochs=150, batch_size=60, verbose=0)
    return model


@pytest.mark.parametrize(
    "fit", [gi.GIClassifier(16, 8, random_state=0, steps=300).fit, fit_keras_model]
)
@pytest.mark.slow
def test_training_rows_with_permuted_labels_score_at_chance(fit):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 2000)), rng.permutation(60) % 2
    model = fit(x, y)
    original_predictions = model.explain(x).predictions
    assert (original_predictions.argmax(axis=1) == y).mean() > 0.62
    result = gi.audit(model, x, y)
    assert result.refitted
    assert not any(result.beats_chance(name) for name in result.scores)
    assert "do not interpret" in str(result)
    np.testing.assert_array_equal(model.explain(x).predictions, original_predictions)


@pytest.mark.slow
def test_regression_is_scored_by_r_squared():
    x, _, factors = generate_modules(600)
    model = gi.GIRegressor(3, 1, random_state=0, steps=300).fit(x, 50 * factors[:, 1])
    result = gi.audit(model, x, 50 * factors[:, 1])
    assert result.metric == "R2"
    assert result.scores["full model"].low > 0.9
    assert abs(result.scores["chance"].value) < 0.05


@pytest.mark.slow
def test_image_groups_predict_the_label():
    model = build_model(mode=GRAPH)
    model.fit(*generate_bars()[:2], epochs=5, verbose=0)
    assert gi.audit(model, *generate_bars(600, seed=1)[:2]).scores["groups alone"].value > 0.95


def test_mismatched_labels_raise():
    x, y, _ = generate_bars(20)
    with pytest.raises(ValueError, match="same number of rows"):
        gi.audit(build_model(), x, y[:10])
    with pytest.raises(ValueError, match="one class or one number"):
        gi.audit(build_model(), x, y + 5)
