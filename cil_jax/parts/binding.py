"""Functions that carry their arguments as a pytree, so that jobs which differ only in numbers share one program."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import struct

from cil_jax.core.types import PyTree


@struct.dataclass
class Bound:
    """The result of `bind`."""

    function: Callable[..., Any] = struct.field(pytree_node=False)
    fixed: tuple[tuple[str, object], ...] = struct.field(pytree_node=False)
    traced: dict[str, PyTree]

    def __call__(self, *args: PyTree, **more: PyTree) -> PyTree:
        return self.function(*args, **dict(self.fixed), **self.traced, **more)


def bind(function: Callable[..., Any], /, **values: object) -> Bound:
    """As `functools.partial`. Floats, arrays and pytrees of them are traced. Anything else is part of the program."""
    traced = {name: value for name, value in values.items() if all(map(_is_traced, jax.tree.leaves(value)))}
    fixed = tuple((name, value) for name, value in values.items() if name not in traced)
    return Bound(function, fixed, traced)


def in_32_bits(tree: PyTree) -> PyTree:
    """Python's numbers as NumPy's, which have the same type alone as when a sweep stacks them."""
    kinds: dict[type, type] = {float: np.float32, int: np.int32, bool: np.bool_}
    return jax.tree.map(lambda leaf: kinds[type(leaf)](leaf) if type(leaf) in kinds else leaf, tree)


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, float | np.generic | np.ndarray | jax.Array)
