"""One test for each private API that gi_keras/backend uses. Ruff forbids them elsewhere."""

import inspect

import keras
import numpy as np
import pytest
from support import EAGER, jax_only, tensorflow_only, to_numpy

from gi_keras.backend import distribution
from gi_keras.backend.models import PatchedModel, flatten_layers, is_validation_call
from gi_keras.backend.tensors import is_xla_context, sample_uniform
from gi_keras.backend.variables import BooleanVariable, call_with_values

X = np.ones((4, 2), "float32")


class Linear(PatchedModel):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x, training=False):
        return self.dense(x)


def build_linear(model_class=Linear):
    model = model_class()
    model(X)
    model.compile("sgd", "mse", **EAGER)
    return model


def test_flatten_layers_finds_nested_layers_once_starting_with_the_root():
    inner = Linear()
    outer = keras.Sequential([inner, keras.Sequential([inner])])
    layers = flatten_layers(outer)
    assert layers[0] is outer
    assert layers.count(inner.dense) == 1


def test_fit_marks_its_own_call_of_evaluate():
    calls = []

    class Recording(Linear):
        def evaluate(self, *args, **kwargs):
            calls.append(is_validation_call(kwargs))
            return super().evaluate(*args, **kwargs)

    model = build_linear(Recording)
    model.fit(X, X[:, 0], validation_data=(X, X[:, 0]), verbose=0)
    model.evaluate(x=X, y=X[:, 0], verbose=0)
    assert calls == [True, False]


@pytest.mark.parametrize(
    "name", ["_maybe_symbolic_build", pytest.param("_purge_model_variables", marks=jax_only)]
)
def test_fit_calls_the_overridden_method(name, monkeypatch):
    assert name in vars(PatchedModel)
    if name == "_maybe_symbolic_build" and not hasattr(keras.Model, name):
        assert keras.backend.backend() == "jax"  # Only TensorFlow's trainer defines it.
        return
    calls, method = [], getattr(PatchedModel, name)
    monkeypatch.setattr(PatchedModel, name, lambda *a, **k: calls.append(method(*a, **k)))
    build_linear().fit(X, X[:, 0], verbose=0)
    assert calls


@jax_only
def test_state_sync_assigns_the_pending_jax_state():
    model = build_linear()
    model._jax_state = {"trainable_variables": [np.full((2, 1), 7.0), np.zeros(1)]}
    model._jax_state_synced = False
    model.state_sync()
    np.testing.assert_array_equal(to_numpy(model.dense.kernel), 7)


def test_noise_is_a_function_of_a_tensor_seed():
    first, repeated, other = (
        to_numpy(sample_uniform((100,), 2, 3, keras.ops.array(seed, "int32")))
        for seed in ([1, 2], [1, 2], [1, 3])
    )
    np.testing.assert_array_equal(first, repeated)
    assert (first != other).mean() > 0.9
    assert 2 <= first.min() < first.max() < 3
    assert "ordered" in inspect.signature(keras.random.SeedGenerator.next).parameters


def test_a_boolean_variable_ignores_a_substituted_value():
    flag = BooleanVariable("flag")
    assert not flag.is_true
    flag.assign(1.0)
    outputs, _ = call_with_values(lambda: (flag.is_true, float(flag.value)), [flag], [0.0])
    assert outputs == (True, 0.0)


@tensorflow_only
@pytest.mark.parametrize("jit_compile", [False, True])
def test_an_xla_context_is_detected(jit_compile):
    import tensorflow as tf

    function = tf.function(lambda: tf.constant(is_xla_context()), jit_compile=jit_compile)
    assert bool(function()) == jit_compile


@tensorflow_only
def test_a_models_strategy_is_detected():
    import tensorflow as tf

    strategy = tf.distribute.OneDeviceStrategy("CPU:0")
    with strategy.scope():
        model = Linear()
    with distribution.get_strategy_scope(model):
        assert tf.distribute.get_strategy() is strategy
    assert not distribution._has_strategy(Linear())


@tensorflow_only
def test_strategies_report_whether_they_have_several_workers():
    import tensorflow as tf

    assert distribution._is_multi_worker(tf.distribute.OneDeviceStrategy("CPU:0")) is False
    # Constructing this strategy needs a new process: tests/examples runs two workers.
    module = inspect.getmodule(tf.distribute.MultiWorkerMirroredStrategy)
    assert "_in_multi_worker_mode" in vars(module.CollectiveAllReduceExtended)
