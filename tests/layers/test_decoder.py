import keras
import numpy as np
import pytest
from support import EAGER, FixedGroups, generate_bars, to_numpy

import gi_keras as gi

X = np.array([[1, 3, 10, 20], [3, 5, 30, 40]], "float32")
FIRST_GROUP = np.array([[1, 0], [1, 0]], "float32")


def encode_rows(objective="faithful"):
    encoder = gi.GroupEncoder(2, FixedGroups([0, 0, 1, 1], 2), objective)
    encoder.adapt(X)
    return encoder(X)


@pytest.mark.parametrize(
    ("reconstruction", "expected"),
    [
        ("mean", [2, 2, 15, 15]),
        ("sum", [4, 4, 30, 30]),
        (keras.layers.Rescaling(10), [20, 20, 150, 150]),
    ],
)
def test_reconstruction(reconstruction, expected):
    np.testing.assert_allclose(
        to_numpy(gi.GroupDecoder(reconstruction)(encode_rows()))[0], expected
    )


@pytest.mark.parametrize(
    ("objective", "expected"), [("faithful", [2, 2, 20, 30]), ("joint", [2, 2, 0, 0])]
)
def test_an_unselected_feature_takes_its_training_mean_or_zero(objective, expected):
    x_bar = gi.GroupDecoder()(encode_rows(objective), FIRST_GROUP)
    np.testing.assert_allclose(to_numpy(x_bar)[0], expected)


def test_the_loss_is_the_mean_squared_error_over_the_variance():
    decoder = gi.GroupDecoder()
    decoder(encode_rows())
    np.testing.assert_allclose(to_numpy(decoder.losses[0]), 13 / X.var(), 1e-5)


@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_the_reconstruction_loss_does_not_reach_earlier_layers(objective):
    x, inputs, preceding_layer = generate_bars(16)[0], keras.Input((6, 6, 1)), keras.layers.Dense(1)
    encoder = gi.GroupEncoder(2, "mlp", objective)
    model = keras.Model(inputs, gi.GroupDecoder()(encoder(preceding_layer(inputs))))
    before = [to_numpy(layer.trainable_weights[0]) for layer in (preceding_layer, encoder)]
    model.compile("sgd", **EAGER)
    model.fit(x, verbose=0)
    np.testing.assert_array_equal(to_numpy(preceding_layer.trainable_weights[0]), before[0])
    assert (to_numpy(encoder.trainable_weights[0]) != before[1]).any()
