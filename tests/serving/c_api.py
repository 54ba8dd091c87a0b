"""Loads and runs a SavedModel as TF Serving does: by `TF_LoadSessionFromSavedModel`.

Run as a program, so that no Python part of TensorFlow, Keras or gi_keras is loaded. It reads a
pickled list of (directory, feeds, fetches), and writes for each the arrays or the error message.
"""

import ctypes
import importlib.util
import pickle
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

TYPES = {1: "float32", 3: "int32", 10: "bool"}


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def load_library():
    directory = Path(importlib.util.find_spec("tensorflow").origin).parent
    tf = ctypes.CDLL(str(next(directory.glob("libtensorflow_cc.so*"))))
    constructors = ["NewStatus", "NewGraph", "NewSessionOptions", "LoadSessionFromSavedModel"]
    for name in [*constructors, "GraphOperationByName", "AllocateTensor", "TensorData"]:
        getattr(tf, f"TF_{name}").restype = type("Handle", (c_void_p,), {})
    tf.TF_Message.restype, tf.TF_Dim.restype, tf.TF_TensorByteSize.restype = (
        c_char_p,
        c_int64,
        c_size_t,
    )
    return tf


def run_session(tf, directory, feeds, fetches):
    status, graph = tf.TF_NewStatus(), tf.TF_NewGraph()
    tags = (c_char_p * 1)(b"serve")
    session = tf.TF_LoadSessionFromSavedModel(
        tf.TF_NewSessionOptions(), None, directory.encode(), tags, 1, graph, None, status
    )
    if tf.TF_GetCode(status):
        return tf.TF_Message(status).decode()

    def find_outputs(names):
        pairs = [name.split(":") for name in names]
        outputs = [
            Output(tf.TF_GraphOperationByName(graph, op.encode()), int(i)) for op, i in pairs
        ]
        return (Output * len(outputs))(*outputs)

    def create_tensor(x):
        type_code = next(number for number, name in TYPES.items() if x.dtype == name)
        handle = tf.TF_AllocateTensor(
            type_code, (c_int64 * x.ndim)(*x.shape), x.ndim, c_size_t(x.nbytes)
        )
        ctypes.memmove(tf.TF_TensorData(handle), x.tobytes(), x.nbytes)
        return handle

    def read_array(handle):
        data = ctypes.string_at(tf.TF_TensorData(handle), tf.TF_TensorByteSize(handle))
        shape = [tf.TF_Dim(handle, axis) for axis in range(tf.TF_NumDims(handle))]
        return np.frombuffer(data, TYPES[tf.TF_TensorType(handle)]).reshape(shape)

    values, results = (
        (c_void_p * len(feeds))(*map(create_tensor, feeds.values())),
        (c_void_p * len(fetches))(),
    )
    given, wanted = (
        (find_outputs(feeds), values, len(feeds)),
        (find_outputs(fetches.values()), results, len(fetches)),
    )
    tf.TF_SessionRun(session, None, *given, *wanted, None, 0, None, status)
    if tf.TF_GetCode(status):
        return tf.TF_Message(status).decode()
    return {
        name: read_array(c_void_p(handle)) for name, handle in zip(fetches, results, strict=True)
    }


if __name__ == "__main__":
    tf = load_library()
    requests = pickle.load(sys.stdin.buffer)
    pickle.dump([run_session(tf, *request) for request in requests], sys.stdout.buffer)
