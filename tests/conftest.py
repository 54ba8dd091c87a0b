import os
from functools import partialmethod

os.environ["NO_GCE_CHECK"] = "true"
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The test processes already occupy the cores, so more threads would only contend for them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# The models are so small that compiling them takes longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")

import keras
import pytest
from hypothesis import settings

import gi_keras as gi

settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Two virtual devices, to test distribution without hardware.
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )

    # Destroying an iterator can block until tf.data's autotuning thread next wakes, which takes up
    # to the iterator's lifetime so far. Keras creates the options of its array datasets this way.
    def create_options(options_class=tf.data.Options):
        options = options_class()
        options.autotune.enabled = False
        return options

    tf.data.Options = create_options
else:
    import jax

    jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(autouse=True)
def _reset_global_state():
    keras.utils.set_random_seed(0)
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.fixture(autouse=True)
def _skip_pretraining(request, monkeypatch):
    """Keeps a short `fit` on a table short, unless the test is marked `pretraining`."""
    if not request.node.get_closest_marker("pretraining"):
        monkeypatch.setattr(gi.GIModel, "pretrain", lambda *args, **kwargs: 0)


@pytest.fixture
def _disable_xla(monkeypatch):
    """Spares an example its XLA compilations, which take longer than one epoch."""
    compile_without_xla = partialmethod(gi.GIModel.compile, jit_compile=False)
    monkeypatch.setattr(gi.GIModel, "compile", compile_without_xla)
