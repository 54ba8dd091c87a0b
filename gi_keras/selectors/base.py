"""The selection-policy interface and its registry."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import keras

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import GroupSummary, Objective, SummaryShape
from gi_keras.networks import UsedShapes
from gi_keras.registry import Registry
from gi_keras.state.schedule import Schedule


class TaskRows(NamedTuple):
    """Labelled rows on which a policy can evaluate selections.

    Attributes:
        summary: The rows, with their penalty.
        weights: `(b,)`, their sample weights.
        compute_losses: Maps `n` selections per row, `(n, b, k)`, to their task losses `(n, b)`,
            without a gradient. They are fractions of the baseline loss, that of a constant
            prediction, so that a penalty means the same for any loss and any units of `y`.
    """

    summary: GroupSummary
    weights: Tensor
    compute_losses: Callable[[Tensor], Tensor]


class TrainingSelection(NamedTuple):
    """Selections `(b, k)` for the predictor to train on, and a scalar loss to add, if any."""

    selection: Tensor
    loss: Tensor = None


class SelectionPolicy(ABC):
    """The strategy of a `GroupSelector`, which owns and saves the networks that `build` returns."""

    # The objective that the policy is valid under. A faithful one reads no unselected score.
    objective: ClassVar[Objective]
    # Whether `policy="auto"` means this class. Exactly one per objective must set it.
    is_default: ClassVar[bool] = False

    def __init__(self, num_selected: int | None, schedule: Schedule) -> None:
        self.num_selected = num_selected
        self.schedule = schedule

    @abstractmethod
    def build(self, shape: SummaryShape) -> list[keras.Layer]:
        """Returns the built layers that hold the policy's weights."""

    def get_used_shapes(self, regime_count: int) -> UsedShapes:
        """Returns the weights of which `regime_count` regimes use only a part, to train faster."""
        return {}

    @abstractmethod
    def select(self, summary: GroupSummary) -> Tensor:
        """Returns deterministic selections `(b, k)` of zeros and ones."""

    @abstractmethod
    def select_relaxed(self, summary: GroupSummary) -> TrainingSelection:
        """Returns differentiable selections, for training where `compute_loss` is never called."""

    def select_for_task(self, summary: GroupSummary) -> TrainingSelection:
        """Returns the selections of a training step in which `compute_loss` follows."""
        return self.select_relaxed(summary)

    def compute_loss(self, rows: TaskRows) -> Tensor:
        """Returns a scalar loss that trains the policy by evaluating its selections on `rows`."""
        return 0.0


POLICIES = Registry[SelectionPolicy]()
