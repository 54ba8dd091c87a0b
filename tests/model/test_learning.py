"""What a trained model has found."""

from functools import cache

import keras
import numpy as np
import pytest
from support import EAGER, GRAPH, LOSS, XLA, build_head, build_model, generate_bars, to_numpy

import gi_keras as gi


def fit_model(x, y, epochs=12, mode=GRAPH, **options):
    model = build_model(mode=mode, **options)
    model.fit(x, y, epochs=epochs, verbose=0)
    return model


def compute_accuracy(explanation, y):
    return (explanation.predictions.argmax(axis=1) == y).mean()


PIXELS = {
    "0-1": lambda x: x,
    "dark ink": lambda x: 1 - x,
    "0-255 floats": lambda x: 255.0 * x.astype("float64"),
    "uint8": lambda x: (255 * x).astype("uint8"),
    "tiny units": lambda x: 1e-27 * x,
    "huge units": lambda x: 1e27 * x,
    "three channels": lambda x: x * [1, 200, -5],
}


@cache
def get_shared_model(channel_count):
    """Returns a model that is traced once for all cases, and the state to reset it to."""
    model = build_model(mode=GRAPH)
    model.build((None, 6, 6, channel_count))
    model.optimizer.build(model.trainable_variables)
    variables = model.variables + model.optimizer.variables
    return model, [(variable, to_numpy(variable)) for variable in variables]


@pytest.mark.parametrize("pixels", PIXELS)
@pytest.mark.slow
def test_the_ink_is_grouped_selected_and_classified(pixels):
    (x, y, _), (x_test, y_test, ink) = generate_bars(), generate_bars(seed=1)
    x, x_test = map(PIXELS[pixels], (x, x_test))
    model, initial_state = get_shared_model(x.shape[-1])
    for variable, value in initial_state:
        variable.assign(value)
    model.fit(x, y, epochs=12, verbose=0)
    explanation = model.explain(x_test)
    assert (explanation.mask == ink).all()
    assert compute_accuracy(explanation, y_test) == 1


@pytest.mark.slow
def test_the_background_is_selected_when_it_is_what_predicts():
    x, _, ink = generate_bars(1024)
    y = np.random.default_rng(5).integers(2, size=len(x))
    x = np.where(ink, x, x + 0.1 * y[:, None, None, None])
    explanation = fit_model(x, y, epochs=20).explain(x)
    assert (explanation.mask == ~ink).all()
    assert compute_accuracy(explanation, y) > 0.95


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_mixed_precision_learns_the_same_in_units_that_overflow_half_precision(policy):
    keras.mixed_precision.set_global_policy(policy)
    x, y, ink = generate_bars()
    explanation = fit_model(1e6 * x, y, mode=XLA).explain(1e6 * x)
    assert (explanation.mask == ink).all()
    assert compute_accuracy(explanation, y) == 1


@pytest.mark.slow
def test_the_joint_objective_learns_to_classify():
    x, y, _ = generate_bars()
    assert compute_accuracy(fit_model(x, y, objective="joint").explain(x), y) > 0.95


@pytest.mark.slow
def test_sequences_with_any_number_of_groups_selected():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=512), rng.normal(scale=0.1, size=(512, 12, 2))
    x[y == 0, 2:5] += 1
    x[y == 1, 7:10] += 1
    explanation = fit_model(x, y, num_selected=None).explain(x)
    assert (explanation.mask == (x.mean(axis=2, keepdims=True) > 0.5)).all()
    assert compute_accuracy(explanation, y) == 1


@pytest.mark.slow
def test_rows_from_two_structures_get_different_groups_without_labels():
    rng = np.random.default_rng(0)
    structure = np.array([[0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1]])[np.arange(512) % 2]
    x = structure + rng.normal(scale=0.05, size=structure.shape)
    model = gi.GIModel(2, generator="mlp")
    model.compile("adam", **GRAPH)
    assert set(model.fit(x, epochs=20, verbose=0).history) == {"loss", "reconstruction_loss"}
    explanation = model.explain(x)
    np.testing.assert_array_equal(explanation.groups != explanation.groups[:, :1], structure)
    np.testing.assert_allclose(model.predict(x, verbose=0), structure, atol=0.15)


def test_a_reconstruction_network_is_trained():
    x, network = generate_bars()[0], keras.layers.Dense(1, kernel_initializer="zeros")
    model = gi.GIModel(2, reconstruction=network)
    model.compile(keras.optimizers.Adam(0.05), **GRAPH)
    assert model.fit(x, epochs=10, verbose=0).history["reconstruction_loss"][-1] < 0.1


@pytest.mark.parametrize(("objective", "same"), [("faithful", True), ("joint", False)])
def test_only_the_joint_objective_lets_labels_train_the_generator(objective, same):
    x, y, _ = generate_bars(64)

    def fit_generator_weights(labels):
        keras.utils.set_random_seed(0)
        model = gi.GIModel(2, 1, predictor=build_head(), generator="mlp", objective=objective)
        model.compile("adam", LOSS, **EAGER)
        model.fit(x, labels, epochs=2, verbose=0)
        return np.concatenate([to_numpy(w).ravel() for w in model.encoder.trainable_weights])

    assert np.array_equal(fit_generator_weights(y), fit_generator_weights(1 - y)) == same


@pytest.mark.parametrize("objective", ["faithful", "joint"])
@pytest.mark.slow
def test_half_precision_stays_finite_for_10000_steps_at_a_low_temperature(objective):
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y, _ = generate_bars(400, side=3)
    options = {"generator": "dense", "objective": objective, "temperature": 0.05}
    model = gi.GIModel(3, 2, predictor=build_head(), **options)
    model.compile("adam", LOSS, steps_per_execution=100)
    history = model.fit(np.tile(x, (10, 1, 1, 1)), np.tile(y, 10), 4, 10, verbose=0).history
    assert np.isfinite(list(history.values())).all()
    assert all(np.isfinite(w).all() for w in model.get_weights())
    assert history["loss"][-1] < history["loss"][0]
