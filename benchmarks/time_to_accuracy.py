"""Seconds until the default model reaches the authors' final accuracy on MNIST at 14x14."""

import argparse
import time
from functools import partial

import keras
import numpy as np
from baselines import Plain
from harness import LOSS, measure_interleaved, print_header, print_row

import gi_keras as gi

TARGET, CHECK_EVERY = 0.912, 10


def fit_model(x: np.ndarray, y: np.ndarray, seed: int, callback: keras.callbacks.Callback) -> None:
    keras.utils.set_random_seed(seed)
    model = gi.GIModel(num_groups=2, num_selected=1, num_classes=10)
    model.compile("adam", LOSS)
    model.fit(x, y, batch_size=256, callbacks=[callback], verbose=0)


class StopAtTarget(keras.callbacks.Callback):
    """Stops at the target, and keeps the time of its own checks off the clock."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y, self.start = x, y, time.perf_counter()
        self.steps = self.seconds = None

    def on_train_batch_end(self, batch: int, logs=None) -> None:
        if (batch + 1) % CHECK_EVERY or self.steps:
            return
        paused = time.perf_counter()
        if (self.model.explain(self.x).predictions.argmax(axis=1) == self.y).mean() >= TARGET:
            self.steps, self.seconds = batch + 1, paused - self.start
            self.model.stop_training = True
        self.start += time.perf_counter() - paused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the mnist.npz that keras.datasets.mnist keeps")
    data = np.load(parser.parse_args().mnist)
    x, x_test = ((data[name] / 255).astype("float32") for name in ("x_train", "x_test"))
    y = data["y_train"]
    plain = Plain(784, 2, "mlp")
    plain.compile("adam", LOSS)
    fifty = partial(plain.fit, x[:12800].reshape(-1, 784), y[:12800], batch_size=256, verbose=0)
    print_header("Seed", "Steps", "Seconds, with compilation", "Seconds of 500 plain steps")
    for seed in range(3):
        callback = StopAtTarget(x_test[:, ::2, ::2, None], data["y_test"])
        fit_model(x[:, ::2, ::2, None], y, seed, callback)
        print_row(
            seed,
            callback.steps,
            callback.seconds,
            measure_interleaved({"plain": fifty})["plain"] / 100,
        )
