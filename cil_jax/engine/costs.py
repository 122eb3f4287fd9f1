"""Counting what a step's program does. None of these counts is a time."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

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
    needs: Any = compiled.memory_analysis()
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


def flops(jaxpr: Any) -> int:
    """Two for each multiplication in a traced program's products and convolutions.

    XLA's own count misses whatever it leaves to cuDNN, and all turns of a loop but one.
    """
    total = 0
    for equation in jaxpr.eqns:
        turns = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += 2 * multiplications(equation) + turns * sum(map(flops, jaxprs_in_params(equation.params)))
    return total


def multiplications(equation: Any) -> int:
    """Those of a product or a convolution. XLA's own count misses whatever it leaves to cuDNN."""
    options = equation.params
    if equation.primitive.name == "dot_general":
        (summed_axes, _), _ = options["dimension_numbers"]
        terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed_axes)
        return equation.outvars[0].aval.size * terms
    if equation.primitive.name == "conv_general_dilated":
        kernel, filter_axis = equation.invars[1].aval, options["dimension_numbers"].rhs_spec[0]
        terms = kernel.size // kernel.shape[filter_axis]
        # A strided convolution's gradient spreads its input out with zeros, which need no multiplying.
        return equation.outvars[0].aval.size * terms // math.prod(options["lhs_dilation"])
    return 0
