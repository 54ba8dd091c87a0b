"""What XLA is asked to compute under mixed precision, whatever the device makes of it."""

import re

import keras
import numpy as np
import pytest
from support import XLA, build_head, build_model, tensorflow_only


@tensorflow_only
@pytest.mark.parametrize("generator", ["dense", "mlp"])
@pytest.mark.parametrize(("policy", "low"), [("mixed_float16", "f16"), ("mixed_bfloat16", "bf16")])
@pytest.mark.slow
def test_the_generators_products_are_in_the_low_precision(generator, policy, low):
    import tensorflow as tf

    keras.mixed_precision.set_global_policy(policy)
    model = build_model(7, predictor=build_head(), mode=XLA, generator=generator, objective="joint")
    batch = tf.zeros((16, 11)), tf.constant(np.arange(16) % 2)
    model.build((None, 11))
    model.optimizer.build(model.trainable_weights)
    step = tf.function(model.train_step, jit_compile=True)
    hlo = step.experimental_get_compiler_ir(batch)(stage="hlo")
    # Only the generator has 100 hidden units, or 7 x 11 logits.
    types = re.findall(r"= (\w+)\[\d+,(?:100|77)\]\S* dot\(", hlo)
    assert len(types) == {"dense": 2, "mlp": 8}[generator]  # Forward, and both gradients.
    assert set(types) == {low}
