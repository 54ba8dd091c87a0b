"""A short first `fit` on a table starts with the default training."""

import keras
import numpy as np
import pytest
from support import EAGER, build_model, generate_modules

from gi_keras.training import batches
from gi_keras.training.default_fit import count_planned_steps

pytestmark = pytest.mark.pretraining

X, _, FACTORS = generate_modules(256)
Y = (FACTORS[:, 0] > 0).astype("int32")
STEPS = 150


@pytest.fixture(autouse=True)
def _shorten_default_training(monkeypatch):
    monkeypatch.setattr(batches, "get_default_steps", lambda row_count: STEPS)


def assert_pretrained(model):
    assert model.selector.schedule.get_step_count() == STEPS + 1
    assert np.mean(model.explain(X).predictions.argmax(axis=1) == Y) > 0.85


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"x": X, "epochs": 10}, 80),
        ({"x": X, "epochs": 10, "initial_epoch": 5, "batch_size": 64, "validation_split": 0.5}, 10),
        ({"x": iter([]), "epochs": 3, "steps_per_epoch": 7}, 21),
        ({"x": iter([]), "epochs": 3}, 0),
    ],
)
def test_count_planned_steps(arguments, expected):
    assert count_planned_steps(arguments) == expected


def test_a_long_enough_fit_or_a_frozen_selector_gets_none():
    model = build_model(3, None)
    model.fit(X, Y, batch_size=256, epochs=STEPS, callbacks=[StopAfterOneEpoch()], verbose=0)
    assert model.selector.schedule.get_step_count() == 1
    model = build_model(3, None)
    model.selector.trainable = False
    model.fit(X, Y, batch_size=256, verbose=0)
    assert model.selector.schedule.get_step_count() == 1


class StopAfterOneEpoch(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = True


@pytest.mark.slow
def test_it_honours_the_loss_and_the_weights_of_a_stream_under_mixed_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = build_model(3, None)
    model.compile("adam", keras.losses.CategoricalCrossentropy(label_smoothing=0.1), **EAGER)
    # The flipped copy has a thousandth of the weight.
    batch = np.r_[X, X], np.eye(2)[np.r_[Y, 1 - Y]], np.repeat([1, 1e-3], len(X))
    model.fit((batch for _ in range(1)), shuffle=False, verbose=0)
    assert_pretrained(model)
