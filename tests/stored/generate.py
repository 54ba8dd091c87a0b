"""Writes small saved models and their outputs: `python generate.py OUTPUT_DIRECTORY`.

Run it with the code of each release that changes a saved format. It never overwrites a file.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import gi_keras as gi

FIELDS = ("groups", "mask", "selected", "regime", "values", "reconstruction", "predictions")
LOSS = "sparse_categorical_crossentropy"


def build_head():
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])


def build_weights_model():
    """The architecture that the stored weights file belongs to."""
    return gi.GIModel(3, num_classes=2)


def build_functional_model(x, **encoder_options):
    encoder = gi.GroupEncoder(3, **encoder_options)
    encoder.adapt(x)
    inputs = keras.Input(x.shape[1:])
    grouping = encoder(inputs)
    x_bar = gi.GroupDecoder()(grouping, gi.GroupSelector(2)(grouping))
    return keras.Model(inputs, build_head()(x_bar))


def build_padded_model():
    tokens = keras.Input((None,), dtype="int32")
    grouping = gi.GroupEncoder(2)(keras.layers.Embedding(6, 3, mask_zero=True)(tokens))
    x_bar = gi.GroupDecoder()(grouping, gi.GroupSelector(1)(grouping))
    pooled = keras.layers.GlobalAveragePooling1D()(x_bar)
    return keras.Model(tokens, keras.layers.Dense(2, "softmax")(pooled))


def build_table_bottleneck(x):
    bottleneck = gi.GroupBottleneck(3, feature_names=[f"g{index}" for index in range(x.shape[1])])
    bottleneck.adapt(x)
    return keras.Sequential([keras.Input(x.shape[1:]), bottleneck, build_head()])


def generate_noise(*row_shape):
    return np.random.default_rng(0).normal(size=(64, *row_shape)).astype("float32")


def generate_table():
    """400 rows of three modules, in two regimes that alternate."""
    rng = np.random.default_rng(0)
    groups = np.tile([np.arange(12) // 4, np.arange(12) % 3], (200, 1))
    x = np.take_along_axis(rng.normal(size=(400, 3)), groups, 1) + 0.2 * rng.normal(size=(400, 12))
    return x.astype("float32")


def iterate_keras_models():
    """Yields each file name with its training rows and untrained model."""
    noise, image, table = generate_noise(6), generate_noise(4, 4, 1), generate_table()
    yield "mixture.keras", noise, gi.GIModel(2, 1, num_classes=2, feature_names=list("abcdef"))
    joint = gi.GIModel(3, 2, predictor=build_head(), generator="dense", objective="joint")
    yield "dense.keras", noise, joint
    yield "mlp.keras", noise, gi.GIModel(2, 1, predictor=build_head(), generator="mlp")
    yield "conv.keras", generate_noise(2, 2, 1), gi.GIModel(2, 1, num_classes=2)
    custom = gi.GroupBottleneck(3, 1, generator=keras.layers.Dense(3))
    yield "custom.keras", image, keras.Sequential([keras.Input((4, 4, 1)), custom, build_head()])
    yield "table.weights.h5", table, build_weights_model()
    yield "bottleneck_table.keras", table, build_table_bottleneck(table)
    # A Functional model's config indexes the encoder's outputs, whose keys differ in each case.
    yield "functional_table.keras", table, build_functional_model(table)
    yield "functional_image.keras", image, build_functional_model(image)
    yield "functional_joint.keras", image, build_functional_model(image, objective="joint")
    joint_table = build_functional_model(table, generator="mixture", objective="joint")
    yield "functional_joint_table.keras", table, joint_table
    tokens = np.random.default_rng(0).integers(1, 6, (64, 5)) * np.tri(8, 5, 1, int).repeat(8, 0)
    yield "functional_padded.keras", tokens.astype("int32"), build_padded_model()


def iterate_estimators():
    frame = pd.DataFrame(generate_table()).add_prefix("g")
    labels = np.array(["low", "mid", "high"])[np.digitize(frame["g0"], [-0.5, 0.5])]
    yield "classifier.pickle", frame, labels, gi.GIClassifier(3, random_state=0, steps=400)
    regressor = gi.GIRegressor(3, 1, random_state=0, steps=400)
    yield "regressor.pickle", frame, 1000 + 50 * frame["g0"], regressor


def write_outputs(path, model, x, **other_outputs):
    explanation = gi.explain(model, x)
    fields = {name: getattr(explanation, name) for name in FIELDS}
    np.savez(path.with_name(path.name.split(".")[0]), x=np.asarray(x), **fields, **other_outputs)


def main(output_directory):
    output_directory.mkdir(exist_ok=True)
    keras.utils.set_random_seed(0)
    for name, x, model in iterate_keras_models():
        if not (path := output_directory / name).exists():
            model.compile("sgd", LOSS)
            first_column = x.reshape(len(x), -1)[:, 0]
            model.fit(x, first_column > first_column.mean(), epochs=20, verbose=0)
            (model.save if path.suffix == ".keras" else model.save_weights)(path)
            write_outputs(path, model, x[:8])
    for name, x, y, estimator in iterate_estimators():
        if not (path := output_directory / name).exists():
            path.write_bytes(pickle.dumps(estimator.fit(x, y)))
            write_outputs(path, estimator, x[:8], predict=estimator.predict(x[:8]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
