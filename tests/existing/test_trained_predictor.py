import keras
import numpy as np
import pytest
from keras import layers
from support import EAGER, GRAPH, LOSS, build_head, generate_modules, to_numpy

import gi_keras as gi

X, GROUPS, FACTORS = generate_modules(1000)
HIGH = (FACTORS[:, 0] > 0).astype("int32")
HEADS = {
    "logits": (2, None, keras.losses.SparseCategoricalCrossentropy(from_logits=True), HIGH),
    "binary": (1, "sigmoid", "binary_crossentropy", HIGH),
    "multi-label": (2, "sigmoid", "binary_crossentropy", 1.0 * (FACTORS[:, :1] > [-0.5, 0.5])),
    "regression": (1, None, "mse", 3 * FACTORS[:, 0]),
}


def fit_predictor(units, activation, loss, y):
    hidden = layers.BatchNormalization(), layers.Dropout(0.1)
    predictor = build_head(*hidden, units=units, activation=activation)
    predictor.compile(keras.optimizers.Adam(2e-2), loss, metrics=["accuracy"], **GRAPH)
    predictor.fit(X, y, batch_size=50, epochs=5, verbose=0)
    return predictor


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.slow
def test_a_frozen_model_is_explained_and_left_bit_for_bit_the_same(kind):
    predictor, (loss, y) = fit_predictor(*HEADS[kind]), HEADS[kind][2:]
    predictor.trainable = False
    before = predictor.get_weights()
    model = gi.GIModel(3, predictor=predictor)
    model.compile(keras.optimizers.Adam(1e-2), loss, **GRAPH)
    history = model.fit(X, y, batch_size=50, epochs=50, verbose=0).history
    np.testing.assert_equal(predictor.get_weights(), before)
    assert sorted(history) == ["loss", "reconstruction_loss", "task_loss"]
    assert (model.explain(X).mask == (GROUPS == 0)).mean() > 0.97


def test_a_model_that_is_not_frozen_is_fine_tuned():
    predictor = fit_predictor(2, "softmax", LOSS, HIGH)
    before = to_numpy(predictor.trainable_weights[-2])
    model = gi.GIModel(3, 1, predictor=predictor)
    model.compile("adam", LOSS, **EAGER)
    model.fit(X, HIGH, batch_size=500, verbose=0)
    assert (to_numpy(predictor.trainable_weights[-2]) != before).any()


def test_a_model_that_reads_tokens_gets_an_error_that_names_the_bottleneck():
    with pytest.raises(ValueError, match="GroupBottleneck"):
        gi.GIModel(2, predictor=keras.Sequential([layers.Embedding(9, 2), build_head()]))
