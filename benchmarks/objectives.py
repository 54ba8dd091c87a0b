"""The faithful objective beside the paper's, on tables whose truth is known."""

import numpy as np
from harness import generate_modules, print_header, print_row
from sklearn.metrics import adjusted_rand_score

import gi_keras as gi

ROWS = 10_000


def generate_syn4(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Syn4 (Yoon et al., 2019): the last feature says which others set the label."""
    x = rng.normal(size=(2 * ROWS, 11))
    below = x[:, 10:] < 0
    logit = np.where(below[:, 0], x[:, 0] * x[:, 1], np.square(x[:, 2:6]).sum(axis=1) - 4)
    relevant = np.where(below, np.isin(range(11), [0, 1, 10]), np.isin(range(11), [2, 3, 4, 5, 10]))
    return x, logit > rng.logistic(size=len(x)), relevant


def measure(name, x, y, relevant, groups, k, m) -> None:
    for objective in ("faithful", "joint"):
        model = gi.GIClassifier(k, m, random_state=0, objective=objective).fit(x[:ROWS], y[:ROWS])
        explanation, audit = model.explain(x[ROWS:]), gi.audit(model, x[ROWS:], y[ROWS:])
        hits = (explanation.mask & relevant[ROWS:]).sum(axis=1)
        tpr = np.mean(hits / relevant[ROWS:].sum(axis=1))
        fdr = np.mean((explanation.mask.sum(axis=1) - hits) / explanation.mask.sum(axis=1).clip(1))
        ari = ""
        if groups is not None:
            pairs = groups[ROWS:][:500], explanation.groups[:500]
            ari = f"{np.mean(list(map(adjusted_rand_score, *pairs, strict=True))):.2f}"
        parts = "full model", "selected values alone", "groups alone", "chance"
        print_row(
            name,
            objective,
            ari,
            f"{tpr:.2f} / {fdr:.2f}",
            *(f"{audit.scores[p].value:.2f}" for p in parts),
        )


if __name__ == "__main__":
    print_header(
        "Data",
        "Objective",
        "ARI",
        "TPR / FDR",
        "Accuracy",
        "Selected values alone",
        "Groups alone",
        "Chance",
    )
    x, y, groups = generate_modules(2 * ROWS, 200, 8, regimes=3)
    measure("Modules, k=8", x, y, groups < 2, groups, 8, None)
    x, y, relevant = generate_syn4(np.random.default_rng(0))
    measure("Syn4, k=11", x, y, relevant, None, 11, None)
    measure("Syn4, k=11, m=2", x, y, relevant, None, 11, 2)
