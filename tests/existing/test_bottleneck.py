import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from support import (
    EAGER,
    LOSS,
    FixedGroups,
    assert_same_weights,
    build_head,
    generate_bars,
    generate_modules,
    randomize_weights,
    to_numpy,
)

import gi_keras as gi

X, Y, _ = generate_bars(64)
TOKENS = np.array([[3, 9, 4, 7, 1, 0, 0], [5, 2, 8, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0]], "int32")


@pytest.mark.slow
def test_stock_fit_finds_and_selects_the_module_that_sets_the_label():
    x, groups, factors = generate_modules(2000)
    frame = pd.DataFrame(x).add_prefix("gene ")
    bottleneck = gi.GroupBottleneck(3)
    bottleneck.adapt(frame)
    model = keras.Sequential([bottleneck, build_head()])
    model.compile(keras.optimizers.Adam(1e-2), LOSS, jit_compile=True)
    model.fit(frame, factors[:, 0] > 0, batch_size=50, epochs=30, verbose=0)
    explanation = gi.explain(model, frame.iloc[:, ::-1])
    assert explanation.feature_names == list(frame.columns)
    assert (explanation.mask == (groups == 0)).mean() > 0.99
    with pytest.raises(ValueError, match="Missing: 'gene 0'"):
        gi.explain(model, frame.rename(columns={"gene 0": "other"}))


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.front, self.back = layers.Conv2D(3, 3), build_head()
        self.middle = gi.GroupBottleneck(3, 1, name="middle")

    def call(self, x, training=None):
        return self.back(self.middle(self.front(x)))


def build_sequential():
    middle = gi.GroupBottleneck(3, 1, name="middle")
    return keras.Sequential([layers.Conv2D(3, 3), keras.Sequential([middle]), build_head()])


def build_functional():
    x = keras.Input(X.shape[1:])
    return keras.Model(
        x, build_head()(gi.GroupBottleneck(3, 1, name="middle")(layers.Conv2D(3, 3)(x)))
    )


@pytest.mark.parametrize(
    ("build", "policy"),
    [
        (Subclassed, "float32"),
        (build_sequential, "mixed_bfloat16"),
        (build_functional, "mixed_float16"),
    ],
)
def test_on_a_feature_map_it_trains_saves_and_says_what_it_explains(build, policy, tmp_path):
    keras.mixed_precision.set_global_policy(policy)
    model = build()
    model.compile("adam", LOSS, **EAGER)
    assert np.isfinite(model.fit(X, Y, verbose=0).history["loss"]).all()
    explanation = gi.explain(model, X)
    assert (explanation.layer, explanation.inputs.shape, explanation.mask.shape) == (
        "middle",
        *[(64, 4, 4, 3)] * 2,
    )
    np.testing.assert_allclose(explanation.predictions, model.predict(X, verbose=0), atol=0.02)
    model.save(tmp_path / "model.keras")
    copy = gi.load_model(tmp_path / "model.keras", custom_objects={"Subclassed": Subclassed})
    assert_same_weights(model, copy)
    np.testing.assert_array_equal(gi.explain(copy, X).groups, explanation.groups)


class WithoutTrainingArgument(Subclassed):
    def call(self, x):
        return super().call(x)


def test_a_layer_that_fit_could_not_train_is_not_explained_unless_it_is_frozen(tmp_path):
    model = WithoutTrainingArgument()
    model.compile("adam", LOSS, **EAGER)
    model.fit(X, Y, verbose=0)
    with pytest.raises(ValueError, match="training=None"):
        gi.explain(model, X)
    if keras.backend.backend() == "tensorflow":
        with pytest.raises(ValueError, match="training=None"):
            gi.export(model, tmp_path)
    model.middle.trainable = False
    assert len(gi.explain(model, X)) == len(X)


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float64", "int64", "Int16"])
def test_columns_name_the_features_of_a_layer_that_was_adapted_on_an_array(dtype):
    x = np.random.default_rng(0).normal(size=(50, 3)) * (1e9 if dtype == "int64" else 100)
    frame = pd.DataFrame(x.round() if "nt" in dtype else x, columns=[*"abc"]).astype(dtype)
    layer = gi.GroupBottleneck(2, 1)
    layer.adapt(x)
    direct = keras.Sequential([keras.Input((3,)), layer])
    assert gi.explain(direct, frame).feature_names == ["a", "b", "c"]
    mixed = keras.Sequential([keras.Input((3,)), layers.Dense(3), layer])
    assert gi.explain(mixed, frame).feature_names is None


def test_a_missing_adapt_is_an_error():
    model = keras.Sequential([keras.Input((6,)), gi.GroupBottleneck(2), build_head()])
    model.compile("adam", LOSS, **EAGER)
    with pytest.raises((ValueError, RuntimeError), match="call `adapt"):
        model.fit(np.random.default_rng(0).random((8, 6)), np.arange(8) % 2, verbose=0)


def test_the_label_does_not_train_the_generator():
    weights = []
    for y in (Y, 1 - Y):
        keras.utils.set_random_seed(0)
        bottleneck = gi.GroupBottleneck(3, 1)
        model = keras.Sequential([bottleneck, build_head()])
        model.compile("adam", LOSS, **EAGER)
        model.fit(X, y, shuffle=False, verbose=0)
        weights.append([to_numpy(w) for w in bottleneck.encoder.trainable_weights])
    assert np.abs(weights[0][-1]).max() > 0
    np.testing.assert_equal(*weights)


@pytest.mark.parametrize("num_selected", [None, 1, 3])
def test_unselected_values_do_not_change_the_output(num_selected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 10)).astype("float32")
    layer = gi.GroupBottleneck(5, num_selected, generator=FixedGroups(np.arange(10) % 5, 5))
    model = keras.Sequential([keras.Input((10,)), layer])
    randomize_weights(layer)
    mask = gi.explain(model, x).mask
    assert 0 < mask.mean() < 1
    changed = np.where(mask, x, 50 * rng.normal(size=x.shape)).astype("float32")
    np.testing.assert_array_equal(to_numpy(layer(changed)), to_numpy(layer(x)))


def test_a_frozen_bottleneck_runs_as_at_inference():
    layer = gi.GroupBottleneck(3, 1, trainable=False)
    np.testing.assert_array_equal(to_numpy(layer(X)), to_numpy(layer(X, training=True)))


def apply_bottleneck(x, **options):
    return gi.GroupBottleneck(2, 1, **options)(x)


def apply_three_layers(x, **options):
    grouping = gi.GroupEncoder(2, **options)(x)
    return gi.GroupDecoder()(grouping, gi.GroupSelector(1)(grouping))


@pytest.mark.parametrize("apply_layers", [apply_bottleneck, apply_three_layers])
@pytest.mark.parametrize("objective", ["faithful", "joint"])
def test_padding_joins_no_group_and_its_length_changes_nothing(apply_layers, objective):
    tokens = keras.Input((None,), dtype="int32")
    x = apply_layers(layers.Embedding(10, 4, mask_zero=True)(tokens), objective=objective)
    model = keras.Model(tokens, layers.Dense(2, "softmax")(layers.GRU(3)(x)))
    model.compile("adam", LOSS, **EAGER)
    assert np.isfinite(
        model.fit(TOKENS, np.arange(3) % 2, epochs=3, verbose=0).history["loss"]
    ).all()

    explanation, longer = (gi.explain(model, np.pad(TOKENS, [(0, 0), (0, n)])) for n in (0, 5))
    np.testing.assert_array_equal(explanation.groups[..., 0] == -1, TOKENS == 0)
    assert not explanation.mask[TOKENS == 0].any()
    assert len(explanation.to_frame()) == (TOKENS > 0).sum()
    np.testing.assert_array_equal(longer.groups[:, :7], explanation.groups)
    np.testing.assert_allclose(longer.predictions, explanation.predictions, atol=1e-6)
    for group in range(2):
        members = explanation.inputs[0][explanation.groups[0, :, 0] == group]
        np.testing.assert_allclose(explanation.values[0, group], members.mean(axis=0), atol=1e-6)


def test_a_generator_of_fixed_size_refuses_an_unknown_length():
    with pytest.raises(ValueError, match="fixed length"):
        gi.GroupBottleneck(2, generator="mlp")(keras.Input((None, 4)))


def test_several_layers_several_inputs_and_a_shared_layer():
    a, b = keras.Input((6, 6, 1), name="a"), keras.Input((6, 6, 1), name="b")
    shared, last = gi.GroupBottleneck(2, 1, name="shared"), gi.GroupBottleneck(3, 1, name="last")
    model = keras.Model({"a": a, "b": b}, [last(shared(a) + shared(b)), a])
    x = {"b": X[:5] + 1, "a": X[:5]}
    with pytest.raises(ValueError, match=r"\['shared:0', 'shared:1', 'last'\]"):
        gi.explain(model, x)
    explanation = [
        gi.explain(model, x, name, batch_size=2) for name in ("shared:0", "shared:1", "last")
    ]
    np.testing.assert_array_equal([explanation[0].inputs, explanation[1].inputs], [x["a"], x["b"]])
    assert explanation[2].num_groups == 3
    np.testing.assert_array_equal(explanation[2][3].predictions[1], X[3:4])
    with pytest.raises(ValueError, match="as many rows"):
        gi.explain(model, x | {"b": X[:4]}, "last")
