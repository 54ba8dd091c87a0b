"""Detects training rows, so that `audit` never scores a model on them."""

import hashlib
import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape
from gi_keras.data.tables import Table, iterate_blocks

_HASH_COUNT = 1024
_HASH_RADIX = 2**24  # A hash is stored as two integers that float32 represents exactly.


class Fingerprints(keras.Layer):
    """48-bit hashes of up to 1,024 rows, evenly spaced over the training set."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)

    def build(self, input_shape: Shape | None = None) -> None:
        self.hashes = self.add_weight(
            (2, _HASH_COUNT), "zeros", trainable=False, autocast=False, name="hashes"
        )

    def record_rows(self, rows: Table) -> None:
        indices = np.linspace(0, rows.shape[0] - 1, _HASH_COUNT).round().astype(int)
        indices, inverse = np.unique(indices, return_inverse=True)
        hashes = _hash_rows(rows[indices])[inverse]
        self.hashes.assign(np.array(np.divmod(hashes, _HASH_RADIX), "float32"))

    def contains_any(self, rows: Table) -> bool:
        high, low = ops.convert_to_numpy(self.hashes).astype("int64")
        hashes = high * _HASH_RADIX + low
        return any(np.isin(_hash_rows(block), hashes).any() for block in iterate_blocks(rows))


def _hash_rows(rows: Table) -> np.ndarray:
    dense_rows = itertools.chain.from_iterable(iterate_blocks(rows))
    digests = (hashlib.blake2b(row.tobytes(), digest_size=6) for row in dense_rows)
    return np.array([int.from_bytes(digest.digest()) for digest in digests], "int64")
