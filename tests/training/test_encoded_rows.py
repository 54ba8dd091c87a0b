"""Training on rows that are encoded once gives the same model as training on their features."""

import keras
import numpy as np
import pytest
from support import (
    EAGER,
    GRAPH,
    LOSS,
    assert_same_weights,
    build_head,
    build_model,
    generate_modules,
    to_numpy,
)

import gi_keras as gi
from gi_keras import fitting
from gi_keras.data.validation import Rows
from gi_keras.generators.mixture import MixtureGenerator
from gi_keras.partitions import TablePartitions
from gi_keras.training import batches

X, _, FACTORS = generate_modules(300, regimes=2)
Y = (FACTORS.sum(axis=1) > 0).astype("int32")


class ReferenceModel(gi.GIModel):
    """A subclass may override `call`, so it always trains on the features."""


def build_adapted_model(model_class=gi.GIModel, optimizer="sgd", mode=EAGER, **options):
    keras.utils.set_random_seed(0)
    model = model_class(3, num_classes=2, seed=0, **options)
    model.compile(optimizer, LOSS, metrics=["accuracy"], **mode)
    model.adapt(X, Y)
    noise = model.encoder.generator.state.noise
    noise.assign(np.linspace(0.1, 1, 24).reshape(noise.shape))
    return model


@pytest.mark.parametrize(
    ("options", "fit_options"),
    [
        ({}, {"validation_split": 0.2, "sample_weight": np.arange(300) % 3}),
        ({"num_selected": 2}, {"validation_data": (X[:9], Y[:9]), "class_weight": {0: 1, 1: 4}}),
        ({"objective": "joint", "generator": "mixture"}, {}),
    ],
    ids=["sample weights", "class weights", "joint"],
)
def test_weights_and_logs_equal_those_from_the_features(options, fit_options):
    encoded, reference = (build_adapted_model(c, **options) for c in (gi.GIModel, ReferenceModel))
    assert (encoded.can_encode_once(), reference.can_encode_once()) == (True, False)
    history, expected = (
        model.fit(X, Y, batch_size=150, shuffle=False, verbose=0, **fit_options).history
        for model in (encoded, reference)
    )
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, rtol=1e-4, err_msg=name)
    assert_same_weights(encoded, reference, atol=1e-6)


def test_a_stream_gives_the_same_model_as_arrays():
    from_arrays, from_stream = build_adapted_model(), build_adapted_model()
    from_arrays.fit(X, Y, batch_size=150, shuffle=False, verbose=0)
    from_stream.fit(((X[i : i + 150], Y[i : i + 150]) for i in (0, 150)), shuffle=False, verbose=0)
    assert_same_weights(from_arrays, from_stream, atol=1e-6)


def test_the_generator_runs_once_and_callbacks_get_the_model(monkeypatch):
    model, calls, encode = build_adapted_model(), [], TablePartitions.encode
    model.compile("sgd", LOSS, run_eagerly=True)
    monkeypatch.setattr(TablePartitions, "encode", lambda *a: calls.append(1) or encode(*a))
    monkeypatch.setattr(MixtureGenerator, "encode", None)

    class StopAfterTwoEpochs(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            assert self.model is model
            self.model.stop_training = epoch == 1

    history = model.fit(X, Y, batch_size=300, epochs=9, callbacks=[StopAfterTwoEpochs()], verbose=0)
    assert (len(calls), history.epoch) == (1, [0, 1])


def test_encoded_rows_have_no_feature_axis_and_no_unused_regime():
    rows = build_adapted_model().encode_rows(X)
    shapes = {array.shape for array in keras.tree.flatten(rows)}
    assert shapes == {(300, 3, 1), (300, 3), (300, 2), (300,)}


@pytest.mark.parametrize(
    "options",
    [{"predictor": build_head}, {"reconstruction": lambda: keras.layers.Dense(24)}],
    ids=["predictor", "reconstruction"],
)
def test_a_users_network_still_trains_on_the_features(options):
    ((name, build_network),) = options.items()
    model = build_model(3, **{name: (network := build_network())})
    model.adapt(X, Y)
    initial_kernel = network.get_weights()[0]
    model.fit(X, Y, batch_size=300, verbose=0)
    assert (network.get_weights()[0] != initial_kernel).any()


def test_groups_that_a_callback_loads_replace_the_encoded_rows():
    source = build_adapted_model()
    source.adapt(X[:, ::-1], Y)
    weights = source.get_weights()

    class Restore(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.model.set_weights(weights)

    restored = build_adapted_model()
    for model, callbacks in ((source, []), (restored, [Restore()])):
        model.fit(X, Y, batch_size=300, shuffle=False, callbacks=callbacks, verbose=0)
    assert_same_weights(source, restored, atol=1e-6)


def test_the_estimators_loop_equals_fit_with_keras_adam(monkeypatch):
    monkeypatch.setattr(batches, "compute_class_factors", lambda *arguments: np.ones(2))
    steps = 130  # More than one call of the compiled loop, and a partial one.
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, steps)
    compile_config = {"optimizer": keras.optimizers.serialize(keras.optimizers.Adam(schedule))}
    models = []
    for _ in range(2):
        keras.utils.set_random_seed(0)
        # Sampled selections are discrete, so rounding would flip some. These are continuous.
        options = {"generator": "mixture", "objective": "joint", "temperature": 1, "seed": 0}
        models.append(build_model(3, mode=GRAPH, **options))
        models[-1].adapt(X, Y)
    initial_outputs = models[0].predictor.get_weights()[-1]
    fitting.fit_with_adam(models[0], Rows(X, Y), LOSS, steps, seed=1, verbose=False)
    fitting.fit_with_optimizer(models[1], Rows(X, Y), steps, 1, compile_config | {"loss": LOSS})
    assert models[0].selector.schedule.get_step_count() == steps
    assert (models[0].predictor.get_weights()[-1] != initial_outputs).all()
    # At inference the selection is discrete, and a row at its threshold may still differ.
    assert np.isclose(*(to_numpy(model(X)) for model in models), atol=0.01).mean() > 0.99
