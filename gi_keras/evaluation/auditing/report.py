"""The result of `audit`."""

from dataclasses import dataclass

from gi_keras.evaluation.scoring import Score

_COMPONENTS_BY_SCORE = {
    "groups alone": "groups",
    "salience alone": "salience",
    "selection pattern alone": "pattern",
}


@dataclass(frozen=True, repr=False)
class Audit:
    """Scores on held-out rows. Its `repr` is a table.

    Attributes:
        scores: Keyed by name: "full model", "selected values alone", "groups alone",
            "salience alone", "selection pattern alone", "chance" and "all features".
        metric: "accuracy" or "R2".
        num_rows: The number of scored rows.
        refitted: Whether copies of the model were trained, because `x` contained training rows.
    """

    scores: dict[str, Score]
    metric: str
    num_rows: int
    refitted: bool

    def beats_chance(self, name: str) -> bool:
        """Returns whether the interval of `scores[name]` lies entirely above that of "chance"."""
        return self.scores[name].beats(self.scores["chance"])

    def __repr__(self) -> str:
        lines = [f"{'':24}{self.metric:>9}   95% interval"]
        lines += [
            f"{name:24}{value:9.3f}   {low:.3f} to {high:.3f}"
            for name, (value, low, high) in self.scores.items()
        ]
        refit_note = ", by refitting on the other folds" if self.refitted else ""
        lines.append(f"Scored on {self.num_rows:,} held-out rows{refit_note}.")
        if not self.beats_chance("full model"):
            lines.append("The model is not clearly above chance: do not interpret its selection.")
        for name, component in _COMPONENTS_BY_SCORE.items():
            if self.beats_chance(name):
                lines.append(f"The label can be read from the {component}, without any value.")
        return "\n".join(lines)
