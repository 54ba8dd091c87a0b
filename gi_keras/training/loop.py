"""Minimizes a loss with Adam, in one compiled loop that models of one architecture share.

Keras's optimizers own their state, so a step that uses one is traced again for each model, and
on TensorFlow they have no stateless form. Here all weights and Adam's moments are flat vectors
that the loop receives as arguments, which also makes an update a few operations in total.
"""

import math
from collections.abc import Callable, Hashable, Sequence

import keras
import numpy as np
from keras import ops

from gi_keras.backend import compilation
from gi_keras.backend.tensors import Tensor, compute_gradient
from gi_keras.backend.variables import call_with_values
from gi_keras.data.tables import Table, to_dense
from gi_keras.networks import UsedShapes

# The defaults of `keras.optimizers.Adam`.
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7
_MAX_STEPS_PER_CALL, _MAX_ELEMENTS_PER_CALL = 100, 2**22


def minimize_loss(
    compute_loss: Callable[[Tensor], Tensor],
    key: Hashable,
    variables: Sequence[keras.Variable],
    data: Tensor,
    batch_indices: np.ndarray,
    learning_rates: np.ndarray,
    verbose: bool = False,
    used_shapes: UsedShapes | None = None,
) -> None:
    """Trains `variables` in place.

    Args:
        compute_loss: Maps a batch, in the structure of `data`, to a scalar.
        key: Identifies everything that `compute_loss` depends on, other than `variables`.
        variables: All that `compute_loss` reads. It may assign the non-trainable ones.
        data: A structure of arrays with equally many rows.
        batch_indices: `(steps, batch_size)`, the rows of each step.
        learning_rates: `(steps,)`.
        verbose: Whether to show a progress bar.
        used_shapes: Only these blocks of those weights are trained. The rest is set to zero.
    """
    from tqdm.auto import tqdm

    weights = [variable for variable in variables if variable.trainable]
    state = [variable for variable in variables if not variable.trainable]
    arrays, (step_count, batch_size) = keras.tree.flatten(data), batch_indices.shape
    shapes = [(used_shapes or {}).get(id(weight), tuple(weight.shape)) for weight in weights]
    carry_length = 3 + len(state)

    def run_step(carry: list[Tensor], batch: list[Tensor], step_size: Tensor) -> list[Tensor]:
        parameters, momentum, velocity, *state_values = carry

        def evaluate(parameters: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
            return call_with_values(
                lambda: compute_loss(keras.tree.pack_sequence_as(data, batch)),
                state + weights,
                state_values + _split_parameters(parameters, shapes),
            )

        gradient, updates = compute_gradient(evaluate, parameters)
        momentum += (1 - _BETA_1) * (gradient - momentum)
        velocity += (1 - _BETA_2) * (ops.square(gradient) - velocity)
        parameters -= step_size * momentum / (ops.sqrt(velocity) + _EPSILON)
        state_values = [updates.get(index, value) for index, value in enumerate(state_values)]
        return [parameters, momentum, velocity, *state_values]

    def run_steps(arguments: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], None]:
        count, step_sizes, *batches = arguments[carry_length:]

        def run_iteration(index: Tensor, carry: list[Tensor]) -> list[Tensor]:
            return run_step(carry, [part[index] for part in batches], step_sizes[index])

        return ops.fori_loop(0, count, run_iteration, arguments[:carry_length]), None

    blocks = (
        ops.convert_to_numpy(weight)[*map(slice, shape)]
        for weight, shape in zip(weights, shapes, strict=True)
    )
    parameters = np.concatenate(list(blocks), axis=None)
    moments = [np.zeros_like(parameters)] * 2
    carry = [parameters, *moments, *map(ops.convert_to_numpy, state)]
    iterations = np.arange(1, step_count + 1)
    step_sizes = learning_rates * np.sqrt(1 - _BETA_2**iterations) / (1 - _BETA_1**iterations)
    step_elements = batch_size * sum(math.prod(array.shape[1:]) for array in arrays)
    chunk_length = int(np.clip(_MAX_ELEMENTS_PER_CALL // step_elements, 1, _MAX_STEPS_PER_CALL))
    key = (key, tuple(shapes))

    with tqdm(desc="Training", total=step_count, unit="step", disable=not verbose) as progress:
        for start in range(0, step_count, chunk_length):
            # The last chunk is padded, so that every call has the same shapes.
            steps = np.minimum(start + np.arange(chunk_length), step_count - 1)
            count = min(chunk_length, step_count - start)
            arguments = [*carry, np.int32(count), step_sizes[steps].astype("float32")]
            arguments += [_gather_batches(array, batch_indices[steps]) for array in arrays]
            # XLA gains little on networks this small, and TensorFlow never frees its programs.
            carry, _ = compilation.call_compiled(key, run_steps, arguments, [], use_xla=False)
            progress.update(count)
    values = compilation.to_numpy(_split_parameters(carry[0], shapes) + carry[3:])
    for variable, value in zip(weights + state, values, strict=True):
        padding = [(0, full - used) for full, used in zip(variable.shape, value.shape, strict=True)]
        variable.assign(np.pad(value, padding) if padding else value)


def _gather_batches(array: Table, batch_indices: np.ndarray) -> np.ndarray:
    rows = to_dense(array[batch_indices.ravel()])
    return rows.reshape(*batch_indices.shape, *rows.shape[1:])


def _split_parameters(parameters: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    offsets = np.cumsum([math.prod(shape) for shape in shapes])[:-1].tolist()
    parts = ops.split(parameters, offsets)
    return [ops.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
