"""Step two: choose the groups that matter."""

from typing import Any

import keras

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.data import arguments
from gi_keras.data.arguments import Config
from gi_keras.grouping import Grouping, GroupSummary, get_summary_shape, parse_grouping, summarize
from gi_keras.selectors.base import POLICIES
from gi_keras.state.schedule import Schedule


@keras.saving.register_keras_serializable("gi_keras")
class GroupSelector(keras.Layer):
    """Selects groups: `s` in `{0, 1}^k`, relaxed in training.

    Args:
        num_selected: Exactly this many groups per row. `None`: those that reduce the loss by
            more than their penalty.
        temperature: The final temperature of the relaxed selection.
        seed: Seeds the training noise.
        policy: `"auto"` follows the encoder's objective. Under `"faithful"` it is
            `"sequential"`: the first round reads only the group sizes and the regime, and later
            rounds also the values already selected, so an unselected value cannot change the
            selection. Under `"joint"` it is the paper's, `"joint"`: one network reads every value.

    Input:
        The `Grouping` from a `GroupEncoder`.

    Output shape:
        `(batch, k)`.

    Example:

    >>> grouping = gi.GroupEncoder(num_groups=3)(np.random.rand(2, 8, 8, 1))
    >>> np.sum(gi.GroupSelector(num_selected=2)(grouping), axis=1)
    array([2., 2.], dtype=float32)
    """

    def __init__(
        self,
        num_selected: int | None = None,
        temperature: float = 0.1,
        seed: int | None = None,
        *,
        policy: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if num_selected is not None:
            num_selected = arguments.validate_integer("num_selected", num_selected, 1)
        self.num_selected = num_selected
        self.policy_name = arguments.validate_choice("policy", policy, ("auto", *POLICIES))
        self.schedule = Schedule(temperature, seed, name="schedule")
        self.supports_masking = True

    def build(self, input_shape: Grouping) -> None:
        shape, objective = get_summary_shape(input_shape), parse_grouping(input_shape).objective
        arguments.check_num_selected(self.num_selected, shape.num_groups)
        # The config gets the resolved name, so that a later default cannot change a saved model.
        self.policy_name = POLICIES.resolve_name(
            self.policy_name, lambda cls: cls.is_default and cls.objective == objective
        )
        if POLICIES[self.policy_name].objective != objective:
            raise ValueError(
                "`policy` must be one for the encoder's objective. "
                f"Received: policy={self.policy_name!r}, objective={objective!r}"
            )
        self.policy = POLICIES[self.policy_name](self.num_selected, self.schedule)
        self.networks = self.policy.build(shape)
        self.schedule.build()

    def call(
        self, grouping: Grouping | GroupSummary, training: bool = False, has_task: bool = False
    ) -> Tensor:
        """With `has_task`, the caller adds `policy.compute_loss` to the loss of a training step."""
        summary = summarize(grouping, with_penalty=training)
        if not training:
            return self.policy.select(summary)
        self.schedule.advance()
        select = self.policy.select_for_task if has_task else self.policy.select_relaxed
        selection, loss = select(summary)
        if loss is not None:
            self.add_loss(loss)
        return selection

    def compute_mask(self, grouping: Grouping, previous_mask: Tensor) -> None:
        return None

    def compute_output_shape(self, input_shape: Grouping) -> Shape:
        return tuple(parse_grouping(input_shape).sizes)

    def compute_output_spec(
        self, grouping: Grouping, training: bool = False, has_task: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor(summarize(grouping).sizes.shape, "float32")

    def get_config(self) -> Config:
        return super().get_config() | {
            "num_selected": self.num_selected,
            "temperature": self.schedule.final_temperature,
            "seed": self.schedule.seed,
            "policy": self.policy_name,
        }
