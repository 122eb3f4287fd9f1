"""A model's scores on evaluation images."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from cil_jax.core.sharing import shared
from cil_jax.data.dataset import HostImages
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine import loop
from cil_jax.engine.interfaces import Method, State
from cil_jax.networks.encoder import Encoder, Variables


@shared
def encode(
    encoder: Encoder, variables: Variables, images: HostImages, rows: Int[np.ndarray, "n"]
) -> Float[np.ndarray, "n features"]:
    """Some images' features. The job has room for all the images, so that every stage uses the same programs."""
    samples = Samples.gather(images, rows, np.zeros_like(rows), len(images))
    return np.asarray(loop.complete(encoder.job("evaluate", variables, samples), jax.random.key(0)))[: len(rows)]


class Scoring:
    """Scores images, encoding each only once for as long as the encoder is frozen."""

    def __init__(self, method: Method, images: HostImages) -> None:
        self._encoder, self._images = method.encoder, images
        self._scores = mesh.jit(method.scores)
        self._weights: list[Any] = []
        self._features = np.zeros((len(images), method.encoder.network.width), np.float32)
        self._encoded = np.zeros(len(images), bool)

    def __call__(self, rows: Int[np.ndarray, "n"], state: State) -> Float[np.ndarray, "n classes"]:
        weights = jax.tree.leaves(state.encoder)
        if list(map(id, weights)) != list(map(id, self._weights)):
            self._weights = weights
            self._encoded[:] = False
        if len(missing := rows[~self._encoded[rows]]):
            self._features[missing] = encode(self._encoder, state.encoder, self._images, missing)
            self._encoded[missing] = True
        return np.asarray(self._scores(*mesh.replicate((state, self._features))))[rows]
