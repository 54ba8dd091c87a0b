"""The paper's lemmas and theorems, on cases small enough to enumerate."""

import itertools

import numpy as np
import pytest
from support import FixedGroups, to_numpy

import gi_keras as gi


def encode_rows(x, groups, k):
    return gi.GroupEncoder(k, FixedGroups(groups, k), "joint")(np.asarray(x, "float32"))


def decode_sums(grouping, *selection):
    return to_numpy(gi.GroupDecoder("sum")(grouping, *selection))


def compute_entropy(*variables):
    """In bits, with every row equally likely."""
    counts = np.unique(np.column_stack(variables).round(4), axis=0, return_counts=True)[1]
    return -(counts / counts.sum() * np.log2(counts / counts.sum())).sum()


def compute_information(a, b, given=None):
    given = np.zeros(len(a)) if given is None else given
    return (
        compute_entropy(a, given)
        + compute_entropy(b, given)
        - compute_entropy(a, b, given)
        - compute_entropy(given)
    )


def enumerate_bits(count):
    return np.array(list(itertools.product([0, 1], repeat=count)), "float32")


def enumerate_partitions(d, k):
    return itertools.product(range(k), repeat=d)


def is_zero(value):
    return abs(value) < 1e-9


COPIES = enumerate_bits(2)[:, [0, 0, 1, 1]]  # Four features that copy two random bits.


@pytest.mark.parametrize("groups", [(0, 0, 1, 2), (2, 1, 0, 1), (0, 0, 2, 2)])
def test_lemma_1_the_decoder_is_one_to_one_for_fixed_groups(groups):
    grouping = encode_rows(enumerate_bits(4), groups, 3)
    z, x_hat = to_numpy(grouping["values"])[..., 0], decode_sums(grouping)
    assert compute_entropy(z) == pytest.approx(compute_entropy(x_hat)) == compute_entropy(z, x_hat)


def test_lemma_1_fails_when_the_groups_depend_on_the_row():
    first, second = encode_rows([[1, 1, 0]], (0, 0, 1), 2), encode_rows([[1, 0, 1]], (0, 1, 0), 2)
    np.testing.assert_array_equal(to_numpy(first["values"]), to_numpy(second["values"]))
    assert (decode_sums(first) != decode_sums(second)).any()


def test_lemma_2_with_fewer_groups_than_features_the_encoder_is_not_one_to_one():
    x = enumerate_bits(3)
    for groups in enumerate_partitions(3, 2):
        assert compute_entropy(
            to_numpy(encode_rows(x, groups, 2)["values"])[..., 0]
        ) < compute_entropy(x)
    assert compute_entropy(
        to_numpy(encode_rows(x, (2, 0, 1), 3)["values"])[..., 0]
    ) == compute_entropy(x)


def test_theorem_1_reconstruction_is_best_exactly_when_the_values_leave_no_redundancy():
    lossless, exact = set(), set()
    for groups in enumerate_partitions(4, 2):
        grouping, matrix = encode_rows(COPIES, groups, 2), np.eye(2)[:, groups]
        z, x_hat = to_numpy(grouping["values"])[..., 0], decode_sums(grouping)
        np.testing.assert_allclose(x_hat, COPIES @ matrix.T @ matrix, atol=1e-6)  # G' G x.
        is_best = is_zero(compute_information(x_hat, COPIES) - compute_entropy(COPIES))
        assert is_best == is_zero(compute_information(COPIES, COPIES, given=z))
        lossless |= {groups} if is_best else set()
        exact |= {groups} if is_zero(to_numpy(gi.GroupDecoder().error(grouping)).max()) else set()
    # Information is lost only if every group weights both bits equally.
    balanced = {
        groups for groups in enumerate_partitions(4, 2) if sum(groups[:2]) == sum(groups[2:])
    }
    assert lossless == set(enumerate_partitions(4, 2)) - balanced
    # The loss that training minimizes is zero only for the true partition, which `adapt` finds.
    assert exact == {(0, 0, 1, 1), (1, 1, 0, 0)}
    encoder = gi.GroupEncoder(2)
    encoder.adapt(np.tile(COPIES, (10, 1)))
    assert tuple(to_numpy(encoder(COPIES)["groups"])[0]) in exact


def test_theorem_2_prediction_is_best_exactly_when_the_selected_values_leave_nothing_out():
    y = COPIES[:, 0]
    for groups, selected in itertools.product(enumerate_partitions(4, 2), range(2)):
        grouping, members = encode_rows(COPIES, groups, 2), np.equal(groups, selected)
        s = np.eye(2, dtype="float32")[[selected] * 4]
        x_bar = decode_sums(grouping, s)
        np.testing.assert_allclose(x_bar, np.outer(COPIES @ members, members), atol=1e-6)
        is_best = is_zero(compute_information(x_bar, y) - compute_information(COPIES, y))
        selected_values = to_numpy(grouping["values"])[..., 0] * s
        assert is_best == is_zero(compute_information(COPIES, y, given=selected_values))
        # The group's sum determines the first bit if it holds that bit, and weights it differently.
        first_count, second_count = members[:2].sum(), members[2:].sum()
        assert is_best == (first_count not in (0, second_count))


@pytest.mark.parametrize(("d", "relevant", "k"), [(4, 2, 3), (3, 3, 3)])
def test_theorem_3_one_group_for_each_relevant_feature_and_one_for_the_rest_suffice(d, relevant, k):
    x = enumerate_bits(d)
    y = x[:, :relevant] @ 2.0 ** np.arange(relevant)

    def compute_retained_information(groups, k):
        return compute_information(to_numpy(encode_rows(x, groups, k)["values"])[..., 0], y)

    assert compute_retained_information(np.minimum(np.arange(d), k - 1), k) == pytest.approx(
        compute_information(x, y)
    )
    assert (
        max(
            compute_retained_information(groups, k - 1) for groups in enumerate_partitions(d, k - 1)
        )
        < compute_information(x, y) - 0.1
    )
