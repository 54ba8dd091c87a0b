import numpy as np
import pandas as pd
import pytest
from support import generate_modules

import gi_keras as gi


def fit_and_compute_stability(x, y, num_groups, num_selected=None, **options):
    model = gi.GIClassifier(num_groups, num_selected, random_state=0, steps=300).fit(x, y)
    return gi.stability(model, x, y, **{"runs": 2, "verbose": False} | options)


def test_modules_are_stable_and_noise_features_are_not(capsys):
    x, groups, factors = generate_modules(400)
    noise = np.random.default_rng(1).normal(size=(400, 16))
    frame = pd.DataFrame(np.hstack([x, noise])).add_prefix("g")
    result = fit_and_compute_stability(frame, factors[:, 0] > 0, 4, 1, runs=4, verbose=True)
    assert "4/4" in capsys.readouterr().err
    expected = {frozenset(frame.columns[:24][groups[0] == group]) for group in range(3)}
    assert set(map(frozenset, result.groups["members"])) == expected
    selected_features = result.features.query("stably_selected")["feature"]
    assert set(selected_features) == set(frame.columns[:24][groups[0] == 0])
    assert result.groups["members"][0][0] in repr(result)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "num_groups"), [(60, 1000, 4), (500, 6, 3), (300, 4, 4)]
)
@pytest.mark.slow
def test_nothing_is_stable_on_pure_noise(row_count, feature_count, num_groups):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(row_count, feature_count)), rng.integers(2, size=row_count)
    result = fit_and_compute_stability(x, y, num_groups, 1)
    assert not result.features[["stable", "stably_selected"]].any(axis=None)
    assert "Nothing is stable" in repr(result)


@pytest.mark.slow
def test_random_labels_give_stable_groups_and_no_stable_selection():
    result = fit_and_compute_stability(generate_modules(300)[0], np.arange(300) % 2, 3, 1)
    assert result.features["stable"].all()
    assert not result.features["stably_selected"].any()


@pytest.mark.slow
def test_groups_are_reported_per_regime_without_labels():
    x, groups, _ = generate_modules(1200, regimes=2)
    model = gi.GIModel(3)
    model.compile("adam")
    model.fit(x, verbose=0)
    result = gi.stability(model, x, runs=2, verbose=False)
    expected = {
        frozenset(map(str, np.flatnonzero(row == group))) for row in groups for group in range(3)
    }
    assert set(map(frozenset, result.groups["members"])) == expected
    with pytest.raises(ValueError, match="even"):
        gi.stability(model, x, runs=3)
