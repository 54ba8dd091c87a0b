"""Contributions are Shapley values of the selected groups, for any model."""

import itertools
import pickle

import keras
import numpy as np
import pytest
from support import (
    FixedGroups,
    build_head,
    build_model,
    generate_bars,
    generate_modules,
    randomize_weights,
    to_numpy,
)

import gi_keras as gi
from gi_keras.explanation.contributions import LazyContributions


def assert_additive(explanation):
    parts = explanation.contributions, explanation.baseline, explanation.predictions
    for contributions, baseline, predictions in zip(*map(keras.tree.flatten, parts), strict=True):
        total = baseline + contributions.sum(axis=1)
        np.testing.assert_allclose(total, predictions.reshape(total.shape), atol=1e-4)
        assert not contributions[~explanation.selected].any()
        assert np.abs(contributions).max() > 1e-4


def compute_game_contributions(selected, compute_value):
    def predict(rows, subsets):
        return compute_value(subsets)[:, None]

    return LazyContributions(predict, np.arange(len(selected)), selected, True).results[0][..., 0]


def test_contributions_equal_the_mean_gain_over_all_orders():
    kernel = np.random.default_rng(0).normal(size=(6, 4))
    selected = np.array([[1, 0, 1, 1, 1, 1], [0, 1, 0, 0, 1, 0], [0] * 6], bool)

    def compute_value(subsets):
        return np.tanh(subsets @ kernel).prod(axis=1)

    expected = np.zeros(selected.shape)
    for row, mask in enumerate(selected):
        orders = list(itertools.permutations(np.flatnonzero(mask)))
        for order in map(list, orders):
            prefixes = np.vstack([np.zeros(6), np.eye(6)[order]]).cumsum(axis=0)
            expected[row, order] += np.diff(compute_value(prefixes)) / len(orders)
    np.testing.assert_allclose(
        compute_game_contributions(selected, compute_value), expected, atol=1e-6
    )


def test_sampled_orders_are_exact_for_pairwise_interactions():
    pairs = np.triu(np.random.default_rng(0).normal(size=(30, 30)))
    actual = compute_game_contributions(
        np.ones((1, 30), bool), lambda s: (s @ pairs * s).sum(axis=1)
    )
    np.testing.assert_allclose(actual[0], (pairs + pairs.T).sum(axis=1) / 2, atol=1e-4)


def test_a_linear_predictor_gives_each_feature_its_coefficient_times_its_deviation():
    x = np.random.default_rng(0).normal(5, 2, (50, 3)).astype("float32")
    model = gi.GIModel(3, 3, predictor=(head := build_head(units=1, activation=None)))
    model.adapt(x)
    explanation = model.explain(x)
    expected = (x - x.mean(axis=0)) * to_numpy(head.weights[0])[:, 0]
    actual = explanation.contributions[:, explanation.groups[0], 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def build_image_model():
    model = build_model(3, 2)
    model.build((None, 6, 6, 1))
    return model, generate_bars(5)[0]


def build_grouping_only_model():
    model = gi.GIModel(3, reconstruction=keras.layers.Dense(24, "tanh"))
    model.adapt(x := generate_modules(50)[0])
    return model, x


def build_two_output_model():
    inputs = [keras.Input((6,)), keras.Input((1,))]
    bottleneck = gi.GroupBottleneck(3, 2, generator=FixedGroups(np.arange(6) % 3, 3))
    hidden = keras.layers.Concatenate()([bottleneck(inputs[0]), inputs[1]])
    outputs = {"a": keras.layers.Dense(2, "tanh")(hidden), "b": keras.layers.Dense(1)(hidden)}
    return keras.Model(inputs, outputs), [
        np.random.default_rng(0).normal(size=(5, d)) for d in (6, 1)
    ]


@pytest.mark.parametrize(
    "build", [build_image_model, build_grouping_only_model, build_two_output_model]
)
def test_contributions_add_up_to_the_predictions(build):
    model, x = build()
    randomize_weights(model)
    assert_additive(gi.explain(model, x))


@pytest.mark.parametrize("has_own_predictor", [False, True])
def test_lazy_fields_are_those_of_the_time_of_explain(has_own_predictor):
    x, _, factors = generate_modules(200, regimes=2)
    model = build_model(3, 2, **({"predictor": build_head()} if has_own_predictor else {}))
    model.adapt(x, y := (factors[:, 0] > 0) * 1)
    randomize_weights(model)
    expected, explanation = pickle.loads(pickle.dumps(model.explain(x))), model.explain(x)
    assert not {"groups", "mask", "reconstruction"} & set(vars(explanation))
    assert "results" not in vars(explanation.attribution)
    model.fit(x, y, batch_size=200, verbose=0)
    model.adapt(x[:, ::-1])
    x[:] = 0
    for name in ("inputs", "groups", "mask", "reconstruction", "contributions", "baseline"):
        np.testing.assert_allclose(
            getattr(explanation[5:9], name), getattr(expected, name)[5:9], atol=1e-6
        )
    assert_additive(explanation)
    frame = explanation[3].to_frame()
    contributions = explanation.contributions[3, :, explanation.predictions[3].argmax()]
    np.testing.assert_allclose(frame["contribution"], contributions[frame["group"]], atol=1e-6)


def test_a_table_reconstruction_comes_from_the_users_network():
    model, x = build_grouping_only_model()
    explanation = model.explain(x)
    np.testing.assert_allclose(explanation.reconstruction, explanation.predictions, atol=1e-6)
