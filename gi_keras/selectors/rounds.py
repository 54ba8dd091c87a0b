"""The base class of policies in which each round has a network that scores the groups."""

from abc import abstractmethod

import keras
from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import GroupSummary, SummaryShape
from gi_keras.networks import UsedShapes, apply_dense_layers
from gi_keras.ops import MASKED_LOGIT, encode_top_k, to_gumbel, to_logistic
from gi_keras.selectors.base import SelectionPolicy, TrainingSelection

# A group is selected if it reduces the task loss by more than this fraction of the baseline loss.
SPARSITY_PENALTY = 0.016
# The time constant, in steps, with which exploration decays.
EXPLORATION_STEPS = 350
# Replaces the baseline loss where the layer has no access to the task loss.
_ASSUMED_BASELINE_LOSS = 0.6
_HIDDEN_UNITS = 64
# With a fixed count, salient groups are picked first. In training the bonus is small enough to
# leave the other groups a probability in float32, and so a gradient.
_SALIENCE_BONUS, _TRAINING_SALIENCE_BONUS = 1e4, 20.0


class RoundPolicy(SelectionPolicy):
    """Selects the salient groups, then more in rounds. Each reads the regime and group sizes."""

    @abstractmethod
    def get_pick_counts(self) -> list[int | None]:
        """Returns how many groups each round picks. `None`: those with a positive logit."""

    @abstractmethod
    def reads_scores(self, round_index: int) -> bool:
        """Returns whether that round also reads the scores that `get_score_mask` reveals."""

    @abstractmethod
    def get_score_mask(self, selection: Tensor) -> Tensor:
        """Returns `(b, k)`, 1 for the scores that a round may read after `selection`."""

    def build(self, shape: SummaryShape) -> list[keras.Layer]:
        self.shape, self.pick_counts = shape, self.get_pick_counts()
        self.networks = list(map(self._build_network, range(len(self.pick_counts))))
        return list(self.networks)

    def _build_network(self, round_index: int) -> keras.Sequential:
        regime_count, num_groups, _ = self.shape
        width = regime_count + num_groups + self.shape.masked_width * self.reads_scores(round_index)
        # Always float32: the network is small, and rounding would flip close selections.
        layers = [keras.layers.Dense(_HIDDEN_UNITS, "relu", dtype="float32") for _ in range(2)]
        layers.append(
            keras.layers.Dense(
                regime_count * num_groups, kernel_initializer="zeros", dtype="float32"
            )
        )
        network = keras.Sequential([keras.Input((width,)), *layers], name=f"round_{round_index}")
        network.dtype_policy = "float32"
        return network

    def get_used_shapes(self, regime_count: int) -> UsedShapes:
        shapes: UsedShapes = {}
        used_shape = self.shape._replace(regime_count=regime_count)
        unused_width = self.shape.masked_width - used_shape.masked_width
        output_count = regime_count * self.shape.num_groups
        for round_index, network in enumerate(self.networks):
            first, *_, last = network.layers
            width = first.kernel.shape[0] - unused_width * self.reads_scores(round_index)
            shapes[id(first.kernel)] = (width, first.units)
            shapes[id(last.kernel)] = (_HIDDEN_UNITS, output_count)
            shapes[id(last.bias)] = (output_count,)
        return shapes

    def get_initial_selection(self, summary: GroupSummary) -> Tensor:
        return summary.salience if self.num_selected is None else ops.zeros_like(summary.sizes)

    def select(self, summary: GroupSummary) -> Tensor:
        selection = self.get_initial_selection(summary)
        for round_index, count in enumerate(self.pick_counts):
            logits = self.compute_logits(round_index, summary, selection, _SALIENCE_BONUS)
            if count is None:
                selection += ops.cast(logits > 0, "float32")
            else:
                selection += ops.sum(encode_top_k(logits, count), axis=1)
        return selection

    def select_relaxed(self, summary: GroupSummary) -> TrainingSelection:
        selection = self.get_initial_selection(summary)
        temperature = self.schedule.compute_temperature()
        for round_index, count in enumerate(self.pick_counts):
            logits = self.compute_logits(round_index, summary, selection)
            noise = self.schedule.sample_uniform((count or 1, *ops.shape(logits)), 1 + round_index)
            if count is None:
                picks = ops.sigmoid((logits + to_logistic(noise[0])) / temperature)
            else:
                picks = ops.max(ops.softmax((logits + to_gumbel(noise)) / temperature), axis=0)
            selection += (1 - selection) * picks
        loss = _ASSUMED_BASELINE_LOSS * ops.mean(self.compute_penalty(summary, selection))
        if self.num_selected is None:  # Ramp up, so that the predictor trains on all groups first.
            loss *= 1 - self.schedule.compute_decay(EXPLORATION_STEPS)
        return TrainingSelection(selection, loss)

    def compute_logits(
        self,
        round_index: int,
        summary: GroupSummary,
        selection: Tensor,
        salience_bonus: float = _TRAINING_SALIENCE_BONUS,
    ) -> Tensor:
        """Returns that round's logit `(b, k)` for each group that is not in `selection`."""
        sizes, regime = summary.sizes, summary.regime
        regime_count, num_groups = regime.shape[1], self.shape.num_groups
        inputs = [
            ops.pad(regime, [(0, 0), (0, self.shape.regime_count - regime_count)]),
            sizes / ops.maximum(ops.sum(sizes, axis=1, keepdims=True), 1),
        ]
        if self.reads_scores(round_index):
            inputs.append(summary.mask_group_values(self.get_score_mask(selection)))
        logits = apply_dense_layers(
            self.networks[round_index].layers,
            ops.concatenate(inputs, axis=1),
            regime_count * num_groups,
        )
        if regime_count > 1:
            logits = ops.reshape(logits, (-1, regime_count, num_groups))
            logits = ops.sum(logits * ops.expand_dims(regime, 2), axis=1)
        if self.num_selected is not None:
            logits += salience_bonus * summary.salience
        # An empty group is picked only when no other is left.
        logits = ops.where(sizes > 0, logits, MASKED_LOGIT / 2)
        return ops.where(selection > 0.5, MASKED_LOGIT, logits)

    def compute_penalty(self, summary: GroupSummary, selection: Tensor) -> Tensor:
        """Returns the penalty of each selection, from `(..., b, k)` to `(..., b)`."""
        sparsity_penalty = SPARSITY_PENALTY if self.num_selected is None else 0.0
        return ops.sum((sparsity_penalty + summary.penalty) * selection, axis=-1)
