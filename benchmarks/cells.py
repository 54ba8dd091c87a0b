"""A default `GIClassifier` on an AnnData: its quality, and its time beside NMF and at scale."""

import argparse
import resource

import anndata
import numpy as np
import scipy.sparse
from harness import measure_seconds, print_header, print_row
from sklearn.decomposition import NMF
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import gi_keras as gi


def split_cells(cells: anndata.AnnData, label: str, seed: int) -> list[anndata.AnnData]:
    options = {"test_size": 0.3, "random_state": seed, "stratify": cells.obs[label]}
    return [cells[rows].copy() for rows in train_test_split(np.arange(cells.n_obs), **options)]


def measure_quality(cells: anndata.AnnData, label: str, seed: int) -> None:
    train, test = split_cells(cells, label, seed)
    model = gi.GIClassifier(random_state=seed)
    seconds = measure_seconds(lambda: model.fit(train, label))
    explanation = model.explain(test)
    print_row(
        seed,
        explanation.num_groups,
        model.score(test, label),
        balanced_accuracy_score(test.obs[label], model.predict(test)),
        explanation.selected.sum(axis=1).mean(),
        explanation.selection_rates()["overall"].sum(),
        len(np.unique(explanation.selected, axis=0)),
        seconds,
    )


def measure_copies(train: anndata.AnnData, label: str, copy_count: int) -> None:
    x = scipy.sparse.vstack([scipy.sparse.csr_array(train.X)] * copy_count, format="csr")
    y, model = np.tile(train.obs[label].to_numpy(), copy_count), gi.GIClassifier(random_state=0)
    seconds = measure_seconds(lambda: model.fit(x, y).explain(x).group_summary())
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print_row(f"{len(y):,}", seconds, (peak_bytes - x.data.nbytes - x.indices.nbytes) / 2**30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="an .h5ad file of counts, or of their logarithms")
    parser.add_argument("label", help="the column of `obs` to predict")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--copies", type=int, nargs="*", default=[5, 50])
    args = parser.parse_args()
    cells = anndata.read_h5ad(args.path)
    selection_names = "Groups a cell", "Genes a cell", "Distinct selections"
    print_header("Seed", "k", "Accuracy", "Balanced", *selection_names, "`fit`, s")
    for seed in args.seeds:
        measure_quality(cells, args.label, seed)
    train, _ = split_cells(cells, args.label, seed=0)
    peer = make_pipeline(NMF(32, random_state=0), LogisticRegression(max_iter=300))
    print_header("NMF and logistic regression, s")
    print_row(measure_seconds(lambda: peer.fit(train.X, train.obs[args.label])))
    print_header("Cells", "`fit` and `explain`, s", "Peak GiB beyond the matrix")
    for copy_count in args.copies:
        measure_copies(train, args.label, copy_count)
