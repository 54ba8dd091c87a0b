"""The result of `stability`."""

from dataclasses import dataclass

import pandas as pd

from gi_keras.evaluation.scoring import Score

MAX_PRINTED_MEMBERS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """The agreement between fits on disjoint halves of the rows. Its `repr` lists stable groups.

    Attributes:
        features: One row per regime and feature, by descending `firmness` within each group.
            `group` is the consensus group, indexed as in the model. `firmness` is the
            correlation between the feature's co-members in the two halves, weighted towards
            central members: 1 for identical co-members; 0 for a random assignment or a
            singleton. `stable` requires a `firmness` of at least 0.5 and a correlation with the
            group on held-out rows (mean z-score at least 2.5). `selected` is the fraction of
            held-out rows that select the feature. `stably_selected` requires that 80% of the
            runs select it in at least 10% of the rows, and that `score` exceeds `chance`.
        runs: The number of fits.
        score: The held-out accuracy or R2 of the median pair of runs. `None` without labels.
        chance: The score of the best constant prediction.
    """

    features: pd.DataFrame
    runs: int
    score: Score | None
    chance: Score | None

    @property
    def groups(self) -> pd.DataFrame:
        """One row per group with two or more stable `members`, aggregated over those only."""
        stable = self.features[self.features["stable"]].groupby(["regime", "group"], as_index=False)
        groups = stable.agg(
            size=("feature", "size"),
            firmness=("firmness", "mean"),
            selected=("selected", "mean"),
            members=("feature", list),
        )
        return groups[groups["size"] > 1].reset_index(drop=True)

    def __repr__(self) -> str:
        groups = self.groups
        selected_count = self.features.query("stably_selected")["feature"].nunique()
        lines = [f"{self.runs} fits, each on half of the rows."]
        if self.score and self.chance:
            lines.append(f"Held-out score {self.score.value:.3f}, chance {self.chance.value:.3f}.")
        if groups.empty and not selected_count:
            return "\n".join([*lines, "Nothing is stable."])
        if self.score:
            feature_count = self.features["feature"].nunique()
            lines.append(f"Stably selected: {selected_count:,} of {feature_count:,} features.")
        if groups.empty:
            return "\n".join([*lines, "No group is stable."])
        groups["members"] = [
            ", ".join(names[:MAX_PRINTED_MEMBERS]) + ", ..." * (len(names) > MAX_PRINTED_MEMBERS)
            for names in groups["members"]
        ]
        if self.features["regime"].nunique() == 1:
            del groups["regime"]
        if not self.score:
            del groups["selected"]
        formatters = {"firmness": "{:.2f}".format, "selected": "{:.0%}".format}
        table = groups.to_string(index=False, formatters=formatters)
        return "\n".join([*lines, "Stable groups:", table])
