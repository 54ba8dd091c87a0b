"""Train a small digit classifier, and export it as the next version under saved_models/digits."""

import argparse
from pathlib import Path

import data
import keras
from keras import layers

import gi_keras as gi


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parent.parent / "saved_models" / "digits"
    parser.add_argument("directory", nargs="?", type=Path, default=default)
    parser.add_argument("--epochs", type=int, default=12)
    args = parser.parse_args(argv)
    (x, y), test, _ = data.load_bundled_digits()

    keras.utils.set_random_seed(0)
    predictor = keras.Sequential(
        [
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(10, "softmax"),
        ]
    )
    model = gi.GIModel(num_groups=2, num_selected=1, predictor=predictor)
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(x, y, batch_size=64, epochs=args.epochs, verbose=0)
    accuracy = model.evaluate(*test, verbose=0, return_dict=True)["accuracy"]
    print(f"Test accuracy {accuracy:.3f}. Wrote {gi.export(model, args.directory)}")


if __name__ == "__main__":
    main()
