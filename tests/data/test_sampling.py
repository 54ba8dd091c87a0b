"""The sample that `adapt` reads is uniform over a finite stream."""

import itertools

import keras
import numpy as np
import pytest

from gi_keras.data import sampling

ROWS = np.arange(20_000, dtype="float32")[:, None]


class SortedBatches(keras.utils.PyDataset):
    num_batches = 40

    def __getitem__(self, index):
        return (ROWS[500 * index : 500 * (index + 1)],)


def create_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((ROWS,)).batch(500)


@pytest.fixture(autouse=True)
def _limit_sample_size(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_ROWS", 200)


@pytest.mark.parametrize(
    "create_stream",
    [SortedBatches, create_dataset, lambda: create_dataset().filter(lambda x: True)],
    ids=["PyDataset", "Dataset", "unknown length"],
)
def test_the_sample_covers_a_long_sorted_stream(create_stream):
    samples = (
        sampling.read_sample(create_stream()),
        sampling.sample_fit_arguments({"x": create_stream()}, None),
    )
    for sample in samples:
        assert np.histogram(sample.x, 4, (0, len(ROWS)))[0].min() > 30


def test_an_infinite_stream_is_read_only_in_part():
    assert len(sampling.read_sample(itertools.repeat((ROWS[:500],))).x) == 200
    arguments = {"x": create_dataset().repeat(), "steps_per_epoch": 3}
    assert len(sampling.sample_fit_arguments(arguments, None).x) == 200
