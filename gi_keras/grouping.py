"""What the encoder passes to the selector and the decoder.

Between layers it is a `Grouping`, a dict of tensors, because Keras can save nothing else in a
Functional model. Code reads it through `parse_grouping`, as an `Encoding` with explicit modes.
Selectors and the tabular predictor read only its `GroupSummary`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, NamedTuple, cast

from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.ops import compute_group_sums, flatten_positions

type Objective = Literal["faithful", "joint"]
OBJECTIVES: tuple[Objective, ...] = ("faithful", "joint")

# The tensor fields of an `Encoding`, by name. A saved Functional model refers to each by its
# index among the sorted keys, and passes on only those it knew. So a field that format 0.1
# lacks is optional, and has a key that sorts last.
type Grouping = dict[str, Tensor]
_KEYS_BY_FIELD = {"chance_gain": "with_chance_gain", "salience": "with_salience"}
_FIELDS_BY_KEY = {key: name for name, key in _KEYS_BY_FIELD.items()}

# Penalties are fractions of the baseline loss: the task loss of a constant prediction.
_BACKGROUND_PENALTY = 0.25
IRRELEVANCE_PENALTY = 0.02


class GroupSummary(NamedTuple):
    """The part of an `Encoding` that has no feature axis.

    Attributes:
        scores: `(b, k, c)`, the group values in standard units.
        sizes: `(b, k)`. See `Encoding`. A group of size 0 is not selected.
        regime: `(b, regimes)`, one-hot. Trailing regimes that no row follows may be left out.
        salience: `(b, k)`, 1 for a group that must be selected, and otherwise 0.
        penalty: `(b, k)`, the generator's prior against selecting each group. It is a term
            of the loss and no input of a policy, so it is `None` at inference.
    """

    scores: Tensor
    sizes: Tensor
    regime: Tensor
    salience: Tensor
    penalty: Tensor = None

    def mask_group_values(self, selection: Tensor) -> Tensor:
        """Returns all that `selection` reveals, flattened: its gates, and the selected scores.

        Each regime has its own columns, since group 3 of one need not resemble that of another.
        """
        gates = ops.expand_dims(selection, 2)
        revealed = ops.concatenate([gates, gates * self.scores], axis=2)
        revealed = ops.reshape(revealed, (-1, 1, math.prod(revealed.shape[1:])))
        by_regime = ops.expand_dims(self.regime, 2) * revealed
        return ops.reshape(by_regime, (-1, math.prod(by_regime.shape[1:])))


class SummaryShape(NamedTuple):
    """The dimensions of a `GroupSummary`, from which networks are built."""

    regime_count: int
    num_groups: int
    channel_count: int

    @property
    def masked_width(self) -> int:
        """The width of `GroupSummary.mask_group_values`."""
        return self.regime_count * self.num_groups * (1 + self.channel_count)


@dataclass(frozen=True, kw_only=True)
class Encoding(ABC):
    """A batch of `b` rows, each with `d` features of `c` channels, split into `k` groups.

    All tensors are float32 except `groups`. An axis given as `b|1` may have length 1 and
    broadcast. While a layer is built, each field holds a shape instead of a tensor.

    Attributes:
        objective: The encoder's objective, which the selector and the decoder follow.
        inputs: `x` in its own shape, without a gradient: the reconstruction's target.
        groups: `(b, d)`, each feature's group index, without noise; -1 for padding.
        values: `(b, k, c)`, the characteristic features `z`; 0 for an empty group.
        scores: `values` in standard units. In training, a frozen generator may add noise.
        sizes: `(b, k)`, the number of features in each group; 0 for the unassigned group.
        regime: `(b, regimes)`, one-hot: which of the shared partitions the row follows.
        centre, loading: `(b|1, d|1, 1)`, such that `x_hat = centre + loading * G' z`.
        scale: `(1, d|1, c)`, the unit in which errors are measured.
        fill: `(1, d|1, c)`, the training mean, which replaces an unselected feature under the
            faithful objective. The joint objective does not use it.
        present: `(b, d, 1)`, 0 for padding. `None` if the input has no mask.
        salience: `(b, k)`, each computed from its own group, without the row's label. `None` if
            the generator gives none.
    """

    # The fields that have no batch axis.
    shared_fields: ClassVar[frozenset[str]]

    objective: Objective
    inputs: Tensor
    groups: Tensor
    values: Tensor
    scores: Tensor
    sizes: Tensor
    regime: Tensor
    centre: Tensor
    loading: Tensor
    scale: Tensor
    fill: Tensor = None
    present: Tensor = None
    salience: Tensor = None

    @abstractmethod
    def compute_penalty(self, row_weights: Tensor = 1.0) -> Tensor:
        """Returns `GroupSummary.penalty`. `row_weights` is `(b, 1)`."""

    def to_grouping(self) -> Grouping:
        """Inverts `parse_grouping`."""
        omitted = {"objective"} if self.objective == "faithful" else {"objective", "fill"}
        tensors = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in omitted}
        return {_KEYS_BY_FIELD.get(name, name): t for name, t in tensors.items() if t is not None}


@dataclass(frozen=True, kw_only=True)
class FrozenEncoding(Encoding):
    """Rows share partitions that `adapt` has fixed.

    Attributes:
        relevant: `(b, k)`, 1 where `adapt` found a group associated with the label.
        chance_gain: `(b, 1)`, the fraction of the loss that any group could save by overfitting.
    """

    shared_fields = frozenset({"scale", "fill"})

    relevant: Tensor
    chance_gain: Tensor = None

    def compute_penalty(self, row_weights: Tensor = 1.0) -> Tensor:
        """Penalizes the groups without an association by more than they could gain by chance."""
        rate = IRRELEVANCE_PENALTY * ops.max(self.relevant, axis=1, keepdims=True)
        rate = rate if self.chance_gain is None else ops.maximum(rate, self.chance_gain)
        return rate * (1 - self.relevant)


@dataclass(frozen=True, kw_only=True)
class LearnedEncoding(Encoding):
    """A network, trained by gradient descent, computes each row's groups.

    Attributes:
        assignment: `(b, k, d)`, the matrix `G`: relaxed in training, one-hot at inference.
        offset: `(1, 1, c)`, excluded from sums: a channel's training mean if that is far from
            0, otherwise 0.
    """

    shared_fields = frozenset({"scale", "fill", "offset", "centre", "loading"})

    assignment: Tensor
    offset: Tensor

    def compute_penalty(self, row_weights: Tensor = 1.0) -> Tensor:
        """Penalizes background: 0 for the group that deviates most from the training mean.

        A hole in the shape of a 7 predicts as well as a 7, so the task loss cannot distinguish
        ink from background. The deviation can, for light and dark ink. It is averaged over the
        batch, because in a row with little ink the missing ink deviates more.
        """
        if self.objective == "joint":
            return ops.zeros_like(self.sizes)
        deviations = (flatten_positions(self.inputs) - self.fill) / self.scale
        squares = ops.mean(ops.square(deviations), axis=2, keepdims=True)
        sums = compute_group_sums(self.groups, squares, self.sizes.shape[1])[..., 0]
        sizes = ops.sum(row_weights * self.sizes, axis=0, keepdims=True)
        mean_squares = ops.sum(row_weights * sums, axis=0, keepdims=True) / (sizes + 1e-12)
        penalty = _BACKGROUND_PENALTY * (1 - mean_squares / (ops.max(mean_squares) + 1e-12))
        return ops.zeros_like(self.sizes) + penalty


def parse_grouping(grouping: Grouping) -> Encoding:
    """Returns the typed form of a dict of tensors or shapes.

    A saved Functional model records the modes only in which keys exist. No other code reads that.
    """
    encoding_class = LearnedEncoding if "assignment" in grouping else FrozenEncoding
    tensors = {_FIELDS_BY_KEY.get(key, key): tensor for key, tensor in grouping.items()}
    return encoding_class(objective="faithful" if "fill" in grouping else "joint", **tensors)


def get_summary_shape(grouping_shape: Grouping) -> SummaryShape:
    return SummaryShape(grouping_shape["regime"][1], *grouping_shape["scores"][1:])


def summarize(
    grouping: Grouping | GroupSummary, with_penalty: bool = False, row_weights: Tensor = 1.0
) -> GroupSummary:
    """Returns the summary of `grouping`. A summary is returned unchanged."""
    if isinstance(grouping, GroupSummary):
        return grouping
    encoding = parse_grouping(grouping)
    penalty = encoding.compute_penalty(row_weights) if with_penalty else None
    salience = ops.zeros_like(encoding.sizes) if encoding.salience is None else encoding.salience
    return GroupSummary(encoding.scores, encoding.sizes, encoding.regime, salience, penalty)


def map_rows[Batch: Grouping | GroupSummary](
    function: Callable[[Tensor], Tensor], grouping: Batch
) -> Batch:
    """Applies `function` to every tensor of `grouping` that has a batch axis."""
    if isinstance(grouping, GroupSummary):
        parts = (None if part is None else function(part) for part in grouping)
        return cast("Batch", GroupSummary(*parts))
    shared = parse_grouping(grouping).shared_fields
    tensors = {name: part if name in shared else function(part) for name, part in grouping.items()}
    return cast("Batch", tensors)
