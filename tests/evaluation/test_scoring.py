import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import r2_score

import gi_keras as gi
from gi_keras.evaluation import scoring
from gi_keras.evaluation.scoring import (
    Score,
    Task,
    assign_folds,
    compute_accuracy,
    compute_r_squared,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("fold_count", [2, 3])
@pytest.mark.parametrize(
    "class_sizes",
    [[30, 60], [20, 7, 2, 1], [2] * 13, [1] * 25, [13]],
    ids=["large", "some-small", "all-small", "singletons", "one-class"],
)
def test_stratified_folds_are_balanced_overall_and_per_class(class_sizes, fold_count):
    strata = np.random.default_rng(0).permutation(np.arange(len(class_sizes)).repeat(class_sizes))
    folds = assign_folds(len(strata), fold_count, 0, strata)
    counts = np.zeros((len(class_sizes), fold_count), int)
    np.add.at(counts, (strata, folds), 1)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1


def test_unstratified_folds_are_balanced():
    assert np.bincount(assign_folds(100, 3, 0)).tolist() == [34, 33, 33]


@pytest.mark.parametrize("strata", [None, np.arange(300) // 150])
def test_folds_are_shuffled_by_seed(strata):
    folds = assign_folds(300, 3, 0, strata)
    assert set(folds[:30]) == {0, 1, 2}
    np.testing.assert_array_equal(folds, assign_folds(300, 3, 0, strata))
    assert (folds != assign_folds(300, 3, 1, strata)).mean() > 0.5


@pytest.mark.parametrize(
    ("correct_count", "expected"),
    [(50, (0.5, 0.4038, 0.5962)), (80, (0.8, 0.7112, 0.8666)), (100, (1, 0.9630, 1))],
)
def test_accuracy_has_the_wilson_interval(correct_count, expected):
    score = compute_accuracy(np.ones(100), np.arange(100) < correct_count)
    assert score == pytest.approx(expected, abs=1e-4)


def test_r_squared_interval_matches_the_asymptotic_interval():
    predictions, noise = np.random.default_rng(0).normal(size=(2, 4000))
    y = 2 * predictions + noise
    score = compute_r_squared(y, 2 * predictions)
    assert score.value == pytest.approx(r2_score(y, 2 * predictions))
    # For normal data, the standard error of R2 is 2 * sqrt(R2) * (1 - R2) / sqrt(n). R2 is 0.8.
    margin = 1.96 * 2 * np.sqrt(0.8) * 0.2 / np.sqrt(4000)
    assert score.value - score.low == pytest.approx(margin, rel=0.15)
    assert score.high - score.value == pytest.approx(margin, rel=0.15)


def test_perfect_predictions_have_r_squared_one():
    assert compute_r_squared(np.arange(20.0), np.arange(20.0)) == (1, 1, 1)


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_r_squared_interval_excludes_constant_resamples(constant):
    y = np.append(np.full(11, constant), 1)  # 35% of the resamples omit the last row.
    score = compute_r_squared(y, y + 0.05)
    assert 0.9 < score.low <= score.high < 1


def test_bootstrap_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BATCH_ELEMENTS", 50_000)
    y = np.random.default_rng(0).normal(size=5000)
    tracemalloc.start()
    try:
        compute_r_squared(y, 0.5 * y)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10e6  # One array of all resamples takes 40 MB.


def test_beats_requires_disjoint_intervals():
    assert Score(0.8, 0.7, 0.9).beats(Score(0.5, 0.4, 0.6))
    assert not Score(0.8, 0.6, 0.9).beats(Score(0.5, 0.4, 0.6))


def test_baseline_is_the_majority_class_or_the_mean():
    assert Task(np.array([0, 2, 2, 2]), is_classification=True).score_baseline().value == 0.75
    baseline = Task(np.arange(50.0) ** 2, is_classification=False).score_baseline()
    assert baseline.value == pytest.approx(0)


@pytest.mark.parametrize(
    ("y", "output_count", "targets", "metric"),
    [
        ([0, 1, 1], 1, [0, 1, 1], "accuracy"),
        ([0.5, 1, 2], 1, [0.5, 1, 2], "R2"),
        ([2, 0, 1], 3, [2, 0, 1], "accuracy"),
        ([[0, 1], [1, 0]], 2, [1, 0], "accuracy"),
    ],
)
def test_task_is_inferred_from_labels_and_outputs(y, output_count, targets, metric):
    task = Task.from_model(None, np.array(y), np.zeros((1, output_count)))
    assert (task.targets.tolist(), task.metric) == (targets, metric)


def test_task_follows_the_estimator_type():
    assert Task.from_model(gi.GIRegressor(), np.array([0, 1]), np.zeros((1, 1))).metric == "R2"
    classifier = gi.GIClassifier()
    classifier.classes_ = np.array(["a", "b"])
    task = Task.from_model(classifier, np.array(["b", "a"]), np.zeros((1, 2)))
    assert task.targets.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"model\.classes_"):
        Task.from_model(classifier, np.array(["c"]), np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("outputs", "is_classification", "expected"),
    [
        ([[0.2, 0.8], [0.6, 0.4]], True, [1, 0]),
        ([[0.3], [0.7]], True, [0, 1]),
        ([[0.3], [-2.0]], True, [1, 0]),
        ([[0.3], [-2.0]], False, [0.3, -2.0]),
    ],
    ids=["softmax", "sigmoid", "logits", "regression"],
)
def test_decode_outputs(outputs, is_classification, expected):
    assert (
        Task(np.zeros(2), is_classification).decode_outputs(np.array(outputs)).tolist() == expected
    )
