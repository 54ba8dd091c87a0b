"""Tables and targets in any units give the same result, or an error that says why not."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gi_keras as gi

X = np.random.default_rng(0).normal(size=(1600, 4))
Y = X[:, 0] + abs(X[:, 2])


@pytest.mark.parametrize(("unit", "offset"), [(1e-25, 0), (1e-9, 0), (1, 101_325), (1e25, 5e26)])
@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning:keras")
def test_a_regression_and_its_audit_are_the_same_in_any_units(unit, offset):
    x, y = unit * X + offset, unit * Y + offset
    model = gi.GIRegressor(4, random_state=0, steps=800).fit(x[:1000], y[:1000])
    model = pickle.loads(pickle.dumps(model))
    assert (model.explain(x).mask == [True, False, True, False]).all()
    assert 0.98 < model.score(x, y) < 1
    scores = gi.audit(model, x[1000:], y[1000:]).scores
    assert scores["full model"].value > 0.98
    assert scores["all features"].value > 0.85  # A linear model gets 0.73.


@pytest.mark.parametrize("y", [1e-4 * Y, 5e6 + 1e5 * Y], ids=["small", "large"])
@pytest.mark.slow
def test_a_target_may_have_other_units_than_the_features(y):
    model = gi.GIRegressor(4, random_state=0, steps=800).fit(X, y)
    assert (model.explain(X).mask == [True, False, True, False]).all()
    assert model.score(X, y) > 0.98


def fit_keras_model(x):
    model = gi.GIModel(2)
    model.compile("adam")
    model.fit(x, verbose=0)


@pytest.mark.parametrize(
    "fit",
    [
        fit_keras_model,
        lambda x: gi.GIClassifier(steps=1).fit(x, Y > 1),
        lambda x: gi.GroupBottleneck(2).adapt(x),
        gi.suggest_num_groups,
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_column_that_float32_would_flatten_is_named(fit, dtype):
    table = pd.DataFrame(X, columns=["a", "seconds", "c", "d"])
    table["seconds"] = (1.7e9 + 20 * table["seconds"]).astype(dtype)
    with pytest.raises(ValueError, match=r"subtract its offset.*in column 'seconds'"):
        fit(table)


def test_a_target_that_float32_would_flatten_is_refused():
    with pytest.raises(ValueError, match="`y` varies too little"):
        gi.GIRegressor(steps=1).fit(X, 1e9 + Y)


def test_a_constant_with_rounding_error_is_a_constant():
    constant = (X[:, 0] + 0.3) - X[:, 0]
    assert np.ptp(constant) > 0
    model = gi.GIModel(2)
    model.adapt(x := np.c_[X, constant])
    np.testing.assert_allclose(model.explain(x).reconstruction[:, 4], 0.3)
