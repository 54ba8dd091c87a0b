"""Generators compute each row's groups `G` and values `z`. See `base.Generator`."""

from gi_keras.registry import import_submodules

import_submodules(__name__, __path__)
