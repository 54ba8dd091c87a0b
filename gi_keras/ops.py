"""The method's formulas as pure functions, on `keras.ops`.

Shapes: `b` rows, `k` groups, `d` features, `c` channels. The assignment `G` has two forms:
relaxed, as floats `(b, k, d)`, and exact, as each feature's group index `(b, d)`. Padding is in
no group: its column of `G` is zero, and its index is -1.
"""

import math
from collections.abc import Callable

from keras import ops

from gi_keras.backend.tensors import Shape, Tensor, is_xla_context

# A logit that is never chosen, yet stays finite in sums and differences.
MASKED_LOGIT = -1e9
_MIN_FLOAT16 = -6e4  # Approximately.
# A float32 sum of this many terms keeps nearly 5 digits in the worst case.
_MAX_SINGLE_PASS_TERMS = 1024


def get_position_shape(shape: Shape) -> Shape:
    """Returns the axes of an input that hold its features: all but the batch and the channels."""
    return tuple(shape[1:] if len(shape) == 2 else shape[1:-1])


def count_features_and_channels(shape: Shape) -> Shape:
    """Returns `(d, c)` for an input of this shape. `d` is `None` if a length is unknown."""
    lengths = get_position_shape(shape)
    is_known = all(isinstance(length, int) for length in lengths)
    return math.prod(lengths) if is_known else None, 1 if len(shape) == 2 else shape[-1]


def flatten_positions(x: Tensor) -> Tensor:
    """Reshapes a table, sequence or image to `(b, d, c)`."""
    d, c = count_features_and_channels(x.shape)
    return ops.reshape(x, (ops.shape(x)[0], -1, c) if d is None else (-1, d, c))


def reshape_like(features: Tensor, x: Tensor) -> Tensor:
    """Inverts `flatten_positions(x)`."""
    return ops.reshape(features, (-1, *ops.shape(x)[1:]))


def tile_rows(tensor: Tensor, count: int) -> Tensor:
    """Returns `count` copies of `tensor`, concatenated along the batch axis."""
    return ops.concatenate([tensor] * count, axis=0)


def to_gumbel(uniform: Tensor) -> Tensor:
    """Transforms uniform noise to Gumbel noise."""
    return -ops.log(-ops.log(uniform))


def to_logistic(uniform: Tensor) -> Tensor:
    """Transforms uniform noise to logistic noise, the difference of two Gumbel samples."""
    return ops.log(uniform / (1 - uniform))


def compute_group_softmax(
    logits: Tensor, noise: Tensor = None, inverse_temperature: Tensor = 1.0
) -> Tensor:
    """Returns the softmax of `inverse_temperature * (logits + noise)` along axis 1.

    It is written to be fast under XLA on a CPU.
    """
    if logits.shape[1] == 2:
        margin = _subtract_pair(logits)
        margin = margin if noise is None else margin + _subtract_pair(noise)
        probability = ops.sigmoid(inverse_temperature * margin)
        return ops.concatenate([1 - probability, probability], axis=1)

    @ops.custom_gradient
    def softmax(logits: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        # Each `where` prevents XLA from fusing the preceding operations into the reductions,
        # which makes the generator's matrix product several times slower, and copies `G`.
        logits = ops.where(logits < MASKED_LOGIT, MASKED_LOGIT, inverse_temperature * logits)
        weights = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
        outputs = weights * (1 / ops.sum(weights, axis=1, keepdims=True))

        def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
            upstream = args[0] if upstream is None else upstream
            upstream = ops.where(
                upstream < MASKED_LOGIT, MASKED_LOGIT, inverse_temperature * upstream
            )
            return outputs * (upstream - ops.sum(upstream * outputs, axis=1, keepdims=True))

        return outputs, gradient

    return softmax(logits if noise is None else logits + noise)


def matmul_in_input_precision(x: Tensor, kernel: Tensor) -> Tensor:
    """Returns `x @ kernel` for standardized `x`, with a gradient in the precision of both."""

    @ops.custom_gradient
    def matmul(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor]:
            upstream = args[0] if upstream is None else upstream
            # Without the `where`, XLA folds the transpose into the product, which on a CPU it
            # can then compute only in float32.
            columns = ops.transpose(x)
            columns = ops.where(columns < _MIN_FLOAT16, ops.cast(_MIN_FLOAT16, x.dtype), columns)
            return ops.matmul(upstream, ops.transpose(kernel)), ops.matmul(columns, upstream)

        return ops.matmul(x, kernel), gradient

    return matmul(x, kernel)


def argmax_groups(logits: Tensor) -> Tensor:
    """Returns the argmax along axis 1 of `(b, k, d)`. Ties go to the lower group index."""
    if is_xla_context():
        return ops.cast(ops.argmax(logits, axis=1), "int32")
    # TensorFlow's own kernel, which a server would run, takes four times as long as these
    # operations, which all reuse the buffer of `logits`.
    num_groups = logits.shape[1]
    offsets = ops.sign(ops.max(logits, axis=1, keepdims=True) - logits) * num_groups
    return ops.cast(
        ops.min(offsets + ops.arange(num_groups, dtype="float32")[:, None], axis=1), "int32"
    )


def compute_group_sums(assignment: Tensor, x: Tensor, num_groups: int) -> Tensor:
    """Returns `G x`: from `(b, d, c)` to `(b, k, c)`."""
    channel_count = x.shape[-1]
    if _is_exact(assignment):
        sums = ops.segment_sum(
            ops.reshape(x, (-1, channel_count)),
            ops.reshape(_compute_segment_ids(assignment, num_groups), (-1,)),
            num_segments=ops.shape(x)[0] * num_groups,
        )
        return ops.reshape(sums, (-1, num_groups, channel_count))
    return ops.matmul(assignment, x)


def compute_group_sizes(assignment: Tensor, num_groups: int) -> Tensor:
    """Returns the number of features in each group, `(b, k)`."""
    if _is_exact(assignment):
        ones = ops.ones_like(assignment, dtype="float32")[..., None]
        return compute_group_sums(assignment, ones, num_groups)[..., 0]
    return ops.sum(assignment, axis=2)


def compute_group_means(
    assignment: Tensor, x: Tensor, num_groups: int, offset: Tensor = 0.0
) -> Tensor:
    """Returns the characteristic features `z`, `(b, k, c)`. An empty group gets `offset`.

    Only deviations from `offset` are summed. In raw units, such as kelvins, the offset would
    consume the few digits that a long float32 sum or a GPU's matrix product keeps.
    """
    sizes = ops.maximum(compute_group_sizes(assignment, num_groups), 1e-3)[..., None]
    means = offset + compute_group_sums(assignment, x - offset, num_groups) / sizes
    is_short = isinstance(x.shape[1], int) and x.shape[1] <= _MAX_SINGLE_PASS_TERMS
    if is_short or not _is_exact(assignment):
        return means
    # A segment sum adds sequentially, so on a large constant area its rounding errors accumulate.
    estimate = ops.stop_gradient(means)
    residuals = x - gather_group_values(assignment, estimate)
    return estimate + compute_group_sums(assignment, residuals, num_groups) / sizes


def gather_group_values(assignment: Tensor, values: Tensor) -> Tensor:
    """Returns `G' z`, each feature's group value: from `(b, k, c)` to `(b, d, c)`."""
    _, num_groups, channel_count = values.shape
    if _is_exact(assignment):
        # The appended row of zeros is the one that padding's index -1 reads.
        rows = ops.pad(ops.reshape(values, (-1, channel_count)), [(0, 1), (0, 0)])
        return ops.take(rows, _compute_segment_ids(assignment, num_groups), axis=0)
    if channel_count == 1:  # As a row vector, the product needs no transposed copy of G.
        return ops.einsum("bk,bkd->bd", values[..., 0], assignment)[..., None]
    return ops.einsum("bkc,bkd->bdc", values, assignment)


def encode_top_k(keys: Tensor, count: int) -> Tensor:
    """Returns the `count` largest of `(b, k)` keys as one-hot rows `(b, count, k)`, in order.

    Ties go to the lower group index, on every backend.
    """
    return ops.one_hot(ops.top_k(keys, count)[1], keys.shape[-1], dtype="float32")


def compute_top_k_log_probability(logits: Tensor, picks: Tensor) -> Tensor:
    """Returns the log probability of sampling `picks` (see `encode_top_k`) without replacement."""
    probabilities = ops.softmax(logits) + 1e-20
    picked = ops.sum(picks * probabilities[:, None], axis=2)
    unpicked = ops.sum(probabilities * (1 - ops.sum(picks, axis=1)), axis=1, keepdims=True)
    remaining = unpicked + ops.flip(ops.cumsum(ops.flip(picked, 1), axis=1), 1)
    return ops.sum(ops.log(picked) - ops.log(remaining), axis=1)


def compute_masked_mean(tensor: Tensor, axes: tuple[int, ...], present: Tensor = None) -> Tensor:
    """Returns the mean of `(b, d, c)` along `axes`, which are kept, where `present` is 1."""
    if present is None:
        return ops.mean(tensor, axis=axes, keepdims=True)
    present_fraction = compute_masked_mean(present, axes)
    return compute_masked_mean(tensor * present, axes) / (present_fraction + 1e-12)


def _subtract_pair(pair: Tensor) -> Tensor:
    first, second = ops.split(pair, 2, axis=1)
    return second - first


def _is_exact(assignment: Tensor) -> bool:
    return len(assignment.shape) == 2


def _compute_segment_ids(groups: Tensor, num_groups: int) -> Tensor:
    """Returns group indices that are unique across the batch."""
    offsets = num_groups * ops.arange(ops.shape(groups)[0], dtype="int32")[:, None]
    return ops.where(groups < 0, groups, groups + offsets)
