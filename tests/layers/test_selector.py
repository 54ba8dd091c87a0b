import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FixedGroups, build_head, randomize_weights, to_numpy

import gi_keras as gi


@pytest.mark.parametrize("objective", ["faithful", "joint"])
@pytest.mark.parametrize("m", [1, 3, 5])
def test_tied_groups_give_exactly_m_and_the_same_ones_eager_and_compiled(objective, m):
    x, generator = np.ones((2, 5), "float32"), FixedGroups(range(5), 5)
    inputs = keras.Input((5,))
    model = keras.Model(
        inputs, gi.GroupSelector(m)(gi.GroupEncoder(5, generator, objective)(inputs))
    )
    expected = np.tile(np.arange(5) < m, (2, 1))
    np.testing.assert_array_equal(to_numpy(model(x)), expected)
    model.compile(jit_compile=True)
    np.testing.assert_array_equal(model.predict(x, verbose=0), expected)


def test_m_groups_are_selected_even_when_fewer_have_features():
    grouping = gi.GroupEncoder(4, FixedGroups([3, 3, 3, 3], 4))(np.ones((1, 4)))
    np.testing.assert_array_equal(to_numpy(gi.GroupSelector(3)(grouping)), [[1, 1, 0, 1]])


def resample_unselected(objective, groups, num_selected, seed):
    """The selections and predictions before and after the unselected features are redrawn."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(32, len(groups))).astype("float32")
    model = gi.GIModel(
        4,
        num_selected,
        predictor=build_head(),
        generator=FixedGroups(groups, 4),
        objective=objective,
    )
    model.compile(run_eagerly=True)
    model.build(x.shape)
    randomize_weights(model, seed)
    before = model.explain(x)
    after = model.explain(np.where(before.mask, x, rng.normal(scale=100, size=x.shape)))
    return [np.c_[explanation.selected, explanation.predictions] for explanation in (before, after)]


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=9),
    st.sampled_from([None, 1, 2, 3]),
    st.integers(0, 1000),
)
def test_unselected_values_change_neither_selection_nor_prediction(groups, num_selected, seed):
    np.testing.assert_array_equal(*resample_unselected("faithful", groups, num_selected, seed))


def test_under_the_joint_objective_they_do():
    before, after = resample_unselected("joint", [0, 1, 2, 3], 2, seed=0)
    assert (before != after).any()
