"""Access to Keras models, and corrections to Keras's training loop."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras

from gi_keras.backend import distribution
from gi_keras.backend.tensors import Tensor, is_tensorflow


def flatten_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns `layer` and all its sublayers, at any depth."""
    # Private API: only a `Model` has a public `layers`, and that does not recurse.
    return layer._flatten_layers()


def is_validation_call(arguments: Mapping[str, object]) -> bool:
    """Returns whether `fit` passed these `arguments` to `evaluate`, for its validation data."""
    # Private API: this keyword is all that distinguishes that call from a user's.
    return bool(arguments.get("_use_cached_eval_dataset"))


@dataclass
class ForwardCache[Result]:
    """Carries intermediate tensors from `call` to `compute_loss`.

    Keras passes only the outputs between the two, and would track a plain attribute as state.
    """

    result: Result | None = None

    def pop(self) -> Result | None:
        result, self.result = self.result, None
        return result


class PatchedModel(keras.Model):
    """A `keras.Model` that uses XLA on a CPU, trains across workers, and survives errors on JAX."""

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.compile`, but `jit_compile="auto"` means XLA on a CPU too."""
        arguments = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        with warnings.catch_warnings():
            if arguments.get("jit_compile", "auto") == "auto" and not arguments.get("run_eagerly"):
                arguments["jit_compile"] = True
                # Keras disables XLA where it cannot run, and warns.
                warnings.filterwarnings("ignore", ".*jit_compile=True")
            super().compile(**arguments)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def make_train_function(self, force: bool = False) -> None:
        # TensorFlow traces a function twice if the first trace creates variables.
        if self.built and self.optimizer is not None and not self.optimizer.built:
            with distribution.get_strategy_scope(self):
                self.optimizer.build(self.trainable_variables)
        super().make_train_function(force)

    def train_step(self, *args: Tensor) -> Tensor:
        if not is_tensorflow():
            return super().train_step(*args)
        import tensorflow as tf

        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(*args)
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred, sample_weight)
            scaled_loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            gradients = tape.gradient(scaled_loss, weights)
            # The selection loss reads weights on paths that their own gradients do not depend
            # on. Without XLA, an update could run before such a read.
            with tf.control_dependencies([loss]):
                self.optimizer.apply(gradients, weights)
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss * distribution.get_replica_count(), tf.shape(y_pred)[0])
        return distribution.make_logs_reducible(self.compute_metrics(x, y, y_pred, sample_weight))

    def test_step(self, *args: Tensor) -> Tensor:
        return distribution.make_logs_reducible(super().test_step(*args))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._synchronize_on_exit():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._synchronize_on_exit():
            return super().predict(*args, **kwargs)

    @contextmanager
    def _synchronize_on_exit(self) -> Iterator[None]:
        """On JAX each step consumes the weights. After an error, only `fit` restores them."""
        try:
            yield
        finally:
            if not is_tensorflow():
                self.state_sync()  # Private API: undocumented, and defined on JAX alone.

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Private API: on TensorFlow, Keras averages the first batch over the replicas here.

        That fails across workers and on boolean labels, and `fit` has built the model already.
        """
        if not is_tensorflow():
            super()._maybe_symbolic_build(*args, **kwargs)

    def _purge_model_variables(self, *args: Any, **kwargs: Any) -> None:
        """Private API: on JAX, Keras empties the weights here, so an error would lose them."""
        self._jax_state = None
