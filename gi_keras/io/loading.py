"""Opens `.keras` files."""

import os
import zipfile
from typing import Any

import keras

from gi_keras.layers.inspection import find_encoders


def load_model(path: str | os.PathLike[str], **options: Any) -> keras.Model:
    """As `keras.saving.load_model`, with a clear error for a damaged file or one without GI layers.

    Args:
        path: A file written by `model.save`.
        **options: Those of `keras.saving.load_model`, whose `safe_mode` stays on.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("config.json")
            if damaged_name := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged_name} fails its checksum")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(
            f"The file is truncated, damaged, or no `.keras` file ({error}). Received: {path}"
        ) from None
    model = keras.saving.load_model(path, **options)
    if not find_encoders(model):
        raise ValueError(f"The file holds a Keras model without GI layers. Received: {path}")
    return model
