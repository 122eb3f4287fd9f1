"""What a step asks of each device, read from its trace where no compiler for that device is at hand.

The model is a compiler that keeps operations in their order and fuses all that it cheaply can. It knows nothing of a
TPU's padding of small axes, nor of recomputing values to save memory.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from cil_jax.engine import costs

_PRODUCTS = ("dot_general", "conv_general_dilated")
_STORING = (*_PRODUCTS, "reduce", "gather", "scatter", "sort", "select_and", "cum")
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat", "checkpoint", "scan", "while", "cond")
# A result is stored if computing it again would read over this many times its size.
_MOST_REREAD = 3


class Estimate(NamedTuple):
    """For one device.

    Attributes:
        exchanges: The longest chain of sums across devices in which each needs the one before.
    """

    flops: int
    bytes: int
    exchanges: int


@dataclass(eq=False)
class _Buffer:
    """Memory, from the operation that writes it to the last that reads it. An input is never freed."""

    size: int
    first: int
    last: int
    is_input: bool = False


@dataclass
class _Value:
    """An array, and the buffers from which it is computed wherever it is used."""

    size: int
    is_split: bool = False
    exchanges: int = 0
    sources: frozenset[_Buffer] = frozenset()


def estimate(jaxpr: Jaxpr, width: int) -> Estimate:
    """Of a traced program whose batches are split over `width` devices."""
    placed = [equation for equation in jaxpr.eqns if equation.primitive.name == "shard_map"]
    jaxpr = placed[0].params["jaxpr"] if placed else jaxpr  # That has the shapes of one group's work.
    walk = _Walk(width)
    walk.through(jaxpr, [walk.store(_Value(_size(variable)), is_input=True) for variable in jaxpr.invars], 1)
    changes = np.zeros(walk.clock + 2, np.int64)
    for buffer in walk.buffers:
        changes[buffer.first] += buffer.size
        changes[-1 if buffer.is_input else buffer.last + 1] -= buffer.size
    return Estimate(walk.flops, int(changes.cumsum().max()), walk.exchanges if width > 1 else 0)


class _Walk:
    def __init__(self, width: int) -> None:
        self.width, self.clock, self.flops, self.exchanges = width, 0, 0, 0
        self.buffers: list[_Buffer] = []

    def through(self, jaxpr: Jaxpr, inputs: list[_Value], turns: int) -> list[_Value]:
        """The outputs. `turns` is how often loops repeat this part."""
        values = dict(zip(jaxpr.invars, inputs, strict=True))

        def value_of(atom: Var | Literal) -> _Value:
            return _Value(0) if isinstance(atom, Literal) else values.get(atom, _Value(0))

        for equation in jaxpr.eqns:
            apply = self._call if equation.primitive.name.startswith(_CALLS) else self._operation
            results = apply(equation, [value_of(atom) for atom in equation.invars], turns)
            values |= dict(zip(equation.outvars, results, strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def store(self, value: _Value, is_input: bool = False) -> _Value:
        """Write the value to memory now, unless it is there."""
        if [source.size for source in value.sources] != [value.size]:
            self._read(value)
            self.buffers.append(_Buffer(value.size, self.clock, self.clock, is_input))
            value.sources = frozenset(self.buffers[-1:])
        return value

    def _read(self, value: _Value) -> None:
        for source in value.sources:
            source.last = self.clock

    def _call(self, equation: JaxprEqn, inputs: list[_Value], turns: int) -> list[_Value]:
        turns *= equation.params["length"] if equation.primitive.name == "scan" else 1
        # Every part takes the last of the operands, and a loop's body comes after its condition.
        parts = jaxprs_in_params(equation.params)
        *_, results = (self.through(part, inputs[len(inputs) - len(part.invars) :], turns) for part in parts)
        for position, (variable, result) in enumerate(zip(equation.outvars, results, strict=True)):
            if (size := self._share(variable, result.is_split)) > result.size:  # A scan has stacked it.
                results[position] = self.store(_Value(size, result.is_split, result.exchanges, result.sources))
        return results

    def _operation(self, equation: JaxprEqn, inputs: list[_Value], turns: int) -> list[_Value]:
        self.clock += 1
        name, is_split = equation.primitive.name, any(value.is_split for value in inputs)
        self.flops += turns * 2 * costs.multiplications(equation) // (self.width if is_split else 1)
        exchanges = max((value.exchanges for value in inputs), default=0)
        if is_split and _sums_over_batch(equation, inputs):
            is_split, exchanges = False, exchanges + 1
            self.exchanges = max(self.exchanges, exchanges)
        if name == "sharding_constraint" and not is_split:
            is_split = True
            for source in inputs[0].sources:
                source.size //= self.width if source.size == inputs[0].size else 1
        for value in inputs if name in _PRODUCTS else ():
            self.store(value)

        sources = frozenset[_Buffer]().union(*(value.sources for value in inputs))
        results = [_Value(self._share(one, is_split), is_split, exchanges, sources) for one in equation.outvars]
        for result in results:
            if name.startswith(_STORING) or sum(source.size for source in sources) > _MOST_REREAD * result.size:
                self._read(result)
                result.sources = frozenset()
                self.store(result)
        return results

    def _share(self, variable: Var, is_split: bool) -> int:
        return _size(variable) // (self.width if is_split else 1)


def _sums_over_batch(equation: JaxprEqn, inputs: list[_Value]) -> bool:
    name, options = equation.primitive.name, equation.params
    if name == "conv_general_dilated":  # A kernel's gradient takes the images for channels.
        return options["dimension_numbers"].lhs_spec[1] == 0
    if name == "dot_general":
        summed, _ = options["dimension_numbers"]
        return any(value.is_split and 0 in axes for value, axes in zip(inputs, summed, strict=True))
    if name.startswith("scatter"):
        return not inputs[0].is_split and not options["dimension_numbers"].operand_batching_dims
    return name.startswith("reduce_") and 0 in options.get("axes", ())


def _size(variable: Var) -> int:
    array = costs.shaped(variable)
    return array.size * array.dtype.itemsize
