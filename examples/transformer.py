"""A small transformer, before and after one GroupBottleneck on its token embeddings.

The sentences are synthetic: filler words, among which a few words of praise or blame set the label.
"""

import argparse

import keras
import numpy as np
from keras import layers

import gi_keras as gi

FILLER = "the a film plot actor was is and it this of with scene music ending very quite".split()  # noqa: SIM905
NEGATIVE, POSITIVE = ["dull", "awful", "weak", "tedious"], ["great", "moving", "superb", "witty"]
WORDS = ["", *FILLER, *NEGATIVE, *POSITIVE]


def generate_sentences(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Word numbers, padded with 0 to a length of 20, and whether each sentence praises."""
    rng = np.random.default_rng(seed)
    x, y = np.zeros((count, 20), "int32"), rng.integers(2, size=count)
    for row, is_positive in zip(x, y, strict=True):
        words = [
            *rng.choice(FILLER, rng.integers(5, 18)),
            *rng.choice((NEGATIVE, POSITIVE)[is_positive], 2),
        ]
        row[: len(words)] = [WORDS.index(word) for word in rng.permutation(words)]
    return x, y


def build_transformer(*inserted: keras.Layer) -> keras.Model:
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(len(WORDS), 16, mask_zero=True)(tokens)
    for layer in inserted:
        x = layer(x)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 8)(x, x)]))
    x = layers.Dense(32, "relu")(x)
    return keras.Model(tokens, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x)))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args(argv).epochs
    train, test = generate_sentences(4000, seed=0), generate_sentences(1000, seed=1)
    keras.utils.set_random_seed(0)
    models = {
        "Before": build_transformer(),
        "After": build_transformer(gi.GroupBottleneck(num_groups=3)),
    }
    for name, model in models.items():
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(*train, epochs=epochs, verbose=0)
        print(f"{name}: test accuracy {model.evaluate(*test, verbose=0)[1]:.3f}")

    x = test[0]
    mask = gi.explain(models["After"], x).mask[..., 0]
    for name, words in (("praise", POSITIVE), ("blame", NEGATIVE), ("filler", FILLER)):
        print(f"Selected: {mask[np.isin(np.take(WORDS, x), words)].mean():.0%} of the {name}")
    for row, chosen in zip(x[:4], mask, strict=False):
        print(*(f"[{WORDS[n]}]" if s else WORDS[n] for n, s in zip(row, chosen, strict=True) if n))


if __name__ == "__main__":
    main()
