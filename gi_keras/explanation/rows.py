"""One row's explanation in words: its prediction, and its groups by contribution."""

from typing import NamedTuple

import keras
import numpy as np

from gi_keras.data.tables import to_dense
from gi_keras.explanation.arrays import ExplanationArrays

MAX_DRIVERS = 3
# A value within this many standard deviations of the training mean is neither high nor low.
_AVERAGE_RANGE = 0.1


class GroupEffect(NamedTuple):
    """A selected group's part in one prediction.

    Attributes:
        label: Its name and level, such as `"GNLY/NKG7 high"`.
        contribution: To the row's largest output.
        drivers: The members that moved the value furthest from its mean, with their raw values.
    """

    label: str
    contribution: float
    drivers: list[tuple[str, float]]


class RowReport(NamedTuple):
    """A prediction, as `baseline` plus the `effects`, which are in descending order of size.

    `output_name` is the predicted class, or `None` if the model has one output.
    """

    output_name: str | None
    prediction: float
    baseline: float
    effects: list[GroupEffect]


def report_row(row: ExplanationArrays) -> RowReport:
    """Describes the only row of `row`."""
    output_index, contributions = row.get_output_indices()[0], row.get_main_contributions()[0]
    predictions, baseline = (
        keras.tree.flatten(outputs)[0].ravel() for outputs in (row.predictions, row.baseline)
    )
    output_name = None
    if row.output_names is not None:
        output_name = str(row.output_names[output_index])
    elif len(predictions) > 1:
        output_name = f"output {output_index}"
    names, groups = row.get_group_names(row.regime[0]), np.flatnonzero(row.selected[0])
    effects = [
        GroupEffect(
            f"{names[group]} {_describe_level(row, group)}",
            float(contributions[group]),
            _find_drivers(row, group),
        )
        for group in groups[np.argsort(-np.abs(contributions[groups]), kind="stable")]
    ]
    prediction = float(predictions[output_index])
    return RowReport(output_name, prediction, float(baseline[output_index]), effects)


def format_row(row: ExplanationArrays) -> str:
    report = report_row(row)
    decimals = count_decimals(report)
    subject = f"{report.output_name}, " if report.output_name else ""
    lines = [
        f"Row {row.index[0]}: {subject}{report.prediction:,.{decimals}f} "
        f"(baseline {report.baseline:,.{decimals}f})"
    ]
    label_width = max((len(effect.label) for effect in report.effects), default=0)
    amounts = [f"{effect.contribution:+z,.{decimals}f}" for effect in report.effects]
    for effect, amount in zip(report.effects, amounts, strict=True):
        amount = amount.rjust(max(map(len, amounts)))
        drivers = ", ".join(format_driver(*driver) for driver in effect.drivers)
        lines.append(f"  {effect.label:{label_width}}  {amount}  {drivers}".rstrip())
    return "\n".join(lines if report.effects else [*lines, "  No group is selected."])


def format_driver(name: str, value: float) -> str:
    return f"{name} = {value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{name} = {value:z.3g}"


def count_decimals(report: RowReport) -> int:
    """Returns 2 for a probability, and otherwise enough for two digits of the largest effect."""
    if report.output_name and 0 <= report.prediction <= 1:
        return 2
    magnitude = max((abs(e.contribution) for e in report.effects), default=abs(report.prediction))
    return max(1 - int(np.floor(np.log10(magnitude or 1))), 0)


def _describe_level(row: ExplanationArrays, group: int) -> str:
    value = float(row.values[0, group].mean())
    if row.partitions is None:  # The value is a mean in raw units.
        return f"at {value:.3g}"
    return "average" if abs(value) < _AVERAGE_RANGE else "high" if value > 0 else "low"


def _find_drivers(row: ExplanationArrays, group: int) -> list[tuple[str, float]]:
    if row.inputs.ndim > 2:
        return []
    x, regime = to_dense(row.inputs)[0], row.regime[0]
    members = np.flatnonzero(row.groups[0] == group)
    terms = x if row.partitions is None else row.partitions.compute_terms(x, regime)
    effects = np.sign(row.values[0, group]) * terms[members]
    order = np.argsort(-effects, kind="stable")[: min(MAX_DRIVERS, (effects > 0).sum())]
    return [(row.features[index], float(x[index])) for index in members[order]]
