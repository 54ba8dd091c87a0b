"""Whether labels are classes follows from the task, not from how many values they have."""

import keras
import numpy as np
import pytest
from support import build_head, generate_modules

import gi_keras as gi
from gi_keras.data.labels import encode_labels, has_classes
from gi_keras.generators.mixture import MixtureGenerator
from gi_keras.training.losses import infer_task


@pytest.mark.parametrize(
    ("y", "task", "expected"),
    [
        (np.arange(600) % 200, None, True),
        (np.arange(600) % 500, "classification", True),
        (np.arange(600) % 3, "regression", False),
        (np.arange(600), None, False),
        (np.arange(600) % 3 / 2, "classification", False),
        (np.eye(60)[np.arange(600) % 60], None, True),
        (np.ones((600, 2)), "classification", False),
    ],
)
def test_encode_labels(y, task, expected):
    assert has_classes(encode_labels(y, task)) == expected


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("mse", "regression"),
        (keras.losses.Huber(), "regression"),
        ("binary_crossentropy", "classification"),
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), "classification"),
        (lambda y, predictions: y, None),
    ],
)
def test_infer_task(loss, expected):
    assert infer_task(loss) == expected


def test_a_model_tells_its_generator_the_task_of_its_loss(monkeypatch):
    tasks, (x, _, _) = [], generate_modules(60)
    monkeypatch.setattr(MixtureGenerator, "adapt", lambda _, x, y, m: tasks.append(has_classes(y)))
    for loss in ("mse", "sparse_categorical_crossentropy"):
        model = gi.GIModel(3, predictor=build_head())
        model.compile("sgd", loss)
        model.adapt(x, np.arange(60) % 3)
    gi.GroupBottleneck(3).adapt(x, np.arange(60) % 3, task="regression")
    assert tasks == [False, True, False]
