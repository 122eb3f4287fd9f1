"""A model as one serialised function, which needs only JAX to run."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from cil_jax.core.errors import InputError
from cil_jax.core.storage import write_bytes
from cil_jax.devices import products
from cil_jax.models.model import Model

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(model: Model, output: Path) -> None:
    """See `cil_jax.export`."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write {output}: it must be a file in a folder that exists")
    state, encoder = jax.device_get(model.state), model.method.encoder
    embedder = encoder.embedder(state.encoder)
    network = embedder.network.clone(dtype=jnp.float32)
    names = np.frombuffer(json.dumps(model.classes).encode(), np.uint8)

    def predict(pixels: UInt8[Array, "batch height width 3"]) -> dict[str, Array]:
        features: Any = network.apply(
            jax.tree.map(jnp.asarray, embedder.variables), encoder.transform.cut_arrays(pixels)
        )
        labels, scores = model.decide(jax.tree.map(jnp.asarray, state), features)
        return {"labels": labels, "scores": scores, "classes": jnp.asarray(names)}

    pixels = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    with products.exact():
        exported = jax.export.export(jax.jit(predict), platforms=PLATFORMS)(pixels)
    write_bytes(output, exported.serialize())
