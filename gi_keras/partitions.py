"""A table's fitted partitions in NumPy: the weights of the mixture generator, by name.

The generator evaluates them in the graph, on dense rows. This module evaluates them on the host,
where it reads only the assigned columns of a table that may be sparse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gi_keras.data import tables
from gi_keras.data.arrays import concatenate_rows
from gi_keras.data.tables import Table
from gi_keras.grouping import IRRELEVANCE_PENALTY, GroupSummary

MAX_REGIMES = 8
UNASSIGNED_NAME, EMPTY_NAME = "unassigned", "empty"
_FEATURES_PER_NAME = 2


def get_weight_shapes(d: int, k: int) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each field of `TablePartitions`, in the order of saved files.

    A field must be appended, and zeros in it must mean that its feature is off.
    """
    by_feature, by_group = (MAX_REGIMES, d), (MAX_REGIMES, k)
    return {
        **dict.fromkeys(["mean", "scale"], (d,)),
        **dict.fromkeys(["centre", "groups", "pooling", "loading"], by_feature),
        **dict.fromkeys(["relevant", "noise"], by_group),
        **dict.fromkeys(
            ["route_centre", "route_groups", "route_pooling", "route_precision"], by_feature
        ),
        "route_bias": (MAX_REGIMES,),
        "route_count": (),
        "unassigned": by_group,
        "salience_bounds": (MAX_REGIMES, 2, k),
        "chance_gain": (MAX_REGIMES,),
        "is_counts": (),
        **dict.fromkeys(["log_mean", "log_scale"], (d,)),
    }


@dataclass(frozen=True, eq=False, repr=False)
class TablePartitions:
    """Float32 arrays. A leading axis indexes the regimes, and is zero for unused ones.

    Attributes:
        mean, scale: Each feature's training mean and standard deviation.
        is_counts, log_mean, log_scale: If the table holds counts, the standardized rows are
            `u = (log1p(x) - log_mean) / log_scale`. Otherwise `u = (x - mean) / scale`.
        groups, centre, pooling: Each feature adds `(u - centre) * pooling` to its group's value.
        loading: Such that `x_hat = mean + scale * (centre + loading * value)`.
        relevant: 1 where a group is associated with the label.
        unassigned: 1 for the group of the features that belong nowhere. It is never selected.
        noise: The standard deviation of the noise that training adds to each value.
        salience_bounds: A group is salient below the first and above the second, unless they are 0.
        chance_gain: See `clustering.relevance.compute_chance_gain`. 0 without labels.
        route_centre, route_groups, route_pooling, route_precision, route_bias, route_count: The
            regimes' densities. See `clustering.regimes.Route`. With one regime there are none.
    """

    mean: np.ndarray
    scale: np.ndarray
    centre: np.ndarray
    groups: np.ndarray
    pooling: np.ndarray
    loading: np.ndarray
    relevant: np.ndarray
    noise: np.ndarray
    route_centre: np.ndarray
    route_groups: np.ndarray
    route_pooling: np.ndarray
    route_precision: np.ndarray
    route_bias: np.ndarray
    route_count: np.ndarray
    unassigned: np.ndarray
    salience_bounds: np.ndarray
    chance_gain: np.ndarray
    is_counts: np.ndarray
    log_mean: np.ndarray
    log_scale: np.ndarray

    @classmethod
    def create_empty(cls, d: int, k: int) -> Self:
        return cls(**{name: np.zeros(s, "float32") for name, s in get_weight_shapes(d, k).items()})

    @property
    def num_groups(self) -> int:
        return self.relevant.shape[1]

    @property
    def regime_count(self) -> int:
        return max(int(self.route_count), 1)

    @cached_property
    def group_indices(self) -> np.ndarray:
        """`(regime_count, d)`, as integers."""
        return self.groups[: self.regime_count].astype("int32")

    @cached_property
    def sizes(self) -> np.ndarray:
        """`(regime_count, k)`, the number of features in each group, the unassigned one too."""
        return np.array([np.bincount(g, minlength=self.num_groups) for g in self.group_indices])

    @cached_property
    def used_columns(self) -> np.ndarray:
        """The indices of the features that affect a value, a route or a reconstruction."""
        return np.flatnonzero(np.any([self.pooling, self.loading, self.route_precision], (0, 1)))

    def encode(self, x: Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns the regime index `(n,)` and the group values `(n, k)` of each row."""
        columns, regimes = self.used_columns, slice(self.regime_count)

        def to_matrices(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
            is_member = groups[regimes, columns, None] == np.arange(self.num_groups)
            return is_member * weights[regimes, columns, None]

        pooling = to_matrices(self.groups, self.pooling)
        route_pooling = to_matrices(self.route_groups, self.route_pooling)

        def compute_log_density(u: np.ndarray, regime: int) -> np.ndarray:
            centred = u - self.route_centre[regime, columns]
            distance = np.square(centred) @ self.route_precision[regime, columns]
            distance -= np.square(centred @ route_pooling[regime]).sum(axis=1)
            return self.route_bias[regime] - distance / 2

        def encode_block(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            u = self._standardize(block, columns)
            if self.regime_count == 1:
                u -= self.centre[0, columns]
                return np.zeros(len(u), "int32"), u @ pooling[0]
            densities = [compute_log_density(u, index) for index in range(self.regime_count)]
            regime = np.argmax(densities, axis=0).astype("int32")
            values = np.empty((len(u), self.num_groups), "float32")
            for index, matrix in enumerate(pooling):
                rows = regime == index
                values[rows] = (u[rows] - self.centre[index, columns]) @ matrix
            return regime, values

        return concatenate_rows(list(map(encode_block, tables.iterate_blocks(x, columns))))

    def _standardize(self, x: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        mean, scale = (self.log_mean, self.log_scale) if self.is_counts else (self.mean, self.scale)
        u = (np.log1p(x.clip(0)) if self.is_counts else x) - mean[columns]
        u /= scale[columns]
        return u

    def compute_terms(self, row: np.ndarray, regime: int) -> np.ndarray:
        """Returns what each feature of one `row` adds to its group's value, `(d,)`."""
        return (self._standardize(row, slice(None)) - self.centre[regime]) * self.pooling[regime]

    def summarize(
        self, regime: np.ndarray, values: np.ndarray, with_penalty: bool = False
    ) -> GroupSummary:
        """Returns what the generator's `Encoding` would give for these results of `encode`."""
        low, high = (self.salience_bounds[regime, side] for side in (0, 1))
        sizes = (self.sizes * (1 - self.unassigned[: self.regime_count])).astype("float32")
        rates = np.maximum(IRRELEVANCE_PENALTY * self.relevant.max(axis=1), self.chance_gain)
        return GroupSummary(
            scores=values[..., None],
            sizes=sizes[regime],
            regime=np.eye(self.regime_count, dtype="float32")[regime],
            salience=((high > 0) & ((values < low) | (values > high))).astype("float32"),
            penalty=(rates[:, None] * (1 - self.relevant))[regime] if with_penalty else None,
        )

    def reconstruct(
        self, regime: np.ndarray, values: np.ndarray, columns: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Returns those `columns` of `x_hat`."""
        feature_values = np.take_along_axis(values, self.group_indices[:, columns][regime], axis=1)
        u_hat = self.centre[:, columns][regime] + self.loading[:, columns][regime] * feature_values
        return self.mean[columns] + self.scale[columns] * u_hat

    def compute_reconstruction_error(
        self, x: Table, regime: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Returns each row's mean squared error in standard units, `(n,)`."""
        columns, errors, start = self.used_columns, [], 0
        for block in tables.iterate_blocks(x, columns):
            rows = slice(start, start := start + len(block))
            residuals = block - self.reconstruct(regime[rows], values[rows], columns)
            errors.append(np.square(residuals / self.scale[columns]).sum(axis=1))
        total = np.concatenate(errors)
        # The other features are reconstructed as their mean. Expanding the square keeps `x` sparse.
        precision = self.scale.astype("float64") ** -2
        precision[columns] = 0
        for start in range(0, len(total) if precision.any() else 0, step := 256):
            block = x[start : start + step].astype("float64")
            squares = (block * block) @ precision - 2 * (block @ (precision * self.mean))
            total[start : start + step] += squares + precision @ np.square(self.mean, dtype=float)
        return total / x.shape[1]

    def rank_members(self, regime: int, group: int) -> np.ndarray:
        """Returns a group's feature indices, by descending covariance with its value."""
        members = np.flatnonzero(self.group_indices[regime] == group)
        return members[np.argsort(-np.abs(self.loading[regime, members]), kind="stable")]

    def get_group_names(self, regime: int, features: Sequence[str]) -> list[str]:
        return [self._format_name(regime, group, features) for group in range(self.num_groups)]

    def _format_name(self, regime: int, group: int, features: Sequence[str]) -> str:
        """Joins the most central members' names. `-` precedes one that falls as the value rises."""
        if self.unassigned[regime, group]:
            return UNASSIGNED_NAME
        members = self.rank_members(regime, group)[:_FEATURES_PER_NAME]
        signed = sorted((self.loading[regime, j] < 0, rank, j) for rank, j in enumerate(members))
        return "/".join("-" * bool(sign) + features[j] for sign, _, j in signed) or EMPTY_NAME
