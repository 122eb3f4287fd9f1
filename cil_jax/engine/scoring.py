"""A model's scores on evaluation images."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from cil_jax.core.sharing import shared
from cil_jax.data.dataset import HostImages
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine import loop
from cil_jax.engine.benchmark import Scorer
from cil_jax.networks.encoder import Encoder, Variables
from cil_jax.parts.method import Method, State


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
        self._unwrapped = method.unwrapped_scores and mesh.jit(method.unwrapped_scores)
        self._weights: list[Array] = []
        self._features = np.zeros((len(images), method.encoder.width), np.float32)
        self._encoded = np.zeros(len(images), bool)

    def scorers(self, state: State) -> tuple[Scorer, Scorer | None]:
        """By the method's `scores`, and by its `unwrapped_scores` if it has any."""
        unwrapped = partial(self._score, self._unwrapped, state) if self._unwrapped else None
        return partial(self._score, self._scores, state), unwrapped

    def _score(
        self, scores: Callable[..., Array], state: State, rows: Int[np.ndarray, "n"]
    ) -> Float[np.ndarray, "n classes"]:
        weights = jax.tree.leaves(state.encoder)
        if list(map(id, weights)) != list(map(id, self._weights)):
            self._weights = weights
            self._encoded[:] = False
        if len(missing := rows[~self._encoded[rows]]):
            self._features[missing] = encode(self._encoder, state.encoder, self._images, missing)
            self._encoded[missing] = True
        return np.asarray(scores(*mesh.replicate((state, self._features))))[rows]
