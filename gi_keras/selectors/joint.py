"""The paper's selection policy."""

from keras import ops

from gi_keras.backend.tensors import Tensor
from gi_keras.selectors.base import POLICIES
from gi_keras.selectors.rounds import RoundPolicy


@POLICIES.register("joint")
class JointPolicy(RoundPolicy):
    """One network reads every score, and learns through Gumbel-Softmax samples."""

    objective = "joint"
    is_default = True

    def get_pick_counts(self) -> list[int | None]:
        return [self.num_selected]

    def reads_scores(self, round_index: int) -> bool:
        return True

    def get_score_mask(self, selection: Tensor) -> Tensor:
        return ops.ones_like(selection)
