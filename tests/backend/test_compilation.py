"""Compiled functions are shared by key, and never confused."""

import numpy as np
from support import EAGER, GRAPH, build_model, generate_modules, randomize_weights, to_numpy

import gi_keras as gi
from gi_keras.backend.compilation import call_compiled


def test_a_function_is_traced_once_per_key_and_argument_type():
    traces = []

    def scale(state, batch):
        traces.append(len(traces))
        return state[0] * batch[0], len(traces)

    def call(key, factor, width):
        batch = [np.ones((2, width), "float32")]
        outputs, metadata = call_compiled((scale, key), scale, [np.float32(factor)], batch, False)
        return to_numpy(outputs).max(), metadata

    calls = [call("a", 2, 3), call("a", 5, 3), call("b", 2, 3), call("a", 2, 4), call("a", 7, 3)]
    assert calls == [(2, 1), (5, 1), (2, 2), (2, 3), (7, 1)]


def test_models_of_one_architecture_keep_their_own_weights_and_names():
    for seed, name in enumerate(["first", "second"]):
        x = generate_modules(100, d=6, seed=seed)[0]
        names = [f"{name} {index}" for index in range(6)]
        model = build_model(3, mode=GRAPH, name=name, feature_names=names)
        model.adapt(x)
        randomize_weights(model, seed)
        explanation = model.explain(x)
        assert (explanation.layer, explanation.feature_names) == (name, names)
        np.testing.assert_allclose(explanation.predictions, to_numpy(model(x)), atol=1e-5)


def test_the_architecture_key_covers_every_argument_that_changes_the_computation():
    def get_key(shape=(None, 2, 3, 1), **options):
        model = gi.GIModel(**{"num_groups": 3, "num_classes": 2} | options)
        model.compile("adam", **EAGER)
        model.build(shape)
        return model.get_architecture_key()

    assert get_key(seed=1, name="a") == get_key(seed=2, name="b")
    variants = [
        {},
        {"shape": (None, 3, 2, 1)},
        {"num_selected": 1},
        {"generator": "mlp"},
        {"objective": "joint"},
        {"reconstruction": "sum"},
        {"temperature": 0.5},
        {"dtype": "mixed_bfloat16"},
    ]
    assert len({get_key(**variant) for variant in variants}) == len(variants)
