"""Records what the GI layers compute at any depth in a model, or substitutes a selection."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import keras

from gi_keras.backend.tensors import Tensor
from gi_keras.grouping import Grouping


class DecoderCall(NamedTuple):
    """One call of a `GroupDecoder`."""

    decoder: keras.Layer
    grouping: Grouping
    selection: Tensor


class _Recording(NamedTuple):
    calls: list[DecoderCall]
    substitutes: Mapping[int, Tensor]


_recording: ContextVar[_Recording | None] = ContextVar("recording", default=None)


@contextmanager
def record_decoder_calls(
    substitutes: Mapping[int, Tensor] | None = None,
) -> Iterator[list[DecoderCall]]:
    """Collects the decoder calls made inside the block.

    `substitutes` maps the index of a call to a selection that replaces its own.
    """
    calls: list[DecoderCall] = []
    token = _recording.set(_Recording(calls, substitutes or {}))
    try:
        yield calls
    finally:
        _recording.reset(token)


def report_decoder_call(call: DecoderCall) -> None:
    if (recording := _recording.get()) is not None:
        recording.calls.append(call)


def substitute_selection(selection: Tensor) -> Tensor:
    """Returns the selection that the next decoder call must use: normally `selection`."""
    recording = _recording.get()
    return recording.substitutes.get(len(recording.calls), selection) if recording else selection
