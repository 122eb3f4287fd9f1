"""The ONNX nodes for each of the JAX primitives that our encoders and classifiers use."""

from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from jax.extend import core

from cil_jax.core.types import Json, PyTree
from cil_jax.models.onnx_graph import Graph, Value, integers

_SAME = {name: name.title() for name in "abs add and div erf exp floor log max min mul neg not or pow".split()}  # noqa: SIM905
_SAME |= {"sign": "Sign", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh", "logistic": "Sigmoid", "eq": "Equal"}
_SAME |= {"gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
_SAME |= {"stop_gradient": "Identity", "copy": "Identity", "copy_p": "Identity", "device_put": "Identity"}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_SCATTERS = {"scatter-max": "max", "scatter-add": "add"}
_END = 2**62


@dataclass(frozen=True)
class _Call:
    """One use of a primitive. `shapes` are those of its inputs, and `shape` and `dtype` those of its first result."""

    inputs: list[Value]
    shapes: list[tuple[PyTree, ...]]
    params: Json
    shape: tuple[PyTree, ...]
    dtype: np.dtype


def translate(graph: Graph, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    """Add the nodes of one equation, and return its results.

    Raises:
        NotImplementedError: With the primitive's name.
    """
    name, params = equation.primitive.name, equation.params
    types: list[PyTree] = [variable.aval for variable in (equation.outvars[0], *equation.invars)]
    call = _Call(inputs, [one.shape for one in types[1:]], params, types[0].shape, types[0].dtype)
    if name in _SAME:
        return [graph.add(_SAME[name], *inputs)]
    if name in _REDUCTIONS:
        return [graph.add(_REDUCTIONS[name], *inputs, integers(params["axes"]), keepdims=0, noop_with_empty_axes=1)]
    if name in _SCATTERS:
        return [_scatter(graph, call, _SCATTERS[name])]
    if name in ("split", "unstack"):
        return _pieces(graph, call, name == "unstack")
    if name not in _RULES:
        raise NotImplementedError(name)
    return [_RULES[name](graph, call)]


def _transposed(graph: Graph, value: Value, order: PyTree) -> Value:
    return value if list(order) == sorted(order) else graph.add("Transpose", value, perm=[int(at) for at in order])


def _broadcast(graph: Graph, value: Value, places: PyTree, shape: tuple[PyTree, ...]) -> Value:
    if new_axes := [axis for axis in range(len(shape)) if axis not in places]:
        value = graph.add("Unsqueeze", value, integers(new_axes))
    return graph.add("Expand", value, graph.sizes(shape))


def _iota(graph: Graph, call: _Call) -> Value:
    axis = call.params["dimension"]
    count = graph.reshape(graph.sizes([call.shape[axis]]), ())
    steps = graph.cast(graph.add("Range", np.array(0, np.int64), count, np.array(1, np.int64)), call.dtype)
    return _broadcast(graph, steps, [axis], call.shape)


def _select(graph: Graph, call: _Call) -> Value:
    which, if_false, if_true = call.inputs
    if call.dtype == bool:  # ONNX Runtime's Where takes no truth values.
        return graph.cast(graph.add("Where", which, graph.cast(if_true, "i4"), graph.cast(if_false, "i4")), bool)
    return graph.add("Where", which, if_true, if_false)


def _slice(graph: Graph, call: _Call) -> Value:
    starts, limits = graph.sizes(call.params["start_indices"]), graph.sizes(call.params["limit_indices"])
    axes = range(len(call.shape))
    return graph.add(
        "Slice", call.inputs[0], starts, limits, integers(axes), integers(call.params["strides"] or [1] * len(axes))
    )


def _pieces(graph: Graph, call: _Call, drop_axis: bool) -> list[Value]:
    axis, pieces, start = call.params["axis"], [], 0
    for size in [1] * call.shapes[0][axis] if drop_axis else call.params["sizes"]:
        bounds = graph.sizes([start]), graph.sizes([start + size])
        pieces.append(graph.add("Slice", call.inputs[0], *bounds, integers([axis])))
        start += size
    return [graph.reshape(piece, call.shape) if drop_axis else piece for piece in pieces]


def _stack(graph: Graph, call: _Call) -> Value:
    axis = call.params["axis"]
    return graph.add("Concat", *(graph.add("Unsqueeze", one, integers([axis])) for one in call.inputs), axis=axis)


def _reverse(graph: Graph, call: _Call) -> Value:
    axes = call.params["dimensions"]
    last, before_first = integers([-1] * len(axes)), integers([-_END] * len(axes))
    return graph.add("Slice", call.inputs[0], last, before_first, integers(axes), last)


def _pad(graph: Graph, call: _Call) -> Value:
    before, after, between = zip(*call.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("pad between elements")
    return graph.add("Pad", call.inputs[0], integers([*before, *after]), call.inputs[1])


def _product(graph: Graph, call: _Call) -> Value:
    """A MatMul where the axes allow it, since every runtime has a fast one."""
    (left, right), (summed, batch) = call.inputs, call.params["dimension_numbers"]
    left_free, right_free = (
        [axis for axis in range(len(call.shapes[side])) if axis not in (*summed[side], *batch[side])] for side in (0, 1)
    )
    if len(summed[0]) == len(right_free) == 1 and (len(left_free) == 1 or not batch[0]):
        left = _transposed(graph, left, [*batch[0], *left_free, *summed[0]])
        return graph.add("MatMul", left, _transposed(graph, right, [*batch[1], *summed[1], *right_free]))
    if len(summed[0]) == len(left_free) == 1 and not batch[0]:
        right = _transposed(graph, right, [*right_free, *summed[1]])
        swapped = graph.add("MatMul", right, _transposed(graph, left, [*summed[0], *left_free]))
        return _transposed(graph, swapped, [len(right_free), *range(len(right_free))])

    left_letters = ascii_lowercase[: len(call.shapes[0])]
    paired = dict(zip((*summed[1], *batch[1]), (*summed[0], *batch[0]), strict=True))
    right_letters = "".join(ascii_lowercase[paired.get(axis, -1 - axis)] for axis in range(len(call.shapes[1])))
    result = [left_letters[axis] for axis in (*batch[0], *left_free)] + [right_letters[axis] for axis in right_free]
    return graph.add("Einsum", left, right, equation=f"{left_letters},{right_letters}->{''.join(result)}")


def _convolution(graph: Graph, call: _Call) -> Value:
    params, layout = call.params, call.params["dimension_numbers"]
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise NotImplementedError("transposed convolution")
    before, after = zip(*params["padding"], strict=True)
    maps = graph.add(
        "Conv",
        _transposed(graph, call.inputs[0], layout.lhs_spec),
        _transposed(graph, call.inputs[1], layout.rhs_spec),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=[*before, *after],
        group=params["feature_group_count"],
    )
    return _transposed(graph, maps, np.argsort(layout.out_spec))


def _pool(graph: Graph, call: _Call, operator: str, **attributes: int) -> Value:
    """Over the height and the width of [n, height, width, channels]."""
    window, strides, padding = (call.params[name] for name in ("window_dimensions", "window_strides", "padding"))
    dilations = {*call.params["base_dilation"], *call.params["window_dilation"]}
    if len(window) != 4 or {*window[::3], *strides[::3], *dilations} != {1}:
        raise NotImplementedError("reduce_window over other axes than height and width")
    before, after = zip(*padding[1:3], strict=True)
    maps = _transposed(graph, call.inputs[0], [0, 3, 1, 2])
    maps = graph.add(
        operator, maps, kernel_shape=window[1:3], strides=strides[1:3], pads=[*before, *after], **attributes
    )
    return _transposed(graph, maps, [0, 2, 3, 1])


def _window_sum(graph: Graph, call: _Call) -> Value:
    area = np.array(np.prod(call.params["window_dimensions"]), call.dtype)
    return graph.add("Mul", _pool(graph, call, "AveragePool", count_include_pad=1), area)


def _gather(graph: Graph, call: _Call) -> Value:
    """One block, or whole slices along one axis. The indices must be within the array."""
    numbers, (source, places) = call.params["dimension_numbers"], call.shapes
    if len(places) == 1:
        axes, starts = numbers.start_index_map, graph.cast(call.inputs[1], np.int64)
        limits = graph.add("Add", starts, graph.sizes([call.params["slice_sizes"][axis] for axis in axes]))
        return graph.reshape(graph.add("Slice", call.inputs[0], starts, limits, integers(axes)), call.shape)
    axis = numbers.start_index_map[0]
    whole = (*source[:axis], 1, *source[axis + 1 :])
    in_place = (*range(axis), *range(axis + len(places) - 1, len(call.shape)))
    found = (numbers.start_index_map, numbers.collapsed_slice_dims, call.params["slice_sizes"], numbers.offset_dims)
    if found != ((axis,), (axis,), whole, in_place) or numbers.operand_batching_dims:
        raise NotImplementedError("gather along several axes")
    return graph.add("Gather", call.inputs[0], graph.reshape(call.inputs[1], places[:-1]), axis=axis)


def _scatter(graph: Graph, call: _Call, reduction: str) -> Value:
    """Of whole rows."""
    numbers, (target, places, updates) = call.params["dimension_numbers"], call.inputs
    if (numbers.scatter_dims_to_operand_dims, numbers.inserted_window_dims) != ((0,), (0,)):
        raise NotImplementedError("scatter along another axis than the first")
    return graph.add("ScatterND", target, graph.cast(places, np.int64), updates, reduction=reduction)


def _cumsum(graph: Graph, call: _Call) -> Value:
    axis = np.array(call.params["axis"], np.int64)
    return graph.add("CumSum", call.inputs[0], axis, reverse=int(call.params["reverse"]))


def _place_of(graph: Graph, call: _Call, operator: str) -> Value:
    return graph.cast(graph.add(operator, call.inputs[0], axis=call.params["axes"][0], keepdims=0), call.dtype)


_RULES: dict[str, Callable[[Graph, _Call], Value]] = {
    "argmax": lambda graph, call: _place_of(graph, call, "ArgMax"),
    "argmin": lambda graph, call: _place_of(graph, call, "ArgMin"),
    "broadcast_in_dim": lambda graph, call: _broadcast(
        graph, call.inputs[0], call.params["broadcast_dimensions"], call.shape
    ),
    "concatenate": lambda graph, call: graph.add("Concat", *call.inputs, axis=call.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda graph, call: graph.cast(call.inputs[0], call.dtype),
    "cumsum": _cumsum,
    "dim_as_value": lambda graph, call: graph.cast(graph.reshape(graph.sizes([call.params["dim"]]), ()), call.dtype),
    "dot_general": _product,
    "gather": _gather,
    "integer_pow": lambda graph, call: graph.add("Pow", *call.inputs, np.array(call.params["y"], call.dtype)),
    "iota": _iota,
    "ne": lambda graph, call: graph.add("Not", graph.add("Equal", *call.inputs)),
    "pad": _pad,
    "reduce_window_max": lambda graph, call: _pool(graph, call, "MaxPool"),
    "reduce_window_sum": _window_sum,
    "reshape": lambda graph, call: graph.reshape(call.inputs[0], call.shape),
    "rev": _reverse,
    "rsqrt": lambda graph, call: graph.add("Reciprocal", graph.add("Sqrt", *call.inputs)),
    "select_n": _select,
    "slice": _slice,
    "square": lambda graph, call: graph.add("Mul", *call.inputs, *call.inputs),
    "squeeze": lambda graph, call: graph.reshape(call.inputs[0], call.shape),
    "stack": _stack,
    "transpose": lambda graph, call: _transposed(graph, call.inputs[0], call.params["permutation"]),
}
