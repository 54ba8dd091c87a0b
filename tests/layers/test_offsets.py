"""Data far from zero, such as kelvins or pascals, keeps its digits."""

import keras
import numpy as np
import pytest
from support import generate_bars, to_numpy

import gi_keras as gi


def generate_flat_image(offset, channels, side=700):
    """One large image of two flat areas, whose rounding errors cannot cancel."""
    is_high = np.random.default_rng(0).random((1, side, side, 1)) < 0.2
    return np.where(is_high, offset + 0.9, offset + 0.1).repeat(channels, 3).astype("float32")


@pytest.mark.parametrize("offset", [-0.1, 300, -101_325])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("moments", ["adapted", "running", "running, any length"])
def test_a_large_images_values_and_units_are_right(offset, channels, moments):
    x, encoder = generate_flat_image(offset, channels), gi.GroupEncoder(2)
    encoder.build((None, None, None, channels) if "any length" in moments else x.shape)
    if moments == "adapted":
        encoder.adapt(x)
    else:
        encoder(x, training=True)
    grouping = encoder(x)
    values = np.broadcast_to([[x.min()], [x.max()]], (2, channels))
    np.testing.assert_allclose(to_numpy(grouping["values"])[0], values, rtol=0, atol=1e-4)
    np.testing.assert_allclose(to_numpy(grouping["scale"]), x.std(dtype="float64"), 1e-3)


@pytest.mark.parametrize("offset", [0, 2, 300, 101_325])
def test_a_small_images_values_are_right(offset):
    x, encoder = generate_flat_image(offset, 1, side=32), gi.GroupEncoder(2)
    encoder.adapt(x)
    values = to_numpy(encoder(x)["values"]).ravel()
    np.testing.assert_allclose(values, [x.min(), x.max()], rtol=0, atol=1e-4)


def test_rounding_error_in_a_constant_channel_does_not_shape_the_groups():
    x = generate_bars(16)[0]
    jitter = np.random.default_rng(0).integers(-2, 3, x.shape) * np.spacing(np.float32(255))
    x, encoder = np.concatenate([x, 255 + jitter], axis=3).astype("float32"), gi.GroupEncoder(2)
    encoder.adapt(x)
    assert abs(to_numpy(encoder(x)["scores"])[..., 1]).max() < 1e-3


def test_a_small_feature_keeps_its_digits_beside_a_large_one():
    x = np.array([[1e-3, 1e7], [2e-3, 2e7]], "float32")
    network = keras.Sequential([keras.layers.Reshape((2, 1)), keras.layers.Dense(2)])
    encoder = gi.GroupEncoder(2, network)
    encoder.adapt(x)
    network.set_weights([np.array([[-1.0, 1.0]]), np.zeros(2)])
    np.testing.assert_allclose(to_numpy(encoder(x)["values"])[..., 0], x, 1e-6)


@pytest.fixture
def tf32_products(monkeypatch):
    """Matrix products that keep 11 bits of each float32 operand, as a GPU's do by default."""

    def round_to_tf32(tensor):
        high = tensor * (2**13 + 1)  # Veltkamp's splitting.
        return high - (high - tensor)

    matmul, einsum = keras.ops.matmul, keras.ops.einsum
    monkeypatch.setattr(
        keras.ops, "matmul", lambda a, b: matmul(round_to_tf32(a), round_to_tf32(b))
    )
    monkeypatch.setattr(
        keras.ops, "einsum", lambda subscripts, *xs: einsum(subscripts, *map(round_to_tf32, xs))
    )


@pytest.mark.parametrize("objective", ["faithful", "joint"])
@pytest.mark.usefixtures("tf32_products")
def test_an_offset_does_not_change_what_training_sees_on_a_gpu(objective):
    def compute_loss_and_scores(x):
        encoder, decoder = gi.GroupEncoder(2, objective=objective, seed=0), gi.GroupDecoder()
        encoder.adapt(x)
        grouping = encoder(x, training=True)
        decoder(grouping, training=True)
        return np.append(to_numpy(decoder.losses[0]), to_numpy(grouping["scores"]))

    x = generate_bars(16)[0]
    np.testing.assert_allclose(
        compute_loss_and_scores(x + 3000), compute_loss_and_scores(x), atol=0.005
    )
