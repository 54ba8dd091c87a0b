"""What a `model.fit` script expects."""

import keras
import numpy as np
import pytest
from support import (
    EAGER,
    GRAPH,
    LOSS,
    XLA,
    assert_same_weights,
    build_head,
    build_model,
    generate_bars,
    tensorflow_only,
    to_numpy,
)

import gi_keras as gi

X, Y, _ = generate_bars(64)


def build_small_model(optimizer="adam", **options):
    keras.utils.set_random_seed(0)
    return build_model(
        optimizer=optimizer, **{"predictor": build_head(), "generator": "dense"} | options
    )


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return X[32 * index : 32 * index + 32], Y[32 * index : 32 * index + 32]


def create_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(32)


STREAMS = {
    "tf.data": create_dataset,
    "PyDataset": Batches,
    "generator": lambda: (Batches()[index] for index in range(2)),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_trains_and_explains_as_arrays_do(stream):
    from_arrays = build_small_model()
    from_arrays.fit(X, Y, shuffle=False, verbose=0)
    from_stream = build_small_model()
    from_stream.fit(STREAMS[stream](), shuffle=False, verbose=0)
    assert_same_weights(from_arrays, from_stream, atol=1e-6)
    expected = from_arrays.explain(X, batch_size=24)
    np.testing.assert_array_equal(from_stream.explain(STREAMS[stream]()).mask, expected.mask)
    predictions = from_stream.predict(STREAMS[stream](), verbose=0)
    np.testing.assert_allclose(predictions, expected.predictions, atol=1e-5)


def test_an_infinite_stream_is_sampled_beyond_its_first_batches():
    def generate_zeros_then_ones():
        yield np.zeros((20_000, 2, 2, 1), "float32")
        while True:
            yield np.ones((20_000, 2, 2, 1), "float32")

    encoder = gi.GroupEncoder(2)
    encoder.adapt(generate_zeros_then_ones())
    np.testing.assert_allclose(to_numpy(encoder(np.ones((1, 2, 2, 1)))["fill"]), 0.99, atol=0.003)


@pytest.mark.parametrize(("objective", "weight"), [("faithful", 1), ("joint", 15)])
def test_the_log_has_both_terms_and_the_users_metrics(objective, weight):
    model = gi.GIModel(2, 1, predictor=build_head(), objective=objective)
    model.compile("adam", LOSS, metrics=["accuracy"], **EAGER)
    log = model.fit(X, Y, validation_data=(X, Y), verbose=0).history
    names = {"loss", "reconstruction_loss", "task_loss", "accuracy"}
    assert set(log) == names | {f"val_{name}" for name in names}
    for prefix in ("", "val_"):
        total = log[f"{prefix}reconstruction_loss"][0] + weight * log[f"{prefix}task_loss"][0]
        assert log[f"{prefix}loss"][0] == pytest.approx(total, rel=1e-4)

    explanation, scores = model.explain(X), model.evaluate(X, Y, verbose=0, return_dict=True)
    assert scores["task_loss"] == pytest.approx(
        -np.log(explanation.predictions[range(64), Y]).mean(), 1e-4
    )
    error = np.square(explanation.reconstruction - X).mean() / X.var()
    assert scores["reconstruction_loss"] == pytest.approx(error, 1e-4)


def test_validation_rows_stay_out_of_the_training_mean():
    model = build_small_model()
    model.fit(np.r_[X, X + 100], np.r_[Y, Y], validation_split=0.5, verbose=0)
    np.testing.assert_allclose(to_numpy(model.encoder(X)["fill"]).ravel(), X.mean(0).ravel(), 1e-5)


@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_rows_of_zero_weight_have_no_influence(objective):
    weights, ignored = np.arange(64) % 2, np.arange(64) % 2 == 0
    x, y = X.copy(), Y.copy()
    x[ignored], y[ignored] = X[::-1][ignored], 1 - Y[ignored]
    models = []
    for data in ((X, Y), (x, y)):
        models.append(build_small_model("sgd", objective=objective))
        models[-1].fit(*data, sample_weight=weights, epochs=2, verbose=0)
    assert_same_weights(*models, atol=1e-6)


@pytest.mark.slow
def test_class_weights_shift_the_prediction():
    model = build_small_model(keras.optimizers.Adam(0.05), mode=GRAPH)
    model.fit(0 * X, np.arange(64) % 2, class_weight={0: 1, 1: 9}, epochs=60, verbose=0)
    assert model.predict(0 * X, verbose=0)[:, 1].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("loss", "units", "activation", "y"),
    [
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), 2, None, Y),
        ("categorical_crossentropy", 2, "softmax", np.eye(2)[Y]),
        ("binary_crossentropy", 1, "sigmoid", Y),
        (keras.losses.Huber(), 1, None, 1.0 * Y),
        (lambda y, predicted: keras.ops.square(y - predicted), 1, None, 1.0 * Y),
    ],
    ids=["logits", "one-hot", "binary", "regression", "function"],
)
@pytest.mark.slow
def test_the_users_loss_is_the_task_loss(loss, units, activation, y):
    model = gi.GIModel(
        2, 1, predictor=build_head(units=units, activation=activation), generator="dense"
    )
    model.compile(keras.optimizers.Adam(0.01), loss, **GRAPH)
    log = model.fit(X, y, epochs=30, verbose=0).history
    assert log["task_loss"][-1] < log["task_loss"][0]
    np.testing.assert_allclose(
        log["loss"], np.add(log["task_loss"], log["reconstruction_loss"]), 1e-4
    )


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model():
    models = []
    for _ in range(2):
        keras.utils.set_random_seed(3)
        models.append(build_model(mode=GRAPH))
        models[-1].fit(X, Y, epochs=2, verbose=0)
    assert_same_weights(*models)


@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5"])
def test_resuming_from_a_checkpoint_equals_never_stopping(file, tmp_path):
    whole = build_small_model()
    whole.fit(X, Y, epochs=4, shuffle=False, verbose=0)
    path, only_weights = str(tmp_path / file), file.endswith("h5")
    checkpoint = keras.callbacks.ModelCheckpoint(path, save_weights_only=only_weights)
    build_small_model().fit(X, Y, epochs=2, shuffle=False, callbacks=[checkpoint], verbose=0)
    if only_weights:
        resumed = build_small_model()
        resumed.build(X.shape)
        resumed.optimizer.build(resumed.trainable_variables)
        resumed.load_weights(path)
    else:
        resumed = keras.saving.load_model(path)
    resumed.fit(X, Y, initial_epoch=2, epochs=4, shuffle=False, verbose=0)
    assert_same_weights(whole, resumed, atol=1e-6)


def test_early_stopping_can_watch_either_term():
    stop = keras.callbacks.EarlyStopping("val_task_loss", min_delta=10, patience=1, mode="min")
    history = build_small_model().fit(
        X, Y, epochs=9, validation_split=0.25, callbacks=[stop], verbose=0
    )
    assert len(history.epoch) == 2


def test_xla_is_on_unless_it_is_turned_off_or_cannot_run():
    assert build_small_model(mode=XLA).jit_compile
    for options in ({"jit_compile": False}, {"run_eagerly": True}):
        model = build_small_model()
        model.compile("adam", LOSS, **options)
        assert not model.jit_compile
        assert np.isfinite(model.fit(X, Y, verbose=0).history["loss"]).all()


@tensorflow_only
def test_loss_scaling_leaves_the_update_as_it_is():
    plain = build_small_model(keras.optimizers.SGD(0.1))
    plain.fit(X, Y, verbose=0)
    scaled = build_small_model(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1)))
    scaled.fit(X, Y, verbose=0)
    assert_same_weights(plain, scaled, atol=1e-5)


@pytest.mark.parametrize("part", ["generator", "predictor"])
def test_batch_normalisation_and_dropout_are_active_in_fit_alone(part):
    norm = keras.layers.BatchNormalization()
    units = {"generator": 2 * 36, "predictor": 2}[part]
    model = build_small_model(**{part: build_head(norm, keras.layers.Dropout(0.5), units=units)})
    model.fit(X, Y, verbose=0)
    moved = to_numpy(norm.moving_variance)
    assert (moved != 1).all()
    first, second = model.explain(X), model.explain(X, batch_size=16)
    np.testing.assert_array_equal(first.groups, second.groups)
    np.testing.assert_allclose(first.predictions, model.predict(X, verbose=0), atol=1e-5)
    np.testing.assert_array_equal(to_numpy(norm.moving_variance), moved)


def test_summary_names_the_steps(capsys):
    model = build_model()
    model.build(X.shape)
    model.summary()
    text = capsys.readouterr().out
    assert all(name in text for name in ("encoder", "selector", "decoder", "(None, 2)"))
    assert "unbuilt" not in text
