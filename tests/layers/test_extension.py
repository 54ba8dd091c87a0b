"""A new generator or selection policy takes one registered class, and no other change."""

import keras
import numpy as np
import pytest
from keras import ops
from support import build_model, generate_modules

import gi_keras as gi
from gi_keras.generators.base import GENERATORS
from gi_keras.generators.mixture import MixtureGenerator
from gi_keras.generators.network import NetworkGenerator
from gi_keras.ops import encode_top_k
from gi_keras.registry import Registry, import_submodules
from gi_keras.selectors.base import POLICIES, SelectionPolicy, TrainingSelection

X, _, FACTORS = generate_modules(40, d=7)
Y = FACTORS[:, 0] > 0


class SignGenerator(NetworkGenerator):
    """Group 1 holds the features above the mean."""

    def build_network(self, input_shape):
        self.gain = self.add_weight((), "ones")

    def compute_logits(self, x, present, training):
        return self.gain * ops.stack([-x, x], axis=1)


class ReversedMixture(MixtureGenerator):
    def adapt(self, x, y, num_selected):
        super().adapt(x[::-1], None, num_selected)


class LargestGroupPolicy(SelectionPolicy):
    objective = "faithful"

    def build(self, shape):
        return []

    def select(self, summary):
        return ops.sum(encode_top_k(summary.sizes, self.num_selected), axis=1)

    def select_relaxed(self, summary):
        return TrainingSelection(self.select(summary))


@pytest.fixture(autouse=True)
def _register_classes(monkeypatch):
    monkeypatch.setitem(GENERATORS, "sign", SignGenerator)
    monkeypatch.setitem(GENERATORS, "reversed", ReversedMixture)
    monkeypatch.setitem(POLICIES, "largest", LargestGroupPolicy)


@pytest.mark.parametrize("generator", ["sign", "reversed"])
def test_registered_classes_train_save_and_explain(generator, tmp_path):
    model = build_model(generator=generator, policy="largest")
    model.fit(X, Y, batch_size=40, verbose=0)
    assert model.can_encode_once() == (generator == "reversed")
    model.save(tmp_path / "model.keras")
    explanation = gi.load_model(tmp_path / "model.keras").explain(X)
    assert (explanation.mask.sum(axis=1) >= 4).all()
    np.testing.assert_allclose(explanation.predictions, model.explain(X).predictions, atol=1e-6)
    if generator == "sign":
        np.testing.assert_array_equal(explanation.groups, X.mean() < X)


def test_a_policy_that_reads_unselected_values_is_refused_under_the_faithful_objective():
    with pytest.raises(ValueError, match="policy='joint', objective='faithful'"):
        gi.GroupBottleneck(2, policy="joint")(keras.Input((4, 4, 1)))


def test_a_new_file_in_a_package_registers_itself(tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "new.py").write_text(
        "from gi_keras.selectors.base import POLICIES\nPOLICIES.register('new')(object)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("gi_keras.selectors.base.POLICIES", registry := Registry())
    import_submodules("plugins", [str(tmp_path / "plugins")])
    assert registry == {"new": object}
    with pytest.raises(ValueError, match="already registered"):
        registry.register("new")(int)
