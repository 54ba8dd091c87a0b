"""A tabular model with a preprocessing layer, before and after one GroupBottleneck.

The data is the Wisconsin breast cancer set (Wolberg, Street and Mangasarian), from scikit-learn.
"""

import argparse

import keras
from keras import layers
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import gi_keras as gi


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    epochs = parser.parse_args(argv).epochs
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)

    keras.utils.set_random_seed(0)
    normalization = layers.Normalization()
    normalization.adapt(x_train.to_numpy())
    bottleneck = gi.GroupBottleneck(num_groups=6, feature_names=x.columns)
    bottleneck.adapt(normalization(x_train.to_numpy()))  # On the rows as this layer gets them.

    for name, inserted in (("Before", []), ("After", [bottleneck])):
        head = [layers.Dense(32, "relu", kernel_regularizer="l2"), layers.Dense(1, "sigmoid")]
        model = keras.Sequential([keras.Input(x.shape[1:]), normalization, *inserted, *head])
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
        model.fit(x_train, y_train, epochs=epochs, verbose=0)
        print(f"{name}: test accuracy {model.evaluate(x_test, y_test, verbose=0)[1]:.3f}")
    print(gi.explain(model, x_test))


if __name__ == "__main__":
    main()
