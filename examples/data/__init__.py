"""The examples' images. README.md credits the files in this directory."""

import string
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).parent
PBMC = DIRECTORY / "pbmc.csv.gz"

Split = tuple[np.ndarray, np.ndarray]


def load_bundled_digits() -> tuple[Split, Split, list[str]]:
    """A sample of MNIST: 5,000 digits to train on and 1,000 to test."""
    data = np.load(DIRECTORY / "mnist_sample.npz")
    train, test = ((data[f"x_{s}"][..., None], data[f"y_{s}"]) for s in ("train", "test"))
    return train, test, list("0123456789")


def load_tfds_dataset(name: str, data_dir: str | None) -> tuple[Split, Split, list[str]]:
    import tensorflow_datasets as tfds

    splits, info = tfds.load(
        name,
        split=["train", "test"],
        data_dir=data_dir,
        batch_size=-1,
        as_supervised=True,
        with_info=True,
        try_gcs=False,
    )
    (x, y), (x_test, y_test) = tfds.as_numpy(splits)
    names = info.features["label"].names
    if name.startswith("emnist"):  # Its images are stored transposed.
        x, x_test = x.swapaxes(1, 2), x_test.swapaxes(1, 2)
    if name == "emnist/letters":  # Its labels count from 1.
        y, y_test, names = y - 1, y_test - 1, list(string.ascii_uppercase)
    return (x, y), (x_test, y_test), names


def render_letters(copies: int = 200) -> tuple[Split, Split, list[str]]:
    """Capitals from the fonts that matplotlib finds, each at a random size, angle and position."""
    from matplotlib import font_manager, ft2font
    from PIL import Image, ImageDraw, ImageFont

    def is_latin(path: str) -> bool:
        face = ft2font.FT2Font(path)
        has_letters = all(face.get_char_index(ord(c)) for c in string.ascii_letters + "é")
        return has_letters and face.get_glyph_name(face.get_char_index(ord("A"))) == "A"

    paths = sorted(filter(is_latin, {font.fname for font in font_manager.fontManager.ttflist}))
    rng, names = np.random.default_rng(0), list(string.ascii_uppercase)
    y, x = rng.permutation(np.arange(26).repeat(copies)), []
    for number in y:
        image = Image.new("L", (56, 56))
        font = ImageFont.truetype(rng.choice(paths), rng.integers(34, 46))
        centre = tuple(28 + rng.uniform(-3, 3, 2))
        ImageDraw.Draw(image).text(centre, names[number], fill=255, font=font, anchor="mm")
        x.append(np.asarray(image.rotate(rng.uniform(-15, 15), Image.BILINEAR).reduce(2)))
    x, cut = np.stack(x)[..., None], len(y) * 5 // 6
    return (x[:cut], y[:cut]), (x[cut:], y[cut:]), names
