"""Small data sets with a known answer, and helpers that several test files use."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import scipy.sparse

import gi_keras as gi
from gi_keras.layers.inspection import find_learning_layers

LOSS = "sparse_categorical_crossentropy"
IS_TENSORFLOW = keras.backend.backend() == "tensorflow"

# Options of `compile`. On TensorFlow, compiling costs as much as dozens of eager steps, so tests
# that are not about XLA run a few steps eagerly, and more as a plain graph.
EAGER = {"run_eagerly": True} if IS_TENSORFLOW else {}
GRAPH = {"jit_compile": False} if IS_TENSORFLOW else {}
XLA = {}

tensorflow_only = pytest.mark.skipif(not IS_TENSORFLOW, reason="needs the TensorFlow backend")
jax_only = pytest.mark.skipif(IS_TENSORFLOW, reason="needs the JAX backend")


def slow_param(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def generate_bars(n=256, side=6, seed=0):
    """Returns images of one bright bar, their labels (1: vertical), and the bar's pixel mask."""
    rng = np.random.default_rng(seed)
    y, position = rng.integers(2, size=n), rng.integers(side, size=n)
    ink = np.broadcast_to((np.arange(side) == position[:, None])[:, None], (n, side, side))
    ink = np.where(y[:, None, None] == 1, ink, ink.swapaxes(1, 2))[..., None]
    x = 0.8 * ink + 0.2 * rng.random(ink.shape)
    return x.astype("float32"), y, ink


def generate_modules(n, regimes=1, d=24, k=3, noise=0.4, seed=0):
    """Returns rows whose features each follow one of `k` factors, their groups, and the factors."""
    structure_rng = np.random.default_rng(99)
    partitions = np.stack([structure_rng.permutation(np.arange(d) % k) for _ in range(regimes)])
    loadings = structure_rng.uniform(0.6, 1.4, d) * structure_rng.choice([1, 1, -1], d)
    rng = np.random.default_rng(seed)
    groups, factors = partitions[rng.integers(regimes, size=n)], rng.normal(size=(n, k))
    x = loadings * (np.take_along_axis(factors, groups, 1) + noise * rng.normal(size=(n, d)))
    return x.astype("float32"), groups, factors


def generate_cells(n, d=300, seed=0, type_shares=(0.5, 0.3, 0.18, 0.02)):
    """Returns sparse counts and cell types. Genes `8 t` to `8 t + 7` are on in type `t` alone.

    The next eight follow a stimulus that is independent of the type. All others are noise.
    """
    rng, type_count = np.random.default_rng(seed), len(type_shares)
    y = rng.choice(type_count, n, p=type_shares)
    is_on = np.c_[y[:, None] == np.arange(type_count), rng.random(n) < 0.3]
    rates = np.full((n, d), 0.1)
    rates[:, : 8 * is_on.shape[1]] = 0.02 + (is_on * rng.uniform(4, 8, is_on.shape)).repeat(
        8, axis=1
    )
    return scipy.sparse.csr_array(rng.poisson(rates).astype("float32")), y


def sample_labels(logits, seed=0):
    return (np.random.default_rng(seed).logistic(size=len(logits)) < logits).astype(int)


def build_model(num_groups=2, num_selected=1, optimizer="adam", mode=EAGER, **options):
    """Returns a compiled binary classifier. `mode` is `EAGER`, `GRAPH` or `XLA`."""
    if "predictor" not in options:
        options.setdefault("num_classes", 2)
    model = gi.GIModel(num_groups, num_selected, **options)
    model.compile(optimizer, LOSS, **mode)
    return model


def build_head(*hidden, units=2, activation="softmax"):
    """Returns a predictor for input of any shape."""
    last = keras.layers.Dense(units, activation, dtype="float32")
    return keras.Sequential([keras.layers.Flatten(), *hidden, last])


class FixedGroups(keras.Layer):
    """A generator that gives every row the same groups."""

    def __init__(self, groups, num_groups):
        super().__init__()
        self.logits = 100 * np.eye(num_groups, dtype="float32")[np.asarray(groups)]

    def call(self, x):
        return keras.ops.zeros_like(x)[..., None] + self.logits


def to_numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def randomize_weights(layer, seed=0):
    """Randomizes the trainable weights, so that an untrained selector's logits differ."""
    rng = np.random.default_rng(seed)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(scale=0.3, size=weight.shape))


def mark_trained(model):
    """Returns `model` as if it had taken one training step, which `export` requires."""
    for layer in find_learning_layers(model):
        layer.schedule.advance()
    return model


def assert_same_weights(first, second, atol=0.0):
    for a, b in zip(first.weights, second.weights, strict=True):
        np.testing.assert_allclose(to_numpy(a), to_numpy(b), rtol=0, atol=atol, err_msg=a.path)


def run_python(code, cwd, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def compute_co_membership(groups):
    """Returns whether each pair of features shares a group, regardless of the group indices."""
    return groups[..., :, None] == groups[..., None, :]
