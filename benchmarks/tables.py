"""Seconds for the estimators, `audit`, `stability`, a grid search and the import."""

import subprocess
import sys
from functools import partial

import keras
import psutil
from harness import (
    LOSS,
    generate_modules,
    measure_interleaved,
    measure_seconds,
    print_header,
    print_row,
)
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier

import gi_keras as gi

# Rows, features and groups.
CASES = [
    (200, 16, 2),
    (10_000, 200, 8),
    (1_000, 2_000, 16),
    (2_000, 2_000, 64),
    (1_000, 20_000, 16),
]


def fit_stock_network() -> None:
    """Runs 2,000 steps of a stock Keras network of the default predictor's size."""
    x, y, _ = generate_modules(256 * 50, 16, 2)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    model = keras.Sequential([*hidden, keras.layers.Dense(2, "softmax")])
    model.compile("adam", LOSS)
    model.fit(x, y, batch_size=256, epochs=40, verbose=0)


def measure_table(n: int, d: int, k: int) -> None:
    x, y, _ = generate_modules(n + 1000, d, k)
    model, train, test = gi.GIClassifier(k, random_state=0), (x[:n], y[:n]), (x[n:], y[n:])
    calls = [
        partial(model.fit, *train),
        partial(model.fit, *train),
        fit_stock_network,
        partial(MLPClassifier(random_state=0).fit, *train),
        partial(model.predict, test[0]),
        partial(model.explain, test[0]),
        partial(gi.audit, model, *test),
        partial(gi.suggest_num_groups, *train),
    ]
    print_row(f"{n:,}", f"{d:,}", k, *map(measure_seconds, calls))


def measure_refits() -> None:
    x, y, _ = generate_modules(1000, 200, 10)
    model = gi.GIClassifier(10, random_state=0).fit(x, y)
    search = GridSearchCV(model, {"num_groups": [4, 6], "num_selected": [1, 2]}, cv=2)
    for name, fit_count, call in (
        ("`audit` on the training rows", 3, partial(gi.audit, model, x, y)),
        ("`stability`", 10, partial(gi.stability, model, x, y, verbose=False)),
        ("`GridSearchCV`, 4 candidates", 9, partial(search.fit, x, y)),
    ):
        initial_bytes = psutil.Process().memory_info().rss
        seconds = measure_seconds(call)
        growth = (psutil.Process().memory_info().rss - initial_bytes) // 2**20
        print_row(name, fit_count, seconds, growth)


if __name__ == "__main__":
    print_header("Call", "Fits", "Seconds", "Memory growth, MiB")
    measure_refits()
    fit_names = "First `fit`", "Next `fit`", "Stock network", "`MLPClassifier`"
    other_names = "`predict`", "`explain`", "`audit`", "`suggest_num_groups`"
    print_header("Rows", "d", "k", *fit_names, *other_names)
    for case in CASES:
        measure_table(*case)
    run = partial(subprocess.run, check=True, capture_output=True)
    imports = {
        name: partial(run, [sys.executable, "-c", f"import {name}"])
        for name in ("keras", "gi_keras")
    }
    print_header("`import keras`", "`import gi_keras`")
    print_row(*(ms / 1000 for ms in measure_interleaved(imports, rounds=3).values()))
