"""Groups of the mixture generator in Keras layers and fitted models."""

import keras
import numpy as np
import pytest
from support import EAGER, GRAPH, compute_co_membership, generate_modules

import gi_keras as gi


def test_fit_recovers_groups_of_30000_unscaled_features():
    x, groups, factors = generate_modules(80, d=30_000)
    model = gi.GIModel(3, num_classes=2)
    model.compile("adam", "sparse_categorical_crossentropy", **EAGER)
    unscaled = (x + 3) * 10 ** np.random.default_rng(0).uniform(-2, 5, 30_000)
    assert np.isfinite(model.fit(unscaled, factors[:, 0] > 0, verbose=0).history["loss"]).all()
    assert len(set(zip(model.explain(unscaled[:1]).groups[0], groups[0], strict=True))) == 3


def test_selects_markers_among_2000_features_with_48_rows():
    rng = np.random.default_rng(0)
    y, x = np.arange(248) % 2, generate_modules(248, d=2000, k=12, noise=1.5)[0]
    markers = rng.choice(2000, 15, replace=False)
    x[:, markers] += 5 * y[:, None] * rng.choice([-1, 1], 15)
    model = gi.GIClassifier(4, 1, random_state=0, steps=400).fit(x[:48], y[:48])
    selected = np.flatnonzero(model.explain(x[:1]).mask[0])
    assert set(selected) <= set(markers)
    assert len(selected) >= 10
    assert model.score(x[48:], y[48:]) > 0.98


def test_fit_adapts_once_from_a_dataset_and_saving_preserves_the_result(tmp_path):
    import tensorflow as tf

    x, groups, _ = generate_modules(1000, regimes=2)
    order = np.lexsort(groups.T)  # Sort the rows by regime.
    model = gi.GIModel(3)
    model.compile("adam", **GRAPH)
    model.fit(tf.data.Dataset.from_tensor_slices(x[order]).batch(100), shuffle=False, verbose=0)
    explanation = model.explain(x)
    assert (
        compute_co_membership(explanation.groups) == compute_co_membership(groups)
    ).mean() > 0.99
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.fit(x[:, ::-1], verbose=0)
    np.testing.assert_array_equal(loaded.explain(x).reconstruction, explanation.reconstruction)


def test_encoder_raises_before_adapt_and_is_adapted_by_set_weights():
    x = generate_modules(200)[0]
    source, copy = gi.GroupEncoder(3), gi.GroupEncoder(3)
    with pytest.raises(ValueError, match=r"call `adapt\(x\)`"):
        copy(x)
    source.adapt(x)
    copy.set_weights(source.get_weights())
    np.testing.assert_array_equal(copy(x)["values"], source(x)["values"])
