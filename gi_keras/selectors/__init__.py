"""Selection policies compute `s` from a `GroupSummary`. See `base.SelectionPolicy`."""

from gi_keras.registry import import_submodules

import_submodules(__name__, __path__)
