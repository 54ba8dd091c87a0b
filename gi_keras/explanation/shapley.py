"""Shapley values of a row's selected groups, as weighted sums of the outputs for their subsets."""

import functools
import math

import numpy as np
from keras import ops

from gi_keras.backend.tensors import Tensor

# Up to this many selected groups, every subset is evaluated. Beyond, orders are sampled.
MAX_EXACT_GROUPS = 10
_ORDER_COUNT = 64


def count_subsets(selected_counts: Tensor) -> Tensor:
    """Returns how many subsets `describe_subsets` has for each number of selected groups."""
    exact_counts = ops.left_shift(1, ops.minimum(selected_counts, MAX_EXACT_GROUPS))
    sampled_counts = _ORDER_COUNT * (selected_counts + 1)
    return ops.where(selected_counts <= MAX_EXACT_GROUPS, exact_counts, sampled_counts)


def describe_subsets(selection: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns one subset of each row's `selection`, and its weight in each group's Shapley value.

    Subset 0 is empty, and one beyond `count_subsets` has no weight. The weights of all groups
    add up to the full selection minus the empty one, also where orders are sampled.

    Args:
        selection: `(b, k)`, zeros and ones.
        indices: `(b,)`, int32: which of its subsets each row gets.

    Returns:
        Two float32 tensors of shape `(b, k)`.
    """
    is_selected, indices = selection > 0.5, indices[:, None]
    slots = ops.cumsum(ops.cast(is_selected, "int32"), axis=1) - 1
    counts, slots = slots[:, -1:] + 1, ops.maximum(slots, 0)

    # Exact: bit `j` of the index says whether the `j`-th selected group is in the subset.
    bits = ops.right_shift(indices, ops.minimum(slots, MAX_EXACT_GROUPS)) % 2
    bits *= ops.cast(is_selected, "int32")
    other_counts = ops.minimum(ops.sum(bits, axis=1, keepdims=True) - bits, MAX_EXACT_GROUPS)
    entries = ops.minimum(counts, MAX_EXACT_GROUPS) * (MAX_EXACT_GROUPS + 1) + other_counts
    exact_weights = ops.cast(2 * bits - 1, "float32") * ops.take(_get_exact_weights(), entries)

    # Sampled: the subsets are the prefixes of each order.
    orders, lengths = (indices // (counts + 1)) % _ORDER_COUNT, indices % (counts + 1)
    num_groups = selection.shape[1]
    keys = ops.take(_get_order_keys(num_groups), orders * num_groups + slots)
    ranks = ops.argsort(ops.argsort(ops.where(is_selected, keys, 2.0), axis=1), axis=1)
    signs = ops.cast(ops.equal(ranks + 1, lengths), "float32")
    signs -= ops.cast(ops.equal(ranks, lengths), "float32")

    is_exact = counts <= MAX_EXACT_GROUPS
    subsets = ops.where(is_exact, bits > 0, ranks < lengths)
    weights = ops.where(is_exact, exact_weights, signs / _ORDER_COUNT)
    has_weight = is_selected & (indices < count_subsets(counts))
    return ops.cast(subsets, "float32"), ops.where(has_weight, weights, 0.0)


@functools.cache
def get_subset_table(selected_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns all results of `describe_subsets` for that many groups, each `(subsets, count)`."""
    if not selected_count:
        return np.zeros((1, 0), "float32"), np.zeros((1, 0), "float32")
    subset_count = int(count_subsets(ops.array(selected_count, "int32")))
    selection = ops.ones((subset_count, selected_count), "float32")
    subsets, weights = describe_subsets(selection, ops.arange(subset_count, dtype="int32"))
    return ops.convert_to_numpy(subsets), ops.convert_to_numpy(weights)


def _get_exact_weights() -> np.ndarray:
    """Returns `s! (m - s - 1)! / m!` for `m` groups and `s` other members, flattened."""
    weights = np.zeros((MAX_EXACT_GROUPS + 1, MAX_EXACT_GROUPS + 1), "float32")
    for count in range(1, MAX_EXACT_GROUPS + 1):
        weights[count, :count] = [1 / (count * math.comb(count - 1, s)) for s in range(count)]
    return weights.ravel()


def _get_order_keys(num_groups: int) -> np.ndarray:
    """Returns fixed sort keys, flattened from `(orders, k)`. Each order also occurs reversed."""
    keys = np.random.default_rng(0).random((num_groups, _ORDER_COUNT // 2), "float32").T
    return np.concatenate([keys, 1 - keys]).ravel()
