"""A model as one function of pixels, which needs only JAX, or only ONNX Runtime, to run."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from cil_jax.core.errors import InputError
from cil_jax.core.storage import write_bytes
from cil_jax.core.types import PyTree
from cil_jax.devices import products
from cil_jax.models.model import Model

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Predictor = Callable[[UInt8[Array, "batch height width 3"]], dict[str, Array]]


def require_file(output: Path) -> None:
    """Refuse a place where no file can be written."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write {output}: it must be a file in a folder that exists")


def export(model: Model, output: Path) -> None:
    """See `cil_jax.export`."""
    require_file(output)
    pixels = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    serialise = _as_onnx if output.suffix.lower() == ".onnx" else _as_jax
    write_bytes(output, serialise(_predictor(model), pixels, json.dumps(model.classes)))


def _predictor(model: Model) -> Predictor:
    state, embedder = jax.device_get(model.state), model.embedder
    network = embedder.network.clone(dtype=jnp.float32)

    def predict(pixels: UInt8[Array, "batch height width 3"]) -> dict[str, Array]:
        images = model.method.encoder.transform.cut_arrays(pixels)
        features: PyTree = network.apply(jax.tree.map(jnp.asarray, embedder.variables), images)
        answer = model.decide(jax.tree.map(jnp.asarray, state), features)
        return {name: value for name, value in answer._asdict().items() if value is not None}

    return predict


def _as_jax(predict: Predictor, pixels: jax.ShapeDtypeStruct, classes: str) -> bytearray:
    def with_names(pixels: UInt8[Array, "batch height width 3"]) -> dict[str, Array]:
        return predict(pixels) | {"classes": jnp.asarray(np.frombuffer(classes.encode(), np.uint8))}

    with products.exact():
        return jax.export.export(jax.jit(with_names), platforms=PLATFORMS)(pixels).serialize()


def _as_onnx(predict: Predictor, pixels: jax.ShapeDtypeStruct, classes: str) -> bytes:
    if not find_spec("onnx"):
        raise InputError('writing ONNX needs the extra `onnx`: pip install "cil-jax[onnx]"')
    from cil_jax.models import onnx_export

    return onnx_export.convert(predict, pixels, {"classes": classes}).SerializeToString()
