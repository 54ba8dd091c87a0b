"""Train on handwritten digits, and draw each digit's groups and the group that is selected.

The paper's Figure 8 is `--styles 4`, Figure 9 is `--groups 3 --styles 2`, and Figure 10 is
`emnist/letters`, or without a download `rendered_letters`.
"""

import argparse
from pathlib import Path

import data
import keras
import numpy as np

import gi_keras as gi

SOURCES = {
    "sample": "MNIST sample",
    "rendered_letters": "Letters rendered from fonts, not handwritten",
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "emnist/letters": "EMNIST letters",
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "dataset",
        nargs="?",
        choices=SOURCES,
        default="sample",
        help="the last three are read through tensorflow_datasets",
    )
    parser.add_argument("--data-dir", help="where tensorflow_datasets keeps its data")
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--styles", type=int, default=1, help="how many images of each class")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path("groups.png"))
    args = parser.parse_args(argv)
    args.output.parent.mkdir(parents=True, exist_ok=True)

    offline = {"sample": data.load_bundled_digits, "rendered_letters": data.render_letters}
    (x, y), (x_test, y_test), names = (
        offline[args.dataset]()
        if args.dataset in offline
        else data.load_tfds_dataset(args.dataset, args.data_dir)
    )

    keras.utils.set_random_seed(0)
    model = gi.GIModel(num_groups=args.groups, num_selected=1, num_classes=len(names))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=64, epochs=args.epochs, verbose=2)
    accuracy = model.evaluate(x_test, y_test, verbose=0, return_dict=True)["accuracy"]

    # The first test images of each class, a class to a column.
    by_class = [np.flatnonzero(y_test == number)[: args.styles] for number in range(len(names))]
    explanation = model.explain(x_test[np.ravel(by_class, order="F")])
    if len(names) > 13:
        ax = gi.plot.images(explanation, columns=13)
    else:
        ax = gi.plot.images(explanation, titles=names, columns=len(names))
    ax.figure.suptitle(
        f"{SOURCES[args.dataset]}: k={args.groups}, m=1. "
        f"Test accuracy from the selected group: {accuracy:.3f}"
    )
    ax.figure.savefig(args.output, dpi=100)
    print(f"Test accuracy {accuracy:.3f}. Wrote {args.output}")


if __name__ == "__main__":
    main()
