"""Doing once what the variants of a sweep have in common. Outside a `scope` nothing is kept."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import numpy as np

from cil_jax.core.types import PyTree

# Each entry also holds on to whatever its key names by `id`, so that no other object can get that id.
_kept: ContextVar[dict[Hashable, tuple[object, PyTree]] | None] = ContextVar("kept", default=None)


@contextmanager
def scope() -> Iterator[None]:
    """Keep the results of `shared` functions until the block ends. Their arguments must not be changed in place."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def shared[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Within a `scope`, calls whose arguments have one `identity` return the same object."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _kept.get() is None or any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, kwargs))):
            return function(*args, **kwargs)
        return _once((function, identity((args, kwargs))), (args, kwargs), lambda: function(*args, **kwargs))

    return wrapper


def identity(tree: PyTree) -> Hashable:
    """Equal for pytrees whose arrays have equal contents, and whose other leaves are equal or the same object."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(_leaf_identity, leaves))


def _leaf_identity(leaf: object) -> Hashable:
    if isinstance(leaf, np.ndarray | jax.Array):
        return _once(id(leaf), leaf, lambda: _digest(leaf))
    try:
        hash(leaf)
    except TypeError:
        return _once(id(leaf), leaf, lambda: id(leaf))
    return str(type(leaf)), leaf


def _digest(array: PyTree) -> Hashable:
    values = jax.random.key_data(array) if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else array
    return (
        array.shape,
        str(array.dtype),
        hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).digest(),
    )


def _once[Result](key: Hashable, held: object, make: Callable[[], Result]) -> Result:
    if (kept := _kept.get()) is None:
        return make()
    if key not in kept:
        kept[key] = held, make()
    return kept[key][1]
