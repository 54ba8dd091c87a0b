"""Interleaved timing, data with known groups, and printed tables."""

import time
from collections.abc import Callable

import numpy as np

LOSS = "sparse_categorical_crossentropy"


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_interleaved(
    calls: dict[str, Callable[[], object]], rounds: int = 4, repeats: int = 1
) -> dict[str, float]:
    """Returns each call's minimum in milliseconds. They alternate, since machine speed drifts."""
    for call in calls.values():
        call()
    times = [
        [
            measure_seconds(lambda call=call: [call() for _ in range(repeats)])
            for call in calls.values()
        ]
        for _ in range(rounds)
    ]
    return dict(zip(calls, 1000 * np.min(times, axis=0) / repeats, strict=True))


def print_row(*cells: object) -> None:
    """One line of a Markdown table."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) and cell < 1000 else cell for cell in cells]
    texts = [f"{text:,.0f}" if isinstance(text, float) else str(text) for text in texts]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def generate_modules(
    n: int, d: int, k: int, regimes: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows whose features follow one of `k` factors, labels set by two, and the true groups."""
    rng = np.random.default_rng(0)
    groups = rng.permuted(np.tile(np.arange(d) % k, (regimes, 1)), axis=1)[np.arange(n) % regimes]
    factors = rng.standard_normal((n, k), "float32")
    x = np.take_along_axis(factors, groups, 1) + 0.5 * rng.standard_normal((n, d), "float32")
    return x, (factors[:, 0] + factors[:, 1] > 0.5 * rng.logistic(size=n)).astype("int32"), groups
