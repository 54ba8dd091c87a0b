"""Training steps on whatever device Keras finds, in three precisions, with peak memory.

The batch stays on the device, so that copying it from the host does not hide the step. Each
model lives in a process of its own, so that its peak is its own. KERAS_BACKEND=jax works without
TensorFlow, and then says nothing of the TensorFlow `train_step`.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

from harness import LOSS, generate_modules, measure_interleaved, print_header, print_row

POLICIES = ["float32", "mixed_float16", "mixed_bfloat16"]
KINDS = {"plain": "Plain with XLA", "alone": "Networks alone", "joint": "gi_keras"}
K = 10


def get_device_and_peak_bytes() -> tuple[str, int]:
    import keras

    if keras.backend.backend() == "jax":
        import jax

        if stats := (device := jax.devices()[0]).memory_stats():
            return device.device_kind, stats["peak_bytes_in_use"]
    else:
        import tensorflow as tf

        if tf.config.list_physical_devices("GPU"):
            return "GPU", tf.config.experimental.get_memory_info("GPU:0")["peak"]
    return "CPU", 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@cache
def prepare_fit(kind: str, generator: str, d: int, policy: str, batch: int) -> Callable:
    import keras
    from baselines import NetworksAlone, Plain, build_predictor

    import gi_keras as gi

    keras.mixed_precision.set_global_policy(policy)
    x, y, _ = generate_modules(batch, d, K)
    if kind == "joint":
        model = gi.GIModel(K, 1, predictor=build_predictor(), generator=generator, objective=kind)
        model.adapt(x)
    else:
        model = {"plain": Plain, "alone": NetworksAlone}[kind](d, K, generator)
        model(x[:1])
    model.compile("adam", LOSS, jit_compile=True)
    x, y = map(keras.ops.convert_to_tensor, (x, y))
    batches = ((x, y) for _ in itertools.count())
    # `GIModel.fit` would bring each batch back to the host, to check that it is finite.
    return partial(keras.Model.fit, model, batches, shuffle=False, verbose=0)


def train(steps: int, *case) -> None:
    prepare_fit(*case)(steps_per_epoch=steps)


def measure(generator: str, d: int, policy: str, batch: int, steps: int) -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {kind: stack.enter_context(ProcessPoolExecutor(1, spawn)) for kind in KINDS}
        starts = {
            kind: partial(pool.submit, train, steps, kind, generator, d, policy, batch)
            for kind, pool in pools.items()
        }
        for compiling in [start() for start in starts.values()]:
            compiling.result()
        calls = {kind: lambda start=start: start().result() for kind, start in starts.items()}
        ms = measure_interleaved(calls, rounds=3)
        peaks = {
            kind: pool.submit(get_device_and_peak_bytes).result() for kind, pool in pools.items()
        }
    cells = [f"{ms[kind] / steps:.3g} ms, {peaks[kind][1] / 2**30:.1f} GiB" for kind in KINDS]
    print_row(peaks["joint"][0], generator, f"{d:,}", policy, *cells, ms["joint"] / ms["alone"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--widths", type=int, nargs="+", default=[784, 4096])
    parser.add_argument("--generators", nargs="+", default=["dense", "mlp"])
    parser.add_argument("--policies", nargs="+", default=POLICIES)
    args = parser.parse_args()
    # Otherwise the first process takes nearly all of the device's memory.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    print_header("Device", "Generator", "d", "Policy", *KINDS.values(), "Over networks alone")
    for case in itertools.product(args.generators, args.widths, args.policies):
        measure(*case, args.batch, args.steps)
