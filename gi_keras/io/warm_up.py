"""The requests with which TF Serving warms up a version."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from gi_keras.backend.tensors import Tensor

_BATCH_SIZES = (1, 32)
_UNKNOWN_AXIS_LENGTH = 32


def write_warm_up(path: Path, signatures: Iterable[str], specs: Tensor, example: Tensor) -> None:
    """Writes requests for each signature and batch size, from `example` or else from zeros."""
    specs = keras.tree.flatten(specs)
    arrays = list(map(_create_zeros, specs)) if example is None else keras.tree.flatten(example)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, size in itertools.product(signatures, _BATCH_SIZES):
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for spec, rows in zip(specs, arrays, strict=True):
                batch = rows[np.arange(size) % len(rows)].astype(spec.dtype.as_numpy_dtype)
                request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(batch, spec.dtype))
            writer.write(log.SerializeToString())


def _create_zeros(spec: tf.TensorSpec) -> np.ndarray:
    row_shape = (length or _UNKNOWN_AXIS_LENGTH for length in spec.shape[1:])
    return tf.zeros([1, *row_shape], spec.dtype).numpy()
