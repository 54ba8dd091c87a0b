"""The generator for tables."""

from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
from keras import ops

from gi_keras.backend.tensors import Shape, Tensor
from gi_keras.backend.variables import BooleanVariable
from gi_keras.data.tables import Table
from gi_keras.generators.base import GENERATORS, FrozenGenerator
from gi_keras.grouping import Encoding, FrozenEncoding, Objective
from gi_keras.ops import compute_group_sizes, compute_group_sums
from gi_keras.partitions import MAX_REGIMES, TablePartitions, get_weight_shapes

# Format 0.1 ends after this many weights.
_FIRST_FORMAT_WEIGHT_COUNT = 15


@GENERATORS.register("mixture")
class MixtureGenerator(FrozenGenerator):
    """A few partitions, shared by all rows. Each row follows the one with the highest likelihood.

    Features are standardized and have signed weights, so they may have any units and correlate
    negatively with their group. It has about `64 d` weights, for any `k`: see `TablePartitions`.
    """

    has_partitions = True

    @classmethod
    def is_default(cls, input_shape: Shape, objective: Objective) -> bool:
        return len(input_shape) == 2 and objective == "faithful"

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2:
            raise ValueError(
                'The "mixture" generator needs a table, (batch, features). '
                f"Received: input_shape={input_shape}"
            )
        self.adapted = BooleanVariable("adapted")
        self.state = SimpleNamespace()
        for name, shape in get_weight_shapes(input_shape[1], self.num_groups).items():
            weight = self.add_weight(
                shape, "zeros", "float32", trainable=False, autocast=False, name=name
            )
            setattr(self.state, name, weight)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        """Sets the weights that a file of format 0.1 lacks to zero, which turns them off."""
        if len(store.keys()) == _FIRST_FORMAT_WEIGHT_COUNT:
            store = {
                str(index): store[str(index)]
                if index < _FIRST_FORMAT_WEIGHT_COUNT
                else np.zeros(weight.shape, "float32")
                for index, weight in enumerate(self.weights)
            }
        super().load_own_variables(store)

    @property
    def is_adapted(self) -> bool:
        return self.adapted.is_true

    def get_adapted_weights(self) -> list[Tensor]:
        return self.weights

    def adapt(self, x: Table, y: np.ndarray | None, num_selected: int | None) -> None:
        from gi_keras.clustering.table import PreparedTable  # Deferred: it imports scikit-learn.

        self.assign_partitions(PreparedTable(x, y).cluster(self.num_groups, num_selected))

    def assign_partitions(self, partitions: TablePartitions) -> None:
        for name, weight in vars(self.state).items():
            weight.assign(getattr(partitions, name))
        self.adapted.assign(1.0)

    def read_partitions(self) -> TablePartitions:
        weights = vars(self.state).items()
        return TablePartitions(**{name: ops.convert_to_numpy(weight) for name, weight in weights})

    def encode(self, x: Tensor, present: Tensor = None) -> Encoding:
        state = self.state
        u = ops.cond(
            state.is_counts > 0,
            # The floor on the scale matters only where this branch's result is discarded.
            lambda: (ops.log1p(ops.relu(x)) - state.log_mean) / ops.maximum(state.log_scale, 1e-9),
            lambda: (x - state.mean) / state.scale,
        )
        constant_u = ops.stop_gradient(u)
        regime = ops.cond(
            state.route_count > 1,
            lambda: self._assign_regimes(constant_u),
            lambda: ops.zeros_like(constant_u[:, 0], "int32"),
        )

        def gather(by_regime: Tensor) -> Tensor:
            return ops.take(by_regime, regime, axis=0)

        partitions = ops.cast(state.groups, "int32")
        groups = gather(partitions)
        terms = (u - gather(state.centre)) * gather(state.pooling)
        values = compute_group_sums(groups, terms[..., None], self.num_groups)
        low, high = (gather(state.salience_bounds[:, side]) for side in (0, 1))
        is_extreme = (values[..., 0] < low) | (values[..., 0] > high)
        return FrozenEncoding(
            objective=self.context.objective,
            inputs=ops.stop_gradient(x),
            groups=groups,
            values=values,
            scores=values,
            sizes=gather(compute_group_sizes(partitions, self.num_groups) * (1 - state.unassigned)),
            salience=ops.cast(is_extreme & (high > 0), "float32"),
            relevant=gather(state.relevant),
            chance_gain=gather(state.chance_gain)[:, None],
            regime=ops.one_hot(regime, MAX_REGIMES, dtype="float32"),
            centre=gather(state.mean + state.scale * state.centre)[..., None],
            loading=gather(state.scale * state.loading)[..., None],
            scale=ops.reshape(state.scale, (1, -1, 1)),
            fill=ops.reshape(state.mean, (1, -1, 1)),
        )

    def compute_noise_scale(self, encoding: Encoding) -> Tensor:
        return ops.matmul(encoding.regime, self.state.noise)

    def _assign_regimes(self, u: Tensor) -> Tensor:
        """Returns the argmax of the routes' log densities, computed as matrix products."""
        state = self.state
        membership = ops.one_hot(
            ops.cast(state.route_groups, "int32"), self.num_groups, dtype="float32"
        )
        pooling = membership * state.route_pooling[..., None]
        centre, precision = state.route_centre, state.route_precision
        factors = ops.einsum("bd,rdk->brk", u, pooling) - ops.einsum("rd,rdk->rk", centre, pooling)
        distance = (
            ops.einsum("bd,rd->br", ops.square(u), precision)
            - 2 * ops.einsum("bd,rd->br", u, precision * centre)
            + ops.sum(precision * ops.square(centre), axis=1)
        )
        log_density = state.route_bias - (distance - ops.sum(ops.square(factors), axis=2)) / 2
        is_used = ops.arange(MAX_REGIMES, dtype="float32") < state.route_count
        return ops.cast(ops.argmax(ops.where(is_used, log_density, -np.inf), axis=1), "int32")

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        b, d, k = input_shape[0], input_shape[1], self.num_groups
        return FrozenEncoding(
            objective=self.context.objective,
            inputs=(b, d),
            groups=(b, d),
            values=(b, k, 1),
            scores=(b, k, 1),
            sizes=(b, k),
            salience=(b, k),
            relevant=(b, k),
            chance_gain=(b, 1),
            regime=(b, MAX_REGIMES),
            centre=(b, d, 1),
            loading=(b, d, 1),
            scale=(1, d, 1),
            fill=(1, d, 1),
        ).to_grouping()
