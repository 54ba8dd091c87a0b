import tracemalloc

import numpy as np
import pytest
from support import GRAPH, build_head, build_model, generate_bars, randomize_weights

import gi_keras as gi


@pytest.mark.parametrize("shape", [(7,), (7, 2), (4, 5, 3), (3, 3, 3, 1)])
def test_the_fields_agree_with_each_other_and_with_predict(shape):
    x = np.random.default_rng(0).random((9, *shape), dtype="float32")
    model = build_model(3, 2, generator="mlp")
    model.build(x.shape)
    randomize_weights(model.selector)
    explanation = gi.explain(model, x, batch_size=4)

    assert (
        explanation.groups.shape
        == explanation.mask.shape
        == explanation.reconstruction.shape
        == x.shape
    )
    assert explanation.values.shape == (9, 3, *shape[1:][-1:])
    assert (explanation.groups.dtype.kind, explanation.mask.dtype, explanation.selected.dtype) == (
        "i",
        bool,
        bool,
    )
    np.testing.assert_array_equal(explanation.regime, np.zeros(9))
    np.testing.assert_array_equal(explanation.selected.sum(axis=1), 2)
    np.testing.assert_allclose(explanation.predictions, model.predict(x, verbose=0), atol=1e-5)
    for row in range(9):
        groups = explanation.groups[row] if len(shape) == 1 else explanation.groups[row][..., 0]
        np.testing.assert_array_equal(
            explanation.mask[row], explanation.selected[row][explanation.groups[row]]
        )
        np.testing.assert_allclose(
            explanation.reconstruction[row], explanation.values[row][groups], 1e-6
        )


def test_explain_follows_further_training():
    x, y, _ = generate_bars(64)
    model = build_model(predictor=build_head())
    before = model.explain(x).predictions
    model.fit(x, y, verbose=0)
    after = model.explain(x).predictions
    assert not np.allclose(before, after)
    np.testing.assert_allclose(after, model.predict(x, verbose=0), atol=1e-5)


@pytest.mark.slow
def test_a_million_rows_need_the_output_and_little_more():
    x = np.random.default_rng(0).random((1_000_000, 8), dtype="float32")
    model = build_model(8, 2, predictor=build_head(), generator="dense", mode=GRAPH)
    model.explain(x[:10_000], batch_size=10_000)
    tracemalloc.start()
    explanation = model.explain(x, batch_size=10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    output = sum(part.nbytes for part in vars(explanation).values() if isinstance(part, np.ndarray))
    assert peak < 1.1 * output
