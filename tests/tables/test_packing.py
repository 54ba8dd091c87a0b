"""More relevant features than groups: the weights are tuned, and predictors train with noise."""

import keras
import numpy as np
import pytest
from support import generate_modules, sample_labels, to_numpy

import gi_keras as gi


def generate_weak_markers(n):
    """Returns 200 independent features whose means differ slightly by class, and the labels."""
    rng, y = np.random.default_rng(0), np.arange(n) % 4
    return (0.4 * rng.normal(size=(4, 200))[y] + rng.normal(size=(n, 200))).astype("float32"), y


def generate_additive_table(n):
    """Returns 30 independent features, and labels that follow the sum of the first 12."""
    x = np.random.default_rng(0).normal(size=(n, 30)).astype("float32")
    return x, x[:, :12].sum(axis=1) > 0


def encode_in_training_mode(x, y):
    encoder = gi.GroupEncoder(4)
    encoder.adapt(x, y, num_selected=3)
    return encoder, encoder(x, training=True)


def test_noise_is_added_only_to_tuned_groups_and_decreases_with_row_count():
    max_noise_stds = []
    for n in (1000, 20_000):
        x, y = generate_additive_table(n)
        _, grouping = encode_in_training_mode(x, y)
        noise_std = to_numpy(grouping["scores"] - grouping["values"])[..., 0].std(axis=0)
        np.testing.assert_array_equal(noise_std > 0, to_numpy(grouping["relevant"])[0] == 1)
        max_noise_stds.append(noise_std.max())
    assert 0.1 < max_noise_stds[0] < 0.6
    assert max_noise_stds[1] < max_noise_stds[0] / 3


def test_untuned_groups_get_no_noise():
    x, _, factors = generate_modules(300)
    _, grouping = encode_in_training_mode(x, sample_labels(3 * factors[:, 0]))
    np.testing.assert_array_equal(to_numpy(grouping["scores"]), to_numpy(grouping["values"]))


def test_noise_is_resampled_each_step_and_excluded_from_the_reconstruction():
    x, y = generate_additive_table(1000)
    encoder, first = encode_in_training_mode(x, y)
    decoder, select_all = gi.GroupDecoder(), np.ones((1000, 4))
    second, inference = encoder(x, training=True), encoder(x)
    np.testing.assert_array_equal(to_numpy(inference["scores"]), to_numpy(inference["values"]))
    decoded = [
        to_numpy(decoder(g, keras.ops.array(select_all))) for g in (first, second, inference)
    ]
    assert min(np.abs(decoded[0] - other).mean() for other in decoded[1:]) > 0.01
    np.testing.assert_allclose(to_numpy(decoder(first)), decoded[2], atol=1e-5)


@pytest.mark.slow
def test_weak_linear_feature_does_not_suppress_a_strong_product_in_its_group():
    x = np.random.default_rng(0).normal(size=(14_000, 6))
    y = sample_labels(3 * x[:, 0] * x[:, 1] + 0.4 * x[:, 2], seed=1)
    model = gi.GIClassifier(2, 1, random_state=0, steps=600).fit(x[:4000], y[:4000])
    assert (model.explain(x).mask == (np.arange(6) < 3)).all()
    assert model.score(x[4000:], y[4000:]) > 0.6  # The linear feature alone scores 0.55.


@pytest.mark.parametrize("n", [150, 600])
@pytest.mark.slow
def test_classifies_held_out_rows_from_three_group_values(n):
    x, y = generate_weak_markers(n + 2000)
    model = gi.GIClassifier(4, 3, random_state=0, steps=400).fit(x[:n], y[:n])
    assert model.score(x[n:], y[n:]) > (0.9 if n == 150 else 0.98)


def test_model_without_a_selector_fits_with_the_encoder_in_inference_mode():
    class GroupingOnlyModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = gi.GroupEncoder(3), gi.GroupDecoder()
            self.head = keras.layers.Dense(1)

        def call(self, x):
            return self.head(self.decoder(self.encoder(x, training=False)))

    (x, expected_groups, factors), model = generate_modules(300), GroupingOnlyModel()
    model.encoder.adapt(x)
    model.compile("sgd", "mse")
    model.fit(x, factors[:, 0], verbose=0)
    groups = gi.explain(model, x).groups[0]
    np.testing.assert_array_equal(
        groups[:, None] == groups, expected_groups[0][:, None] == expected_groups[0]
    )
