"""Milliseconds of `explain` beside `predict`, and of the export beside a plain one."""

import tempfile
from collections.abc import Callable
from functools import partial

import tensorflow as tf
from baselines import Plain, build_predictor
from harness import LOSS, generate_modules, measure_interleaved, print_header, print_row

import gi_keras as gi

CASES = [("mlp", 784, 10), ("conv", 784, 2), ("mixture", 200, 8), ("mixture", 20_000, 16)]


def build_adapted_model(generator: str, d: int, k: int, rows: int):
    x = generate_modules(rows, d, k)[0]
    if generator == "mlp":
        model = gi.GIModel(k, 1, predictor=build_predictor(), generator=generator)
    else:
        model, x = gi.GIModel(k, 1, 10), x.reshape(-1, 28, 28, 1) if generator == "conv" else x
    model.compile("adam", LOSS)
    model.adapt(x[:512])
    model(x[:8], training=True)  # `export` refuses layers that have taken no training step.
    return model, x


def measure_in_python(generator: str, d: int, k: int) -> None:
    rows = 256 * (40 if d < 1000 else 10)
    model, x = build_adapted_model(generator, d, k, rows)
    ms = measure_interleaved(
        {
            "predict": partial(model.predict, x, batch_size=256, verbose=0),
            "explain": partial(model.explain, x),
            "tenth": partial(model.explain, x[: rows // 10]),
        }
    )
    ratios = ms["explain"] / ms["predict"], ms["explain"] / ms["tenth"]
    print_row(generator, f"{d:,}", k, f"{rows:,}", ms["predict"], ms["explain"], *ratios)


def load_session_signatures(path) -> dict[str, Callable]:
    """Each signature as TF Serving runs it, without the cost of Python's function calls."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
    return {
        name: session.make_callable(
            [info.name for info in signatures[name].outputs.values()],
            [info.name for info in signatures[name].inputs.values()],
        )
        for name in {"serving_default", "explain"}.intersection(signatures)
    }


def measure_export(generator: str, d: int, k: int, directory: str) -> None:
    model, x = build_adapted_model(generator, d, k, 512)
    served = load_session_signatures(gi.export(model, directory))
    if generator == "mlp":
        plain = Plain(d, k, generator)
        plain(x[:1])
        plain.export(f"{directory}/plain", verbose=False)
        served["plain"] = load_session_signatures(f"{directory}/plain")["serving_default"]
    for batch in (1, 256):
        calls = {name: partial(call, x[:batch]) for name, call in served.items()}
        ms = measure_interleaved(calls, rounds=7, repeats=200 if batch == 1 else 10)
        ours = ms["serving_default"]
        plain = f"{ms['plain']:.3g} ({ms['plain'] / ours:.1f}x)" if "plain" in ms else ""
        print_row(generator, f"{d:,}", k, batch, ours, ms["explain"], ms["explain"] / ours, plain)


if __name__ == "__main__":
    print_header("Generator", "d", "k", "Rows", "`predict`", "`explain`", "Ratio", "10x the rows")
    for case in CASES:
        measure_in_python(*case)
    print_header(
        "Generator", "d", "k", "Batch", "`serving_default`", "`explain`", "Ratio", "Plain export"
    )
    for case in CASES[:3]:
        with tempfile.TemporaryDirectory() as directory:
            measure_export(*case, directory)
