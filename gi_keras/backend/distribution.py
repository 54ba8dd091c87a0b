"""`tf.distribute`. JAX shards one program, so it always has one replica."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import keras
from keras import ops

from gi_keras.backend.tensors import Tensor, is_tensorflow

if TYPE_CHECKING:
    import tensorflow as tf


def get_replica_count() -> int:
    """Returns the number of replicas whose gradients are summed."""
    return _get_current_strategy().num_replicas_in_sync if is_tensorflow() else 1


def get_replica_index() -> Tensor:
    if get_replica_count() == 1:
        return 0
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return 0 if context is None else context.replica_id_in_sync_group


def get_strategy_scope(model: keras.Model) -> AbstractContextManager[object]:
    """Returns the scope in which `model` was constructed, and must create its weights."""
    return model.distribute_strategy.scope() if _has_strategy(model) else nullcontext()


def broadcast_weights(model: keras.Model, weights: list[keras.Variable]) -> None:
    """Copies the first worker's `weights` to all, after each has set them from its own rows."""
    if not (_has_strategy(model) and _is_multi_worker(model.distribute_strategy)):
        return
    import tensorflow as tf

    strategy = model.distribute_strategy
    weights = [weight for weight in weights if weight.dtype == "float32"]

    def gather_first_values() -> list[Tensor]:
        is_first = ops.cast(ops.equal(get_replica_index(), 0), "float32")
        local_values = [is_first * weight.value for weight in weights]
        return tf.distribute.get_replica_context().all_reduce("SUM", local_values)

    values = strategy.experimental_local_results(strategy.run(tf.function(gather_first_values)))[0]
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)


def make_logs_reducible(logs: Tensor) -> Tensor:
    """Adds an axis to each log value, since Keras averages across workers along axis 0."""
    if get_replica_count() == 1 or not _is_multi_worker(_get_current_strategy()):
        return logs
    return {name: ops.expand_dims(value, 0) for name, value in logs.items()}


def _get_current_strategy() -> tf.distribute.Strategy:
    import tensorflow as tf

    return tf.distribute.get_strategy()


def _has_strategy(model: keras.Model) -> bool:
    # Private API: the public `distribute_strategy` falls back to the default strategy.
    return getattr(model, "_distribute_strategy", None) is not None


def _is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    # Private API: no public attribute covers every strategy. Keras reads the same one.
    return strategy.extended._in_multi_worker_mode()
