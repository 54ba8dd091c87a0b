"""What Keras expects of any layer, for each of ours on each kind of input."""

import keras
import numpy as np
import pytest
from support import assert_same_weights, to_numpy

import gi_keras as gi

TABLE, SEQUENCE, IMAGE = (6,), (5, 2), (4, 4, 3)

# Each case is the encoder's options, the selector's, and the shape of a row.
CASES = {
    "image": ({}, {"num_selected": 2}, IMAGE),
    "sequence, joint": ({"objective": "joint"}, {"num_selected": 2}, SEQUENCE),
    "table": ({}, {}, TABLE),
    "table, mlp": ({"generator": "mlp"}, {}, TABLE),
    "table, dense, joint": ({"generator": "dense", "objective": "joint"}, {}, TABLE),
}
every_case = pytest.mark.parametrize("case", CASES)
every_layer = pytest.mark.parametrize(
    "layer_index", range(3), ids=["encoder", "selector", "decoder"]
)


def build_layers(case, **options):
    encoder, selector, shape = CASES[case]
    layers = (
        gi.GroupEncoder(3, **encoder, **options),
        gi.GroupSelector(**selector, **options),
        gi.GroupDecoder(**options),
    )
    return layers, np.random.default_rng(0).random((8, *shape), dtype="float32")


def call_layers(layers, x, **options):
    encoder, selector, decoder = layers
    if len(x.shape) == 2 and not encoder.is_adapted:
        encoder.adapt(np.random.default_rng(1).random((20, *TABLE)))
    grouping = encoder(x, **options)
    selection = selector(grouping, **options)
    return grouping, selection, decoder(grouping, selection, **options)


def build_functional_model(layers, x):
    inputs = keras.Input(x.shape[1:])
    flat = keras.layers.Flatten()(call_layers(layers, inputs)[2])
    return keras.Model(inputs, keras.layers.Dense(1, dtype="float32")(flat))


def has_changed(weights, initial_weights):
    return any((a != b).any() for a, b in zip(weights, initial_weights, strict=True))


@every_case
@every_layer
def test_config_round_trip(case, layer_index):
    layer = build_layers(case, dtype="mixed_bfloat16")[0][layer_index]
    copy = keras.layers.deserialize(keras.layers.serialize(layer))
    assert type(copy) is type(layer)
    assert copy.get_config() == layer.get_config()


@every_case
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_the_bottleneck_is_the_three_layers_in_one(case, policy):
    (encoder, selector, _), (layers, x) = CASES[case], build_layers(case, dtype=policy)
    layer = gi.GroupBottleneck(3, **encoder, **selector, dtype=policy)
    assert not layer.weights
    config = keras.layers.serialize(layer)
    assert keras.layers.deserialize(config).get_config() == layer.get_config()

    expected, symbolic = call_layers(layers, x)[2], layer(keras.Input(x.shape[1:]))
    layer.set_weights([weight for part in layers for weight in part.get_weights()])
    np.testing.assert_array_equal(to_numpy(layer(x)), to_numpy(expected))
    assert (symbolic.shape[1:], symbolic.dtype) == (x.shape[1:], "float32")
    assert np.isfinite(to_numpy(layer(x, training=True))).all()
    assert len(layer.losses) == 2


@every_case
def test_weights_are_created_only_in_build(case):
    layers, x = build_layers(case)
    assert not any(layer.weights for layer in layers)
    shapes = layers[0].compute_output_shape(x.shape)
    for layer, shape in zip(layers, (x.shape, shapes, shapes), strict=True):
        layer.build(shape)
    built = [len(layer.weights) for layer in layers]
    call_layers(layers, x, training=True)
    assert [len(layer.weights) for layer in layers] == built
    assert built[0] > 0
    assert built[1] > 0


@every_case
@pytest.mark.parametrize("training", [False, True])
def test_symbolic_and_eager_calls_agree(case, training):
    layers, x = build_layers(case)
    symbolic = call_layers(layers, keras.Input(x.shape[1:]))
    eager = call_layers(layers, x, training=training)
    keras.tree.assert_same_structure(symbolic, eager)
    for spec, tensor in zip(*map(keras.tree.flatten, (symbolic, eager)), strict=True):
        assert tuple(len(x) if n is None else n for n in spec.shape) == to_numpy(tensor).shape
        assert spec.dtype == to_numpy(tensor).dtype


@every_case
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_compiled_fit_trains_every_layer_but_the_mixture(case, policy):
    layers, x = build_layers(case, dtype=policy)
    model = build_functional_model(layers, x)
    model.compile("adam", "mse", jit_compile=True)
    model.optimizer.build(model.trainable_variables)  # Otherwise TensorFlow traces twice.
    encoder, selector, _ = layers
    generator_before = encoder.generator.get_weights()
    selector_before = selector.networks[0].get_weights()
    history = model.fit(x, x.reshape(8, -1)[:, 0], batch_size=4, verbose=0).history
    assert np.isfinite(history["loss"]).all()
    weights = [to_numpy(weight) for weight in model.trainable_weights]
    assert all(np.isfinite(weight).all() and weight.dtype == "float32" for weight in weights)
    assert has_changed(selector.networks[0].get_weights(), selector_before)
    # The mixture has weights too, which training must leave exactly as `adapt` set them.
    assert generator_before
    assert has_changed(encoder.generator.get_weights(), generator_before) == (case != "table")
    assert bool(encoder.trainable_weights) == (case != "table")


@every_case
def test_a_functional_model_summarises_saves_and_explains(case, tmp_path, capsys):
    layers, x = build_layers(case)
    model = build_functional_model(layers, x)
    call_layers(layers, x, training=True)
    model.summary()
    assert "GroupSelector" in capsys.readouterr().out
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    assert_same_weights(model, copy)
    np.testing.assert_allclose(gi.explain(copy, x).predictions, to_numpy(model(x)), atol=1e-5)
