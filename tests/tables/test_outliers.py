"""Fitted models are robust to outliers, and do not discard a rare class as outliers."""

import numpy as np
import pytest
from clustering_support import CORRUPTIONS
from support import generate_modules, sample_labels

import gi_keras as gi


@pytest.mark.slow
def test_selection_is_correct_and_stable_with_outlier_rows():
    x, groups, factors = generate_modules(400)
    x, y = CORRUPTIONS["sentinel rows"](x), sample_labels(4 * factors[:, 0])
    model = gi.GIClassifier(3, 1, random_state=0, steps=300).fit(x, y)
    assert (model.explain(x).mask == (groups == 0)).all()
    features = gi.stability(model, x, y, runs=2, verbose=False).features
    assert features["stable"].all()
    assert set(features.query("stably_selected")["feature"]) == set(
        map(str, np.flatnonzero(groups[0] == 0))
    )


@pytest.mark.parametrize("noise_std", [0, 0.01])
@pytest.mark.slow
def test_markers_of_a_rare_class_are_grouped_and_selected(noise_std):
    rng, y = np.random.default_rng(0), np.arange(1000) < 20
    markers = y[:, None] * rng.uniform(3, 5, (1000, 4)) + noise_std * rng.normal(size=(1000, 4))
    x = np.c_[generate_modules(1000)[0], markers]
    model = gi.GIClassifier(4, 1, random_state=0, steps=400).fit(x, y)
    assert (model.explain(x).mask == (np.arange(28) >= 24)).all()
    assert model.score(x, y) == 1


@pytest.mark.slow
def test_predicts_a_rare_class_that_is_an_outlier_in_every_feature():
    y = np.arange(1000) < 20
    x = generate_modules(1000)[0] + 15 * y[:, None]
    assert gi.GIClassifier(3, random_state=0, steps=400).fit(x, y).score(x, y) == 1
