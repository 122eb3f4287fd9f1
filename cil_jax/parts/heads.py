"""Heads with a column for every class, seen or not."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import class_sums, cosine, normalise

type HeadParams = PyTree
"""A dict of arrays. The last axis of its `kernel` is the classes, and the one before it the features."""

Logits = Float[Array, "n classes"]


class Head(Protocol):
    """Two pure functions. Heads that compare equal share their compiled steps."""

    def init(self, key: PRNGKeyArray, width: int, classes: int) -> HeadParams:
        """The first weights."""

    def __call__(self, params: HeadParams, features: Features) -> Logits:
        """A logit for every column."""


@dataclass(frozen=True)
class LinearHead:
    """Weights and a bias, uniform within 1 / sqrt(width) at first, as PyTorch starts a linear layer."""

    def init(self, key: PRNGKeyArray, width: int, classes: int) -> HeadParams:
        weights = uniform_weights(key, (width + 1, classes), width)
        return {"kernel": weights[:-1], "bias": weights[-1]}

    def __call__(self, params: HeadParams, features: Features) -> Logits:
        return features @ params["kernel"] + params["bias"]


@dataclass(frozen=True)
class CosineHead:
    """Cosines times a learnt scale.

    Attributes:
        scale: At first.
        proxies: Weight vectors for each class. Their cosines are averaged by their own softmax, as in PODNet.
    """

    scale: float = 1.0
    proxies: int = 1

    def init(self, key: PRNGKeyArray, width: int, classes: int) -> HeadParams:
        return {"kernel": uniform_weights(key, (self.proxies, width, classes), width), "scale": jnp.float32(self.scale)}

    def __call__(self, params: HeadParams, features: Features) -> Logits:
        cosines = jax.vmap(lambda kernel: cosine(features, kernel.T))(params["kernel"])
        averaged = cosines[0] if len(cosines) == 1 else (jax.nn.softmax(cosines, 0) * cosines).sum(0)
        return params["scale"] * averaged


def best_class(scores: Logits) -> tuple[Bool[Array, "n classes"], Float[Array, "n classes"]]:
    """The decision where an image has one label: the best class, and the softmax."""
    return jax.nn.one_hot(scores.argmax(1), scores.shape[1], dtype=bool), jax.nn.softmax(scores)


def uniform_weights(key: PRNGKeyArray, shape: tuple[int, ...], width: int) -> Array:
    """Within 1 / sqrt(width) of 0."""
    return jax.random.uniform(key, shape, minval=-(width**-0.5), maxval=width**-0.5)


def with_columns(head: HeadParams, kernel: Array, columns: Bool[Array, "classes"]) -> HeadParams:
    """The head with these columns taken from another kernel."""
    return head | {"kernel": jnp.where(columns, kernel, head["kernel"])}


def mean_directions(features: Features, labels: Int[Array, "n"], classes: int) -> Float[Array, "classes d"]:
    """The direction of the mean of each class's unit features."""
    return normalise(class_sums(normalise(features), labels, classes)[0])


def imprinted(
    head: HeadParams,
    directions: Float[Array, "*proxies classes d"],
    new: Bool[Array, "classes"],
    old: Bool[Array, "classes"],
) -> HeadParams:
    """The new columns set to unit `directions` at the old columns' mean length, or at length 1 if there are none."""
    lengths = jnp.linalg.norm(head["kernel"], axis=-2)
    return with_columns(head, jnp.where(old.any(), lengths.mean(where=old), 1) * directions.mT, new)
