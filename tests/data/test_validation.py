"""Each public call validates its rows once."""

import numpy as np
import pandas as pd
import pytest
from support import build_model, generate_modules

import gi_keras as gi
from gi_keras.data import arrays
from gi_keras.data.sampling import sample_rows
from gi_keras.data.validation import Rows, validate_rows

X, _, FACTORS = generate_modules(60, d=6)
FRAME, Y = pd.DataFrame(X, columns=list("abcdef")), FACTORS[:, 0] > 0


@pytest.fixture(scope="module")
def estimator():
    return gi.GIClassifier(3, steps=1).fit(FRAME, Y)


CALLS = {
    "estimator fit": lambda _: gi.GIClassifier(3, steps=1).fit(FRAME, Y),
    "estimator predict": lambda estimator: estimator.predict(FRAME),
    "estimator explain": lambda estimator: estimator.explain(FRAME),
    "explain": lambda estimator: gi.explain(estimator, FRAME),
    "audit": lambda estimator: gi.audit(estimator, FRAME, Y, held_out=True),
    "model fit": lambda _: build_model(3).fit(FRAME, Y, batch_size=60, verbose=0),
    "layer adapt": lambda _: gi.GroupBottleneck(3).adapt(FRAME, Y),
    "suggest_num_groups": lambda _: gi.suggest_num_groups(FRAME, Y),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_features_are_checked_once(call, estimator, monkeypatch):
    shapes = []
    monkeypatch.setattr(arrays, "check_finite", lambda array, *_: shapes.append(array.shape))
    CALLS[call](estimator)
    assert [shape for shape in shapes if len(shape) == 2] == [X.shape]


def test_columns_are_aligned_and_row_counts_must_agree():
    rows = validate_rows(FRAME.iloc[:, ::-1], Y, feature_names=list(FRAME))
    np.testing.assert_array_equal(rows.x, X)
    with pytest.raises(ValueError, match=r"as many rows. Received: \[59, 60\]"):
        validate_rows(X, Y, np.ones(59))


def test_a_sample_is_bounded_ordered_and_independent_of_the_batching():
    x = np.arange(100_000, dtype="float32")[:, None]
    weights = np.arange(100_000) % 2
    whole = sample_rows([Rows(x, x[:, 0], weights)])
    batched = sample_rows(map(Rows, *(np.split(a, 50) for a in (x, x[:, 0], weights)), strict=True))
    np.testing.assert_array_equal(whole.x, batched.x)
    np.testing.assert_array_equal(whole.x[:, 0], whole.y)
    assert len(whole.x) == 20_000
    assert (np.diff(whole.y) > 0).all()
    assert (whole.y % 2 == 1).all()
    assert whole.y.mean() == pytest.approx(50_000, rel=0.02)
