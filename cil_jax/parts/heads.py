"""Heads with a column for every class, seen or not. A head's kind follows from the weights that it has."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import class_sums, cosine, normalise

Head = dict[str, Array]
Logits = Float[Array, "n classes"]


def linear_head(key: PRNGKeyArray, width: int, classes: int) -> Head:
    """Uniform within 1 / sqrt(width), as PyTorch starts a linear layer."""
    weights = jax.random.uniform(key, (width + 1, classes), minval=-(width**-0.5), maxval=width**-0.5)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def cosine_head(key: PRNGKeyArray, width: int, classes: int, scale: float = 1, proxies: int = 1) -> Head:
    """Cosines times a learnt scale. The kernel is [proxies, width, classes]."""
    kernel = jax.random.uniform(key, (proxies, width, classes), minval=-(width**-0.5), maxval=width**-0.5)
    return {"kernel": kernel, "scale": jnp.float32(scale)}


def similarity(head: Head, features: Features) -> Logits:
    """A cosine head before its scale. A class's proxies are averaged by the softmax of their cosines, as in PODNet."""
    cosines = jax.vmap(lambda kernel: cosine(features, kernel.T))(head["kernel"])
    return cosines[0] if len(cosines) == 1 else (jax.nn.softmax(cosines, 0) * cosines).sum(0)


def head_logits(head: Head, features: Features) -> Logits:
    """A logit for every column."""
    return head["scale"] * similarity(head, features) if "scale" in head else features @ head["kernel"] + head["bias"]


def with_columns(head: Head, kernel: Array, columns: Bool[Array, "classes"]) -> Head:
    """The head with these columns taken from another kernel."""
    return head | {"kernel": jnp.where(columns, kernel, head["kernel"])}


def mean_directions(features: Features, labels: Int[Array, "n"], classes: int) -> Float[Array, "classes d"]:
    """The direction of the mean of each class's unit features."""
    return normalise(class_sums(normalise(features), labels, classes)[0])


def imprinted(
    head: Head, directions: Float[Array, "*proxies classes d"], new: Bool[Array, "classes"], old: Bool[Array, "classes"]
) -> Head:
    """The new columns set to unit `directions` at the old columns' mean length, or at length 1 if there are none."""
    lengths = jnp.linalg.norm(head["kernel"], axis=-2)
    return with_columns(head, jnp.where(old.any(), lengths.mean(where=old), 1) * directions.mT, new)
