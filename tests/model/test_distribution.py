"""On the two virtual devices of conftest.py."""

from contextlib import contextmanager
from functools import cache

import keras
import numpy as np
import pytest
from support import LOSS, assert_same_weights, build_head, generate_bars, generate_modules, to_numpy

import gi_keras as gi
from gi_keras.training import batches

pytestmark = pytest.mark.slow
X, Y, _ = generate_bars(16)


@cache
def get_mirrored_strategy():
    """A second strategy would reuse this one's collective keys, and fail on any other model."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@contextmanager
def use_two_replicas():
    if keras.backend.backend() == "jax":
        with keras.distribution.DataParallel(devices=keras.distribution.list_devices()).scope():
            yield
    else:
        with get_mirrored_strategy().scope():
            yield


def fit_model(x, y, **options):
    keras.utils.set_random_seed(0)
    predictor = build_head()
    predictor.build((None, *x.shape[1:]))
    model = gi.GIModel(3, 1, predictor=predictor, **options)
    model.compile(keras.optimizers.SGD(0.01), LOSS)
    return model, model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0).history


@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_with_noise_off_two_replicas_update_as_one_does(objective, monkeypatch):
    monkeypatch.setattr(keras.random, "uniform", lambda shape, *_, **__: keras.ops.full(shape, 0.5))
    one, expected = fit_model(X, Y, objective=objective)
    with use_two_replicas():
        two, history = fit_model(X, Y, objective=objective)
    assert history["loss"][1] != history["loss"][0]
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, rtol=1e-4, err_msg=name)
    assert_same_weights(one, two, atol=1e-5)


def test_each_replica_draws_its_own_noise():
    rows = np.repeat(X[:1], 2, axis=0)
    with use_two_replicas():
        encoder, selector = gi.GroupEncoder(3), gi.GroupSelector(1, temperature=1)
        selector(encoder(keras.Input(X.shape[1:])))

        def draw(x):
            grouping = encoder(x, training=True)
            return grouping["assignment"], selector(grouping, training=True)

        if keras.backend.backend() == "jax":  # One program on all devices, which share the rows.
            distribution = keras.distribution.distribution()
            layout = distribution.get_data_layout(rows.shape)
            draws = [to_numpy(draw(keras.distribution.distribute_tensor(rows, layout))[1])]
        else:
            row = keras.ops.convert_to_tensor(rows[:1])
            draws = [part.values for part in get_mirrored_strategy().run(draw, (row,))]
    for first, second in draws:
        assert np.abs(to_numpy(first) - to_numpy(second)).max() > 1e-3


def test_a_table_is_adapted_trained_explained_and_saved(tmp_path):
    x, _, factors = generate_modules(64)
    with use_two_replicas():
        model = gi.GIModel(3, 1, num_classes=2)
        model.compile("adam", LOSS)
        model.fit(x, factors[:, 0] > 0, verbose=0)
    explanation = model.explain(x)
    model.save(tmp_path / "model.keras")
    copy = gi.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(copy.explain(x).predictions, explanation.predictions, atol=1e-5)


@pytest.mark.pretraining
def test_a_short_fit_on_two_replicas_starts_with_the_default_training(monkeypatch):
    monkeypatch.setattr(batches, "get_default_steps", lambda row_count: 150)
    x, _, factors = generate_modules(256)
    y = (factors[:, 0] > 0).astype("int32")
    with use_two_replicas():
        model = gi.GIModel(3, num_classes=2)
        model.compile("adam", LOSS)
        model.fit(x, y, batch_size=256, verbose=0)
        predictions = model.explain(x).predictions
    assert model.selector.schedule.get_step_count() == 151
    assert np.mean(predictions.argmax(axis=1) == y) > 0.85
