import keras
import numpy as np
import pytest
from support import (
    EAGER,
    GRAPH,
    LOSS,
    FixedGroups,
    build_head,
    generate_bars,
    tensorflow_only,
    to_numpy,
)

import gi_keras as gi


@pytest.mark.parametrize("generator", ["dense", "mlp", "conv"])
@pytest.mark.parametrize("k", [2, 5])
def test_groups_are_relaxed_in_training_and_exact_at_inference(generator, k):
    x, encoder = np.random.default_rng(0).random((8, 6, 6, 1)), gi.GroupEncoder(k, generator)
    first, second = (to_numpy(encoder(x)["assignment"]) for _ in range(2))
    assert set(np.unique(first)) == {0, 1}
    np.testing.assert_array_equal(first.sum(axis=1), 1)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first.argmax(axis=1), to_numpy(encoder(x)["groups"]))
    relaxed = to_numpy(encoder(x, training=True)["assignment"])
    np.testing.assert_allclose(relaxed.sum(axis=1), 1, atol=1e-5)
    assert ((relaxed > 0.01) & (relaxed < 0.99)).any()


def test_the_dense_generator_has_k_d_squared_weights():
    encoder = gi.GroupEncoder(3, "dense")
    encoder.build((None, 7))
    assert sum(np.prod(w.shape) for w in encoder.trainable_weights) == 3 * 7 * 7 + 3 * 7


def test_the_relaxed_groups_are_samples_of_the_generators_distribution():
    probabilities = np.array([0.2, 0.3, 0.5], "float32")
    generator = keras.layers.Lambda(lambda x: 0 * x[..., None] + np.log(probabilities))
    grouping = gi.GroupEncoder(3, generator)(np.zeros((1, 20_000)), training=True)
    samples = to_numpy(grouping["assignment"])[0].argmax(axis=0)
    np.testing.assert_allclose(np.bincount(samples) / len(samples), probabilities, atol=0.015)


@pytest.mark.slow
def test_the_temperature_falls_as_training_goes_on():
    x, encoder = np.zeros((1, 500), "float32"), gi.GroupEncoder(3, "dense")
    model = keras.Model(inputs := keras.Input((500,)), encoder(inputs)["assignment"])
    model.compile(keras.optimizers.SGD(0.0), lambda y, g: 0 * g, steps_per_execution=100)
    mean_max_weights = [to_numpy(encoder(x, training=True)["assignment"]).max(axis=1).mean()]
    model.fit(np.repeat(x, 3000, axis=0), np.zeros(3000), batch_size=1, verbose=0)
    mean_max_weights.append(to_numpy(encoder(x, training=True)["assignment"]).max(axis=1).mean())
    assert mean_max_weights[0] < 0.72
    assert mean_max_weights[1] > 0.92


@tensorflow_only
def test_two_calls_in_one_compiled_function_differ_and_a_rerun_repeats_them():
    import tensorflow as tf

    def call_twice(seed):
        encoder = gi.GroupEncoder(3, "dense", seed=seed)
        encoder.build((None, 6))
        twice = tf.function(
            lambda x: [encoder(x, training=True)["assignment"] for _ in range(2)], jit_compile=True
        )
        return np.array(twice(tf.zeros((1, 6))))

    first = call_twice(seed=1)
    assert abs(first[0] - first[1]).max() > 0.1
    np.testing.assert_array_equal(first, call_twice(seed=1))
    assert abs(first - call_twice(seed=2)).max() > 0.1


def test_values_are_the_group_means_of_each_channel():
    x = np.random.default_rng(0).random((3, 4, 5, 2), dtype="float32")
    grouping = gi.GroupEncoder(3)(x)
    for row, groups, values in zip(
        x, *map(to_numpy, (grouping["groups"], grouping["values"])), strict=True
    ):
        for group in np.unique(groups):
            np.testing.assert_allclose(
                values[group], row.reshape(-1, 2)[groups == group].mean(0), 1e-5
            )


@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_an_empty_group_has_value_zero_and_training_stays_finite(objective):
    x, y = np.random.default_rng(0).random((16, 4)) + 1, np.arange(16) % 2
    generator = keras.Sequential([keras.layers.Dense(4), FixedGroups([0, 0, 2, 2], 3)])
    model = gi.GIModel(3, 2, predictor=build_head(), generator=generator, objective=objective)
    model.compile("adam", LOSS, **EAGER)
    assert np.isfinite(model.fit(x, y, epochs=3, verbose=0).history["loss"]).all()
    assert all(np.isfinite(w).all() for w in model.get_weights())
    explanation = model.explain(x)
    np.testing.assert_array_equal(explanation.values[:, 1], 0)
    assert not explanation.selected[:, 1].any()


def test_a_users_convolution_gives_each_position_its_logits():
    x, _, ink = generate_bars(8)
    convolution = keras.layers.Conv2D(2, 1)
    encoder = gi.GroupEncoder(2, convolution)
    encoder.adapt(x)
    convolution.set_weights([np.array([[[[-1.0, 1.0]]]]), np.array([0.5, -0.5])])
    np.testing.assert_array_equal(to_numpy(encoder(x)["groups"]), ink.reshape(8, -1))


def test_colours_of_equal_brightness_are_distinguished():
    ink = generate_bars(256)[2]
    x = np.where(ink, [0.8, 0.2, 0.5], [0.2, 0.8, 0.5])
    model = gi.GIModel(2)
    model.compile("adam", **GRAPH)
    model.fit(x, epochs=3, verbose=0)
    groups = model.explain(x).groups[..., :1]
    assert (groups == ink).all() or (groups != ink).all()


@pytest.mark.parametrize("unit", [1e-27, 1, 1e27])
def test_without_adapt_the_training_mean_follows_the_batches(unit):
    x, encoder = unit * (100 + 20 * generate_bars(64)[0]), gi.GroupEncoder(2)
    for batch in np.split(x, 4):
        encoder(batch, training=True)
    grouping = encoder(0 * x)
    np.testing.assert_allclose(to_numpy(grouping["fill"]).ravel(), x.mean(axis=0).ravel(), 1e-5)
    np.testing.assert_allclose(to_numpy(grouping["scale"]), x.std(dtype="float64"), 1e-3)


def test_adapt_fixes_the_training_mean():
    x, encoder = generate_bars(64)[0], gi.GroupEncoder(2)
    encoder.adapt(x)
    fill = to_numpy(encoder(x + 5, training=True)["fill"])
    np.testing.assert_allclose(fill.ravel(), x.mean(axis=0).ravel(), 1e-5)
