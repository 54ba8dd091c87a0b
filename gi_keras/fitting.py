"""Adapts and trains a `GIModel` for a number of steps, on validated rows."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
import scipy.sparse

from gi_keras.backend.tensors import Tensor, is_tensorflow
from gi_keras.data.arguments import Config
from gi_keras.data.arrays import count_rows, take_rows
from gi_keras.data.sampling import sample_rows
from gi_keras.data.tables import to_dense
from gi_keras.data.validation import Rows
from gi_keras.model import GIModel
from gi_keras.training import batches, default_fit

_MAX_STEPS_PER_EXECUTION = 50


@contextmanager
def seed_initializers(seed: int) -> Iterator[None]:
    """Seeds the layers created inside the block, and then restores the global random state."""
    state = random.getstate()  # Keras draws its seeds from `random`.
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def compile_model(model: GIModel, **compile_arguments: object) -> None:
    # TensorFlow never frees what XLA has compiled, about 50 MB per model.
    model.compile(**compile_arguments | {"jit_compile": not is_tensorflow()})


def fit_with_adam(
    model: GIModel, rows: Rows, loss: str, steps: int, seed: int, verbose: bool
) -> None:
    """Compiles an adapted model of default parts, and trains it. See `train_with_adam`."""
    schedule = keras.optimizers.schedules.CosineDecay(batches.LEARNING_RATE, steps)
    compile_model(model, optimizer=keras.optimizers.Adam(schedule), loss=loss)
    default_fit.train_with_adam(model, rows, loss, steps, seed, verbose)
    # The loop has its own Adam state. Loading a model expects that of its optimizer to exist.
    model.optimizer.build(model.trainable_variables)


def fit_with_optimizer(
    model: GIModel, rows: Rows, steps: int, seed: int, compile_config: Config
) -> None:
    """Trains any model through Keras's `fit`, with the optimizer and loss in `compile_config`.

    `steps` includes those of the default training, with which a short `fit` starts.
    """
    # TensorFlow warns of retracing if new functions are each called only a few times.
    steps_per_execution = int(np.clip(steps // 10, 1, _MAX_STEPS_PER_EXECUTION))
    compile_arguments = keras.saving.deserialize_keras_object(compile_config)
    compile_model(model, **compile_arguments | {"steps_per_execution": steps_per_execution})
    sample = sample_rows([rows], model.feature_names)
    model.adapt_to_sample(sample)
    if (steps := steps - model.pretrain(sample, verbose=False)) <= 0:
        return
    data, batch_size = default_fit.prepare_rows(model, rows)
    batch_indices = batches.draw_batch_indices(count_rows(data), (steps, batch_size), seed)
    stream = _create_stream(data, batch_indices)
    keras.Model.fit(model, stream, steps_per_epoch=steps, shuffle=False, verbose=0)


def _create_stream(data: tuple[Tensor, ...], batch_indices: np.ndarray) -> Tensor:
    """Returns a stream with one dense batch of `data` for each row of `batch_indices`."""
    if not is_tensorflow() or scipy.sparse.issparse(data[0]):
        # Keras warns of int64 batches on JAX, which uses 32 bits. Its own conversion is silent.
        def convert(array: Tensor) -> np.ndarray:
            return keras.ops.convert_to_numpy(keras.ops.array(to_dense(array)))

        return (keras.tree.map_structure(convert, take_rows(data, i)) for i in batch_indices)
    import tensorflow as tf

    # Given a generator, TensorFlow makes `malloc` return freed memory immediately, for the rest
    # of the process. The resulting page faults make a fit 50% slower.
    tensors = keras.tree.map_structure(tf.constant, data)
    dataset = tf.data.Dataset.from_tensor_slices(batch_indices).map(
        lambda indices: keras.tree.map_structure(lambda part: tf.gather(part, indices), tensors)
    )
    # With autotuning, destroying the iterator can block for as long as the fit took.
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
