"""Writes an explanation to an AnnData, or its groups to a gene-set file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gi_keras.data import frames
from gi_keras.explanation.arrays import ExplanationArrays

if TYPE_CHECKING:
    from anndata import AnnData


def write_to_anndata(explanation: ExplanationArrays, adata: AnnData, key: str) -> None:
    """Implements `Explanation.write_to_anndata`. Nothing is written if anything is refused."""
    if not frames.is_anndata(adata) or explanation.inputs.ndim != 2:
        raise ValueError(
            "`adata` must be an AnnData, and the explanation that of a table. "
            f"Received: type(adata)={type(adata)}, inputs.shape={explanation.inputs.shape}"
        )
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"`key` must be a string without '/', for HDF5. Received: key={key!r}")
    row_labels = explanation.index if explanation.index.dtype.kind not in "iu" else None
    rows = _match_labels(row_labels, len(explanation), adata.obs_names, "obs_names")
    if (rows < 0).any():
        raise ValueError(
            "Every row of `adata` must have been explained. "
            f"Missing: {frames.format_names(list(adata.obs_names[rows < 0]))}"
        )
    feature_count = explanation.inputs.shape[1]
    columns = _match_labels(explanation.feature_names, feature_count, adata.var_names, "var_names")
    partitions, contributions = explanation.partitions, explanation.get_main_contributions()
    groupings = explanation.usual_groups()[None] if partitions is None else partitions.group_indices
    names = [explanation.get_group_names(regime) for regime in range(len(groupings))]

    adata.obsm[f"{key}_values"] = explanation.values[rows]
    adata.obsm[f"{key}_selected"] = explanation.selected[rows]
    adata.obsm[f"{key}_contributions"] = contributions[rows]
    if explanation.output_names is not None:
        classes = [str(name) for name in explanation.output_names]
        codes = explanation.get_output_indices()[rows]
        adata.obs[f"{key}_prediction"] = pd.Categorical.from_codes(codes, classes)
    if has_regimes := len(groupings) > 1:
        adata.obs[f"{key}_regime"] = explanation.regime[rows]
    for regime, groups in enumerate(groupings):
        suffix = f"_regime_{regime}" if regime else ""
        adata.var[f"{key}_group{suffix}"] = np.where(columns < 0, -1, groups[columns])
    adata.uns[key] = {"group_names": np.array(names if has_regimes else names[0], object)}


def write_gmt(explanation: ExplanationArrays, path: str | os.PathLike[str]) -> None:
    """Implements `Explanation.write_gmt`."""
    if (partitions := explanation.partitions) is None:
        raise ValueError(
            "Gene sets need groups that rows share, as a table's default generator gives. "
            f"Received: an explanation of {explanation.layer!r}, whose groups differ by row"
        )
    lines = []
    for regime in range(partitions.regime_count):
        prefix = f"regime_{regime}_" if partitions.regime_count > 1 else ""
        for group, name in enumerate(explanation.get_group_names(regime)):
            members = partitions.rank_members(regime, group)
            signs = np.sign(partitions.loading[regime, members])
            for sign, suffix, verb in ((1, "", "rises"), (-1, "_negative", "falls")):
                if features := [explanation.features[index] for index in members[signs == sign]]:
                    cells = [f"{prefix}group_{group}{suffix}", f"{verb} with {name}", *features]
                    # The format has no quoting, so a tab or line break would start another cell.
                    lines.append("\t".join(" ".join(cell.split()) for cell in cells) + "\n")
    Path(path).write_text("".join(lines), encoding="utf-8", newline="\n")


def _match_labels(
    labels: np.ndarray | list[str] | None, count: int, targets: pd.Index, name: str
) -> np.ndarray:
    """Returns the index in `labels` of each of `targets`, or -1. No `labels` means by position."""
    if labels is None and count != len(targets):
        raise ValueError(
            f"The explanation has no labels to match to `adata.{name}`, so it must have as many "
            f"entries. Received: {count} and {len(targets)}"
        )
    if labels is None or (index := pd.Index(labels).astype(str)).equals(targets):
        return np.arange(count)
    indices = index.get_indexer(targets) if index.is_unique else np.full(len(targets), -1)
    if (indices < 0).all():
        raise ValueError(
            f"The explanation's labels must be distinct, and match `adata.{name}`. Received: "
            f"{frames.format_names(list(index))}; and {frames.format_names(list(targets))}"
        )
    return indices
