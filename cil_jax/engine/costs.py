"""Counting what a step's program does. None of these counts is a time."""

import math
import re
from collections.abc import Callable

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Var

_KERNELS = frozenset({"fusion", "custom-call", "sort", "copy"})
_COLLECTIVES = frozenset({"all-reduce", "all-gather", "all-to-all", "collective-permute", "reduce-scatter"})
# In XLA's text: `%name (parameters) -> shape {`, then one `%name = shape operation(operands)` on each line.
_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)", re.MULTILINE)
_OPERATION = re.compile(r" = .*? ([a-z-]+?)(?:-start)?\(")
_FUSED = re.compile(r" fusion\(.*?calls=%([\w.-]+)")


def operations(text: str) -> dict[str, int]:
    """The `kernels` and the `collectives` of a compiled program. What is inside a loop counts once."""
    fused = set(_FUSED.findall(text))
    launched = [body for name, body in _COMPUTATION.findall(text) if name not in fused]
    kinds = [kind for body in launched for kind in _OPERATION.findall(body)]
    return {
        "kernels": sum(kind in _KERNELS for kind in kinds),
        "collectives": sum(kind in _COLLECTIVES for kind in kinds),
    }


def bytes_per_device(compiled: jax.stages.Compiled) -> int:
    """The program's inputs, which include the data on the device, its temporaries and its outputs."""
    needs = compiled.memory_analysis()
    assert needs is not None
    outputs = needs.output_size_in_bytes - needs.alias_size_in_bytes
    return needs.argument_size_in_bytes + needs.temp_size_in_bytes + outputs


def compiled_bytes(compile_program: Callable[[], jax.stages.Compiled]) -> int | None:
    """`bytes_per_device`, or None if the compiler refuses the program for its size, as a TPU's does."""
    try:
        return bytes_per_device(compile_program())
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None


def shaped(atom: Var | Literal) -> ShapedArray:
    """The shape and the type of a traced value. One that is no array counts as empty."""
    return atom.aval if isinstance(atom.aval, ShapedArray) else ShapedArray((0,), np.dtype(bool))


def multiplications(equation: JaxprEqn) -> int:
    """Those of a product or a convolution. XLA's own count misses whatever it leaves to cuDNN."""
    options = equation.params
    if equation.primitive.name == "dot_general":
        left, result = shaped(equation.invars[0]), shaped(equation.outvars[0])
        (summed_axes, _), _ = options["dimension_numbers"]
        terms = math.prod(left.shape[axis] for axis in summed_axes)
        return result.size * terms
    if equation.primitive.name == "conv_general_dilated":
        kernel, filter_axis = shaped(equation.invars[1]), options["dimension_numbers"].rhs_spec[0]
        terms = kernel.size // kernel.shape[filter_axis]
        # A strided convolution's gradient spreads its input out with zeros, which need no multiplying.
        return shaped(equation.outvars[0]).size * terms // math.prod(options["lhs_dilation"])
    return 0
