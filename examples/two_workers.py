"""Train one model in two worker processes on loopback, with MultiWorkerMirroredStrategy.

On a cluster, run this file on each machine with its own TF_CONFIG.
"""

import hashlib
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack


def run_worker() -> None:
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Before anything else uses TensorFlow.

    import keras
    import numpy as np

    import gi_keras as gi

    # Each worker has rows of its own: four modules of five features, of which one sets the label.
    worker = strategy.cluster_resolver.task_id
    rng = np.random.default_rng(worker)
    factors = rng.normal(size=(2048, 4))
    x = (factors.repeat(5, axis=1) + 0.4 * rng.normal(size=(2048, 20))).astype("float32")
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    rows = tf.data.Dataset.from_tensor_slices((x, (factors[:, 0] > 0).astype("int32")))
    rows = rows.batch(64).with_options(options)

    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = gi.GIModel(num_groups=4, num_selected=1, num_classes=2)
        model.compile(
            keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
        )
    history = model.fit(
        rows, validation_data=rows.take(4), epochs=5, shuffle=False, verbose=0
    ).history

    weights = hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()[:12]
    print(f"Worker {worker}: accuracy {history['val_accuracy'][-1]:.3f}, weights {weights}")


def launch_workers() -> int:
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in free]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    workers = [
        subprocess.Popen([sys.executable, __file__], env=os.environ | {"TF_CONFIG": json.dumps(c)})
        for c in configs
    ]
    try:
        return any(worker.wait(timeout=600) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    sys.exit(run_worker() if "TF_CONFIG" in os.environ else launch_workers())
