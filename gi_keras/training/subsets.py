"""Random selections for the predictor to train on, so that contributions mean what they say."""

from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import GroupSummary
from gi_keras.state.schedule import Schedule

_RANDOM_ROW_FRACTION = 0.25
_NOISE_STREAM = 100


def mix_in_random_subsets(summary: GroupSummary, selection: Tensor, schedule: Schedule) -> Tensor:
    """Gives some rows their salient groups, and a random subset of another row's selection.

    Contributions compare the predictor's outputs on subsets of a selection, which must therefore
    estimate `E[y | those values]`. Subsets of the row's own selection would not teach that: a
    group that is selected only for monocytes would predict a monocyte, whatever its value.
    Salient groups are never dropped, so an absent group always means one that is not extreme.
    """
    row_count, num_groups = ops.shape(selection)
    noise = schedule.sample_uniform((row_count, 1 + num_groups), _NOISE_STREAM)
    keep_probability = noise[:, :1] / _RANDOM_ROW_FRACTION
    is_kept = (noise[:, 1:] < keep_probability) & (summary.sizes > 0)
    subsets = ops.stop_gradient(ops.roll(selection, 1, axis=0)) * ops.cast(is_kept, "float32")
    subsets = ops.where(summary.salience > 0, selection, subsets)
    return ops.where(keep_probability < 1, subsets, selection)
