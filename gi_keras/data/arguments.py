"""Validates arguments, and converts them to and from a config."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from numbers import Integral, Real
from typing import Any

import keras

# A Keras config: JSON values and serialized objects, by argument name.
type Config = dict[str, Any]


def validate_integer(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={value!r}"
        )
    return int(value)


def validate_positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise ValueError(f"`{name}` must be a number above 0. Received: {name}={value!r}")
    return float(value)


def validate_choice[Value](
    name: str, value: Value, choices: Collection[str], allow_layer: bool = False
) -> Value:
    if isinstance(value, str) and value in choices:
        return value
    if allow_layer and isinstance(value, keras.Layer):
        return value
    allowed = ", ".join(map(repr, choices)) + (", or a Keras layer" if allow_layer else "")
    raise ValueError(f"`{name}` must be one of {allowed}. Received: {name}={value!r}")


def check_num_selected(num_selected: int | None, num_groups: int) -> None:
    if num_selected is not None and num_selected > num_groups:
        raise ValueError(
            "`num_selected` cannot exceed `num_groups`. "
            f"Received: num_selected={num_selected}, num_groups={num_groups}"
        )


def serialize_arguments(**arguments: object) -> Config:
    return {name: keras.saving.serialize_keras_object(value) for name, value in arguments.items()}


def deserialize_arguments(config: Config, *names: str) -> Config:
    return config | {name: keras.saving.deserialize_keras_object(config[name]) for name in names}


def bind_arguments(
    method: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> dict[str, Any]:
    """Returns the arguments of a call to the unbound `method` by name, without `self`."""
    bound = inspect.signature(partial(method, None)).bind(*args, **kwargs).arguments
    return bound.pop("kwargs", {}) | bound
