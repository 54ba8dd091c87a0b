import gc
import pickle
import random
import weakref
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import EAGER, LOSS, generate_modules

import gi_keras as gi

X, _, FACTORS = generate_modules(300, d=6)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
LABELS = np.where(FACTORS[:, 0] > 0, "ill", "well")


@pytest.mark.slow
@parametrize_with_checks([gi.GIClassifier(steps=60), gi.GIRegressor(steps=60)])
def test_scikit_learn(estimator, check, monkeypatch):
    if check.func.__name__ == "check_methods_sample_order_invariance":
        # Its tolerance is below one float32 step, and on some CPUs the last bit of a matrix
        # product depends on the row's index in the batch.
        compare = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)
        monkeypatch.setattr(
            estimator_checks, "assert_allclose_dense_sparse", lambda a, b, **_: compare(a, b)
        )
    check(estimator)


@pytest.fixture(scope="module")
def fitted():
    return gi.GIClassifier(3, random_state=0, steps=200).fit(FRAME, LABELS)


@pytest.fixture(scope="module")
def keras_model():
    model = gi.GIModel(3, num_classes=2)
    model.compile("adam", LOSS, **EAGER)
    model.fit(
        FRAME,
        LABELS == "ill",
        validation_data=(FRAME[list("fedcba")], LABELS == "ill"),
        batch_size=300,
        verbose=0,
    )
    return model


@pytest.fixture(params=["fitted", "keras_model"])
def any_model(request):
    return request.getfixturevalue(request.param)


def test_the_order_of_rows_changes_nothing_but_rounding(fitted):
    order = np.random.default_rng(0).permutation(len(FRAME))
    explanation, shuffled = fitted.explain(FRAME), fitted.explain(FRAME.iloc[order])
    np.testing.assert_array_equal(shuffled.mask, explanation.mask[order])
    np.testing.assert_allclose(
        fitted.predict_proba(FRAME.iloc[order]), explanation.predictions[order], atol=1e-6
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_string_labels_and_pickling(fitted):
    assert (fitted.predict(FRAME) == LABELS).mean() > 0.85
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.explain(FRAME).predictions, fitted.predict_proba(FRAME))
    np.testing.assert_array_equal(copy.predict_proba(FRAME), fitted.predict_proba(FRAME))


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame[list("fbdace")],
        lambda frame: frame.astype("Float64"),
        lambda frame: frame.astype(object),
        lambda frame: frame.set_axis(range(1000, 700, -1)),
    ],
    ids=["column order", "nullable", "objects", "index"],
)
def test_frames_as_users_hold_them(any_model, transform):
    np.testing.assert_array_equal(any_model.predict(transform(FRAME)), any_model.predict(FRAME))
    np.testing.assert_array_equal(
        any_model.explain(transform(FRAME)).values, any_model.explain(FRAME).values
    )


BAD_FRAMES = {
    "Missing: 'c'": FRAME.drop(columns="c"),
    "Not seen in training: 'id'": FRAME.assign(id=1),
    "twice: 'a'": FRAME.rename(columns={"b": "a"}),
    "in column 'd'": FRAME.assign(d=FRAME.d.where(FRAME.index != 7)),
    "in column 'e'": FRAME.assign(e=pd.array([None] + [1] * 299, "Int64")),
    "other values in: 'b'": FRAME.assign(b="1,5"),
    "other values in: 'f'": FRAME.assign(f=pd.Categorical([1, 2] * 150)),
}


@pytest.mark.parametrize("message", BAD_FRAMES)
def test_a_bad_frame_gets_an_error_that_names_the_column(any_model, message):
    for method in (any_model.predict, any_model.explain):
        with pytest.raises(ValueError, match=message):
            method(BAD_FRAMES[message])
    if "Missing" not in message and "Not seen" not in message:
        with pytest.raises(ValueError, match=message):
            gi.GIClassifier().fit(BAD_FRAMES[message], LABELS)


def test_masked_values_are_refused_and_an_empty_mask_is_not(fitted):
    x, y = np.ma.masked_greater(X, 3), np.ma.masked_array(LABELS, X[:, 0] > 2)
    for call in (
        lambda: gi.GIClassifier().fit(x, LABELS),
        lambda: gi.GIClassifier().fit(X, y),
        lambda: fitted.predict(x),
        lambda: gi.audit(fitted, FRAME, y),
        lambda: gi.stability(fitted, FRAME, y),
        lambda: gi.suggest_num_groups(X, y),
    ):
        with pytest.raises(ValueError, match="masked values"):
            call()
    assert gi.suggest_num_groups(np.ma.masked_greater(X, 99)).num_groups == 3


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), gi.GIRegressor(3, random_state=0, steps=300))
    search = GridSearchCV(pipeline, {"giregressor__num_selected": [1, 2]}, cv=2, refit=False)
    search.fit(X, FACTORS[:, 0] + FACTORS[:, 1])
    assert search.best_params_ == {"giregressor__num_selected": 2}


@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_a_deleted_estimator_frees_its_model(objective):
    estimator = gi.GIClassifier(3, objective=objective, steps=1).fit(X, LABELS)
    estimator.explain(X)
    model = weakref.ref(estimator.model_)
    weight = weakref.ref(estimator.model_.weights[-1].value)
    del estimator
    for _ in range(3):
        gc.collect()
    assert (model(), weight()) == (None, None)


def test_one_seed_gives_one_model_bit_for_bit():
    first, second = (gi.GIClassifier(3, random_state=0, steps=300).fit(X, LABELS) for _ in "12")
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_a_seeded_fit_leaves_the_global_random_state_unchanged():
    before = random.getstate()
    gi.GIClassifier(3, random_state=0, steps=1).fit(X, LABELS)
    assert random.getstate() == before


def test_repeated_fits_are_not_traced_again(monkeypatch, caplog):
    def fit_and_explain(seed):
        x = generate_modules(100 + seed, d=6, seed=seed)[0]
        estimator = gi.GIClassifier(3, random_state=seed, steps=1 + seed).fit(x, x[:, 0] > 0)
        estimator.predict(x)
        estimator.explain(x)
        gi.GIRegressor(3, random_state=seed, steps=1 + seed).fit(x, seed + x[:, 0])

    fit_and_explain(0)
    monkeypatch.setattr(gi.GIModel, "_run_forward", None)  # Tracing would call it.
    for seed in range(1, 7):
        fit_and_explain(seed)
    assert "retracing" not in caplog.text


def test_verbose_shows_the_progress_of_a_fit(capsys):
    gi.GIClassifier(3, steps=130).fit(X, LABELS)
    assert capsys.readouterr().err == ""
    gi.GIClassifier(3, steps=130, verbose=True).fit(X, LABELS)
    assert "130/130" in capsys.readouterr().err
