"""An ONNX graph as it is built, node by node."""

from collections.abc import Sequence

import jax
import numpy as np
import onnx
from jax.typing import DTypeLike
from jaxtyping import Array
from onnx import helper, numpy_helper

from cil_jax.core.types import PyTree

type Value = str | np.ndarray | Array
"""The name of a node's output, or a constant."""


def element_type(dtype: DTypeLike) -> int:
    """ONNX's code for a type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Sequence[int]) -> np.ndarray:
    """As ONNX takes axes and sizes."""
    return np.array(values, np.int64)


class Graph:
    """The nodes and the constants so far, for one input whose sizes may be symbolic."""

    def __init__(self, input_name: str, shape: Sequence[PyTree]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._symbols = {
            size: self.add("Shape", input_name, start=axis, end=axis + 1)
            for axis, size in enumerate(shape)
            if jax.export.is_symbolic_dim(size)
        }

    def add(self, operator: str, *inputs: Value, **attributes: object) -> str:
        """A node with one output."""
        output = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, list(map(self.name_of, inputs)), [output], **attributes))  # type: ignore[arg-type]
        return output

    def name_of(self, value: Value) -> str:
        """A constant is stored first."""
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, value: Value, dtype: DTypeLike) -> str:
        """To another type."""
        return self.add("Cast", value, to=element_type(dtype))

    def reshape(self, value: Value, shape: Sequence[PyTree]) -> str:
        """To a shape that may be symbolic."""
        return self.add("Reshape", value, self.sizes(shape))

    def sizes(self, shape: Sequence[PyTree]) -> Value:
        """A vector of sizes, each of which is a number, or linear in one of the input's."""
        if not any(map(jax.export.is_symbolic_dim, shape)):
            return integers(shape)
        return self.add("Concat", *map(self._size, shape), axis=0)

    def _size(self, size: PyTree) -> Value:
        if not jax.export.is_symbolic_dim(size):
            return integers([size])
        if size in self._symbols:
            return self._symbols[size]
        for symbol, name in self._symbols.items():
            # JAX cannot divide `batch + 8` by `batch`, since it does not know which term is larger.
            for factor in (1, size // symbol):
                rest = size - factor * symbol
                if not any(map(jax.export.is_symbolic_dim, (factor, rest))):
                    return self.add("Add", self.add("Mul", name, integers([factor])), integers([rest]))
        raise NotImplementedError(f"size {size}")
