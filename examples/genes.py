"""The paper's Figure 11: each sample's selected genes, with an audit beside each model.

The default model is on top, and below it the paper's objective at k=2 and k=3.

The paper's COPD data is not available, so the default table is 700 blood cells (pbmc).
"""

import argparse
import csv
from pathlib import Path

import data
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

import gi_keras as gi


def read_table(args: argparse.Namespace) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(
        args.table, sep=None, engine="python", encoding="utf-8-sig", index_col=args.index
    )
    table = table.rename(columns=str.strip).dropna(how="all")
    if args.label not in table:
        raise ValueError(
            f"--label must be a column. Received: {args.label!r}, "
            f"and columns that start with {list(table.columns[:5])}"
        )
    # Row numbers that pandas or R wrote would pass for a gene, and often give the class away.
    table = table.drop(columns="Unnamed: 0", errors="ignore")
    if table[args.label].isna().any():
        raise ValueError(f"Every row needs a {args.label!r}. Received: an empty one")
    labels = table.pop(args.label).astype(str).str.split().str.join(" ")
    return table.dropna(axis="columns", how="all"), labels


def draw_figure(x: pd.DataFrame, y: pd.Series, args: argparse.Namespace) -> Figure:
    x_train, x_test, y_train, y_test = train_test_split(
        x, y, test_size=0.4, stratify=y, random_state=0
    )
    figure = Figure(figsize=(14, 14), layout="constrained")
    panels = figure.subplots(3, 2, width_ratios=[2.4, 1], height_ratios=[1.3, 1, 1])
    models = {
        "default": gi.GIClassifier(),
        "joint, one group of 2": gi.GIClassifier(2, 1, objective="joint"),
        "joint, one group of 3": gi.GIClassifier(3, 1, objective="joint"),
    }
    for (name, model), (left, right) in zip(models.items(), panels, strict=True):
        model.set_params(random_state=args.seed, steps=args.steps)
        explanation = model.fit(x_train, y_train).explain(x_test)
        audit = gi.audit(model, x_test, y_test)
        size = explanation.mask.sum(axis=1).mean()
        title = f"{name}: {size:.0f} of {x.shape[1]} genes selected on average"
        print(f"\n{title}\n{explanation}\n{audit}")
        gi.plot.selection(explanation, by=y_test, ax=left).set_title(title)
        gi.plot.audit(audit, ax=right)
    source = (
        "pbmc, in place of the paper's COPD data" if args.table == data.PBMC else args.table.name
    )
    figure.suptitle(f"The selected genes of each held-out sample: {source}", parse_math=False)
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table",
        nargs="?",
        type=Path,
        default=data.PBMC,
        help="a UTF-8 CSV or TSV file, with a line for each sample",
    )
    parser.add_argument("--label", default="cell_type", help="the column that holds the class")
    parser.add_argument("--index", help="a column that holds the samples' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="training batches for each model")
    parser.add_argument("--output", type=Path, default=Path("genes.png"))
    args = parser.parse_args(argv)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    try:
        draw_figure(*read_table(args), args).savefig(args.output, dpi=90)
    except (OSError, ValueError, csv.Error) as error:
        parser.exit(1, f"{args.table}: {error}\n")
    print(f"\nWrote {args.output}")


if __name__ == "__main__":
    main()
