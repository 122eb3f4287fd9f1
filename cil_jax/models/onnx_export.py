"""A JAX function of pixels as an ONNX model. What does not depend on the pixels is computed here, and stored."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
import onnx
from jax.extend import core
from jaxtyping import Array
from onnx import helper

from cil_jax.core.errors import InputError
from cil_jax.models.onnx_graph import Graph, Value, element_type
from cil_jax.models.onnx_rules import translate

_OPSET = 18
_CALLS = ("jit", "pjit", "custom_jvp_call", "custom_vjp_call")


def convert(
    function: Callable[[Array], dict[str, Array]], pixels: jax.ShapeDtypeStruct, metadata: dict[str, str]
) -> onnx.ModelProto:
    """The model has the input `pixels`, whose sizes may be symbolic, and an output for each of the function's."""
    with jax.disable_jit():  # This unrolls loops.
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(pixels)
    graph = Graph("pixels", pixels.shape)
    results = _run(graph, traced.jaxpr, [*traced.consts, "pixels"])
    for name, result in zip(sorted(outputs), results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name_of(result)], [name]))

    described = [_described(name, outputs[name]) for name in sorted(outputs)]
    whole = helper.make_graph(graph.nodes, "predict", [_described("pixels", pixels)], described, graph.constants)
    model = helper.make_model_gen_version(
        whole, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="cil-jax"
    )
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return model


def _run(graph: Graph, jaxpr: core.Jaxpr, inputs: Sequence[Value]) -> list[Value]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variable: core.Var | core.Literal) -> Value:
        is_literal = isinstance(variable, core.Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]  # type: ignore

    for equation in jaxpr.eqns:
        results = _results(graph, equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _results(graph: Graph, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        inner = params.get("jaxpr") or params["call_jaxpr"]
        return _run(graph, inner.jaxpr, [*inner.consts, *inputs])
    sizes = [size for variable in equation.outvars for size in variable.aval.shape]  # type: ignore[attr-defined]
    is_fixed = primitive.name != "dim_as_value" and not any(map(jax.export.is_symbolic_dim, sizes))
    if is_fixed and not any(isinstance(value, str) for value in inputs):
        results = primitive.bind(*inputs, **params)
        return list(results) if primitive.multiple_results else [results]
    try:
        return translate(graph, equation, inputs)
    except NotImplementedError as error:
        raise InputError(
            f"this model uses JAX's {error}, which has no ONNX form here; a name that does not end in .onnx gives JAX's"
        ) from None


def _described(name: str, array: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [str(size) if jax.export.is_symbolic_dim(size) else size for size in array.shape]
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)
