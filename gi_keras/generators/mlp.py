"""The generator of the authors' code."""

from gi_keras.backend.tensors import Shape
from gi_keras.generators.base import GENERATORS
from gi_keras.generators.dense import DenseGenerator
from gi_keras.grouping import Objective


@GENERATORS.register("mlp")
class MLPGenerator(DenseGenerator):
    """Two hidden layers of 100 units: about `100 k d` weights."""

    hidden_units = (100, 100)

    @classmethod
    def is_default(cls, input_shape: Shape, objective: Objective) -> bool:
        return len(input_shape) == 2 and objective == "joint"
