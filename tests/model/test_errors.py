import keras
import numpy as np
import pytest
from support import EAGER, LOSS, assert_same_weights, build_head, build_model, generate_bars

import gi_keras as gi

X, Y, _ = generate_bars(32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_groups": 1}, "num_groups=1"),
        ({"num_groups": 2.5}, "num_groups=2.5"),
        ({"num_selected": 0}, "num_selected=0"),
        ({"num_selected": 3}, "cannot exceed `num_groups`"),
        ({"num_classes": 1}, "num_classes=1"),
        ({"num_classes": None, "num_selected": 1}, "needs `num_classes` or `predictor`"),
        ({"predictor": build_head()}, "not both"),
        ({"num_classes": None, "predictor": len}, "must be a Keras model"),
        ({"generator": "cnn"}, "generator='cnn'"),
        ({"objective": "honest"}, "objective='honest'"),
        ({"reconstruction": "max"}, "reconstruction='max'"),
        ({"temperature": 0}, "temperature=0"),
    ],
)
def test_impossible_settings(options, message):
    with pytest.raises(ValueError, match=message):
        gi.GIModel(**{"num_groups": 2, "num_classes": 2} | options)


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"num_groups": 40}, X, "cannot exceed the number of features, 36"),
        ({"generator": "conv"}, X.reshape(32, -1), "needs sequences, images"),
        ({"generator": keras.layers.Dense(5)}, X, "one logit for each feature and group"),
        ({"reconstruction": keras.layers.Dense(5)}, X, "must keep the shape"),
        ({}, X[:, 0, 0, 0], "needs a batch axis"),
        ({}, X[:0], "at least one row"),
        ({}, np.full((32, 4), "text"), "array of numbers"),
    ],
)
def test_settings_that_do_not_fit_the_data(options, x, message):
    with pytest.raises(ValueError, match=message):
        build_model(**options).fit(x, Y[: len(x)], verbose=0)


@pytest.fixture(scope="module")
def fitted():
    model = build_model(generator="dense")
    model.fit(X, Y, verbose=0)
    return model


CALLS = {
    "fit": lambda model, x: model.fit(x, Y, verbose=0),
    "validation": lambda model, x: model.fit(X, Y, validation_data=(x, Y), verbose=0),
    "evaluate": lambda model, x: model.evaluate(x, Y, verbose=0),
    "predict": lambda model, x: model.predict(x, verbose=0),
    "explain": lambda model, x: model.explain(x),
}


@pytest.mark.parametrize("call", CALLS)
def test_rows_of_another_shape(fitted, call):
    with pytest.raises(ValueError, match=r"built for, \(6, 6, 1\)"):
        CALLS[call](fitted, X.reshape(32, 4, 9, 1))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_non_finite_input_is_refused_with_its_index(fitted, call, value):
    x = X.astype("float64")
    x[5, 2, 3] = value
    with pytest.raises(ValueError, match=r"must be finite.*x\[5, 2, 3, 0\]"):
        CALLS[call](fitted, x)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.masked_greater(X, 0.99), r"\d+ masked values"),
        (X + 1j, "real numbers"),
        (X.astype(int).astype("datetime64[s]"), "real numbers"),
    ],
    ids=["masked", "complex", "dates"],
)
def test_arrays_that_a_conversion_would_corrupt_are_refused(fitted, call, x, message):
    with pytest.raises(ValueError, match=message):
        CALLS[call](fitted, x)


def test_a_non_finite_batch_in_a_stream_never_reaches_the_weights():
    import tensorflow as tf

    models = []
    for _ in range(2):
        keras.utils.set_random_seed(0)
        models.append(build_model(generator="dense"))
        models[-1].fit(X, Y, verbose=0)
    bad = tf.data.Dataset.from_tensors((X * np.nan, Y))
    with pytest.raises(tf.errors.InvalidArgumentError, match="`x` must be finite"):
        models[0].fit(bad, verbose=0)
    assert_same_weights(*models)


@pytest.mark.parametrize("method", ["evaluate", "predict"])
def test_an_interrupted_call_loses_no_weight(fitted, method):
    class Interrupt(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None):
            if batch == 3:
                raise KeyboardInterrupt

        on_predict_batch_end = on_test_batch_end

    before, data = fitted.get_weights(), (X, Y) if method == "evaluate" else (X,)
    with pytest.raises(KeyboardInterrupt):
        getattr(fitted, method)(*data, batch_size=4, callbacks=[Interrupt()], verbose=0)
    np.testing.assert_equal(fitted.get_weights(), before)


@pytest.mark.parametrize("y", [Y + 1, Y - 1, Y / 2])
def test_labels_that_are_no_class_index(y):
    with pytest.raises(ValueError, match="Labels must be integers from 0 to 1"):
        build_model().fit(X, y, verbose=0)


def test_a_predictor_without_labels_or_loss():
    with pytest.raises((ValueError, RuntimeError), match="no labels"):
        build_model().fit(X, verbose=0)
    model = gi.GIModel(2, num_classes=2)
    model.compile("adam", **EAGER)
    with pytest.raises((ValueError, RuntimeError), match="loss=None"):
        model.fit(X, Y, verbose=0)


def test_a_loss_that_is_already_reduced():
    model = gi.GIModel(2, predictor=build_head(units=1))
    model.compile("adam", lambda y, predicted: keras.ops.mean(predicted), **EAGER)
    with pytest.raises((ValueError, RuntimeError), match="a value for each row"):
        model.fit(X, Y, verbose=0)


def test_images_without_a_channel_axis():
    with pytest.warns(UserWarning, match="add a channel axis"):
        gi.GIModel(2).build((None, 28, 28))


def test_explaining_a_model_without_gi_layers():
    model = build_head()
    model.compile("adam", LOSS)
    with pytest.raises(ValueError, match="must call a `Group"):
        gi.explain(model, X)


def test_a_dense_generator_too_large_for_memory_is_refused_at_build():
    with pytest.raises(ValueError, match=r'640,000,000,000 weights.*GiB.*generator="auto"'):
        gi.GIModel(64, generator="dense").build((None, 100_000))
