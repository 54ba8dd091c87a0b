import pickle

import keras
import numpy as np
import pytest
from support import (
    EAGER,
    assert_same_weights,
    build_head,
    build_model,
    generate_bars,
    jax_only,
    run_python,
)

import gi_keras as gi

X, Y, _ = generate_bars(32)


def build_custom_model():
    generator = keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Conv2D(3, 1)])
    predictor = keras.Sequential([keras.layers.Dropout(0.1), build_head(keras.layers.Dense(4))])
    return build_model(
        3, None, generator=generator, predictor=predictor, reconstruction=keras.layers.Dense(1)
    )


def build_grouping_model():
    model = gi.GIModel(2, generator="dense", reconstruction="sum")
    model.compile("adam", **EAGER)
    return model


MODELS = {
    "default": build_model,
    "joint": lambda: build_model(generator="mlp", objective="joint", dtype="mixed_float16"),
    "custom": build_custom_model,
    "grouping": build_grouping_model,
}

LOAD = """
import pathlib, pickle, warnings, keras, numpy as np, gi_keras as gi
for path in pathlib.Path().glob("*.keras"):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model = keras.saving.load_model(path, safe_mode=True)
    explanation = model.explain(np.load("x.npy"))
    state = model.get_weights(), vars(explanation) | {"attribution": explanation.contributions}
    path.with_suffix(".out").write_bytes(pickle.dumps(state))
"""


@pytest.mark.slow
def test_saved_models_load_completely_in_a_new_process(tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = {}
    for name, build in MODELS.items():
        model = build()
        model.fit(X, None if name == "grouping" else Y, epochs=2, verbose=0)
        explanation = model.explain(X)
        fields = vars(explanation) | {"attribution": explanation.contributions}
        expected[name] = model.get_weights(), fields
        model.save(tmp_path / f"{name}.keras")
    run_python(LOAD, tmp_path)
    for name, state in expected.items():
        np.testing.assert_equal(pickle.loads((tmp_path / f"{name}.out").read_bytes()), state, name)


def test_pickle():
    model = build_model()
    model.fit(X, Y, verbose=0)
    model.explain(X)
    assert_same_weights(model, pickle.loads(pickle.dumps(model)))


@jax_only
def test_jax_needs_no_tensorflow(tmp_path):
    code = """
import sys
sys.modules["tensorflow"] = None
import numpy as np, gi_keras as gi
model = gi.GIModel(2, 1, 2)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(np.random.rand(8, 4, 4, 1), np.arange(8) % 2, verbose=0)
print(model.explain(np.random.rand(3, 4, 4, 1)).mask.shape)
"""
    assert run_python(code, tmp_path).strip() == "(3, 4, 4, 1)"
