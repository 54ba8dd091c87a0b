"""The selection policy of the faithful objective."""

from typing import NamedTuple

from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import GroupSummary, map_rows
from gi_keras.ops import (
    compute_top_k_log_probability,
    encode_top_k,
    tile_rows,
    to_gumbel,
    to_logistic,
)
from gi_keras.selectors.base import POLICIES, TaskRows, TrainingSelection
from gi_keras.selectors.rounds import EXPLORATION_STEPS, SPARSITY_PENALTY, RoundPolicy

# The score-function gradient compares this many selections of each row.
_SAMPLES_PER_ROW = 4
# Reduce the first round's sparsity penalty by 20%, so commonly needed groups are always selected.
_FIRST_ROUND_DISCOUNT = 0.2
# Keeps every selection probable until the predictor has learned enough to rank them.
_ENTROPY_BONUS = 0.1


class SelectionSamples(NamedTuple):
    """Selections `(n, b, k)`, their log probabilities `(n, b)`, and the first round's picks."""

    selection: Tensor
    log_probability: Tensor
    first_picks: Tensor


@POLICIES.register("sequential")
class SequentialPolicy(RoundPolicy):
    """The first round reads no score, and later rounds read only those already selected.

    So with the salience fixed, the value of an unselected group cannot change the selection.
    """

    objective = "faithful"
    is_default = True

    def get_pick_counts(self) -> list[int | None]:
        if self.num_selected is None:
            return [None, None]
        second_count = (self.num_selected - 1) // 2
        return [count for count in (1, second_count, self.num_selected - 1 - second_count) if count]

    def reads_scores(self, round_index: int) -> bool:
        return round_index > 0

    def get_score_mask(self, selection: Tensor) -> Tensor:
        return selection

    def select_for_task(self, summary: GroupSummary) -> TrainingSelection:
        samples = self._sample(summary, sample_count=1, stream=0)
        return TrainingSelection(ops.stop_gradient(samples.selection[0]))

    def compute_loss(self, rows: TaskRows) -> Tensor:
        """Returns zero, with the score-function gradient of the expected loss and penalty.

        The baseline of each sample is the mean cost of its row's samples.
        """
        selection, log_probability, first_picks = self._sample(
            rows.summary, _SAMPLES_PER_ROW, stream=1
        )
        costs = rows.compute_losses(selection) + self.compute_penalty(rows.summary, selection)
        costs += _ENTROPY_BONUS * self.schedule.compute_decay(EXPLORATION_STEPS) * log_probability
        if self.num_selected is None:
            costs -= _FIRST_ROUND_DISCOUNT * SPARSITY_PENALTY * ops.sum(first_picks, axis=2)
        advantages = ops.stop_gradient(rows.weights * (costs - ops.mean(costs, axis=0)))
        surrogate = ops.mean(advantages * log_probability)
        return surrogate - ops.stop_gradient(surrogate)

    def _sample(self, summary: GroupSummary, sample_count: int, stream: int) -> SelectionSamples:
        """Samples exact selections of each row. Each `stream` has independent noise."""
        # The first round precedes any sampling, so all samples of a row share its logits.
        selection = self.get_initial_selection(summary)
        logits = tile_rows(self.compute_logits(0, summary, selection), sample_count)
        summary = map_rows(lambda tensor: tile_rows(tensor, sample_count), summary)
        selection, log_probability, picks_by_round = tile_rows(selection, sample_count), 0.0, []
        for round_index, count in enumerate(self.pick_counts):
            if round_index:
                logits = self.compute_logits(round_index, summary, selection)
            noise = self.schedule.sample_uniform(ops.shape(logits), 10 * (1 + stream) + round_index)
            if count is None:
                picks = ops.cast(logits + to_logistic(noise) > 0, "float32")
                log_probability += ops.sum(ops.log_sigmoid((2 * picks - 1) * logits), axis=1)
            else:
                ordered_picks = encode_top_k(ops.stop_gradient(logits) + to_gumbel(noise), count)
                picks = ops.sum(ordered_picks, axis=1)
                log_probability += compute_top_k_log_probability(logits, ordered_picks)
            selection += picks
            picks_by_round.append(picks)
        shape = (sample_count, -1, self.shape.num_groups)
        return SelectionSamples(
            ops.reshape(selection, shape),
            ops.reshape(log_probability, shape[:2]),
            ops.reshape(picks_by_round[0], shape),
        )
