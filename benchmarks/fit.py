"""Milliseconds a step of `fit`, beside plain Keras and the networks alone."""

from functools import partial

import numpy as np
from baselines import NetworksAlone, Plain, build_predictor
from harness import (
    LOSS,
    generate_modules,
    measure_interleaved,
    measure_seconds,
    print_header,
    print_row,
)

import gi_keras as gi

# generator, d, k, batch. The plain model stands in with "mlp" where it has no such generator.
CASES = [
    ("mlp", 16, 2, 1),
    ("mlp", 16, 4, 32),
    ("mlp", 784, 2, 1024),
    ("mlp", 784, 10, 256),
    ("mlp", 784, 64, 64),
    ("mlp", 20_000, 4, 32),
    ("dense", 784, 10, 256),
    ("conv", 784, 2, 256),
    ("mixture", 200, 8, 256),
    ("mixture", 20_000, 16, 32),
]


def measure(generator: str, d: int, k: int, batch: int) -> None:
    steps = int(np.clip(5e7 // (batch * d * k), 20, 400))
    x, y, _ = generate_modules(steps * batch, d, k)
    shaped = x.reshape(-1, 28, 28, 1) if generator == "conv" else x
    fits = {}
    for objective in ("faithful", "joint"):
        model = gi.GIModel(
            k, 1, predictor=build_predictor(), generator=generator, objective=objective
        )
        model.compile("adam", LOSS)
        model.adapt(shaped)
        fits[objective] = partial(model.fit, shaped, y, batch_size=batch, verbose=0)
    first = measure_seconds(
        partial(fits["faithful"].func, shaped[:batch], y[:batch], batch_size=batch, verbose=0)
    )
    for name, kind, xla in (("plain", Plain, False), ("alone", NetworksAlone, True)):
        model = kind(d, k, generator)
        model.compile("adam", LOSS, jit_compile=xla)
        fits[name] = partial(model.fit, x, y, batch_size=batch, verbose=0)
    ms = {name: total / steps for name, total in measure_interleaved(fits, rounds=3).items()}
    ours = [f"{ms[name]:.3g} ({ms['plain'] / ms[name]:.1f}x)" for name in ("faithful", "joint")]
    print_row(generator, f"{d:,}", k, f"{batch:,}", ms["plain"], ms["alone"], *ours, first)


if __name__ == "__main__":
    print_header(
        "Generator",
        "d",
        "k",
        "Batch",
        "Plain",
        "Networks alone",
        "Faithful",
        "Joint",
        "First step, s",
    )
    for case in CASES:
        measure(*case)
