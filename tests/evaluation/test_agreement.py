import numpy as np
import pytest
from explanation_support import build_explanation

from gi_keras.evaluation.resampling.agreement import (
    RunStatistics,
    build_agreement_table,
    compute_co_membership_correlation,
)

GROUPS = np.arange(12) // 4
REFERENCE = build_explanation(np.zeros((2, 12)), GROUPS)


def build_run(groups=GROUPS, z_scores=5.0, selection_rates=0.0):
    return RunStatistics(groups, np.full(12, z_scores), np.full(12, selection_rates))


def build_sorted_table(runs, beats_chance=True):
    return build_agreement_table(REFERENCE, runs, beats_chance).sort_index()


def test_co_membership_correlation_is_one_for_relabeled_groups_and_zero_for_a_singleton():
    groups = np.array([0, 0, 1, 1, 1, 2])
    correlation = compute_co_membership_correlation(groups, (groups + 1) % 3, np.ones(6), 3)
    np.testing.assert_allclose(correlation, [1, 1, 1, 1, 1, 0])


def test_co_membership_correlation_is_the_weighted_pearson_correlation():
    rng = np.random.default_rng(0)
    (first, second), weights = rng.integers(3, size=(2, 30)), rng.uniform(0.1, 2, 30)
    for feature, actual in enumerate(compute_co_membership_correlation(first, second, weights, 3)):
        indicators = np.delete([first == first[feature], second == second[feature]], feature, 1)
        covariance = np.cov(indicators, aweights=np.delete(weights, feature))
        assert actual == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def test_co_membership_correlation_is_near_zero_for_random_unbalanced_groups():
    first, second = np.random.default_rng(0).choice(2, size=(2, 5000), p=[0.9, 0.1])
    assert np.abs(compute_co_membership_correlation(first, second, np.ones(5000), 2)).max() < 0.05


def test_z_scores_separate_members_of_either_sign_from_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1)) * [1, 1, 1, -1, 0, 0, 0] + 0.3 * rng.normal(size=(400, 7))
    is_held_out = np.arange(400) >= 200
    explanation = build_explanation(x, [0, 0, 0, 0, 0, 1, 1], np.c_[is_held_out, ~is_held_out])
    run = RunStatistics.from_explanation(explanation, is_held_out)
    assert run.groups.tolist() == [0, 0, 0, 0, 0, 1, 1]
    # A member's correlation with the sum of the other three is 0.94.
    np.testing.assert_allclose(run.z_scores[:4], 0.94 * np.sqrt(200), rtol=0.03)
    assert np.abs(run.z_scores[4:]).max() < 2.5
    assert run.selection_rates.tolist() == [1, 1, 1, 1, 1, 0, 0]


def test_z_scores_are_zero_with_one_held_out_row():
    explanation = build_explanation(np.arange(10)[:, None].repeat(12, axis=1), GROUPS)
    assert not RunStatistics.from_explanation(explanation, np.arange(10) == 0).z_scores.any()


def test_consensus_groups_use_the_reference_indices():
    table = build_sorted_table([build_run((GROUPS + 1) % 3), build_run((GROUPS + 1) % 3)])
    np.testing.assert_array_equal(table["group"], GROUPS)
    np.testing.assert_allclose(table["firmness"], 1)
    assert table["stable"].all()


def test_reference_breaks_ties_and_a_majority_overrides_it():
    reassigned = build_run(np.append(GROUPS[:-1], 0))
    table = build_sorted_table([build_run(), reassigned])
    assert table["group"][11] == 2
    assert table["stable"].tolist() == [True] * 11 + [False]
    assert build_sorted_table([reassigned, reassigned])["group"][11] == 0


def test_weak_members_do_not_lower_the_firmness_of_central_members():
    is_weak = np.arange(12) % 4 >= 2
    z_scores = np.where(is_weak, 0.0, 5.0)
    reassigned = np.where(is_weak, (GROUPS + 1) % 3, GROUPS)
    table = build_sorted_table([build_run(GROUPS, z_scores), build_run(reassigned, z_scores)])
    assert table["firmness"][~is_weak].min() > 0.99


@pytest.mark.parametrize(("z_score", "expected"), [(2.4, False), (2.5, True)])
def test_stable_requires_the_minimum_z_score(z_score, expected):
    assert (build_sorted_table([build_run(z_scores=z_score)] * 2)["stable"] == expected).all()


@pytest.mark.parametrize(
    ("run_count", "rate", "beats_chance", "expected"),
    [(8, 0.1, True, True), (7, 1.0, True, False), (10, 0.09, True, False), (10, 1.0, False, False)],
)
def test_stably_selected_thresholds(run_count, rate, beats_chance, expected):
    runs = [build_run(selection_rates=rate)] * run_count + [build_run()] * (10 - run_count)
    table = build_sorted_table(runs, beats_chance)
    assert (table["stably_selected"] == expected).all()
    np.testing.assert_allclose(table["selected"], rate * run_count / 10)
