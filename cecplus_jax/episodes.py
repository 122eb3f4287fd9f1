"""Pseudo-incremental tasks, drawn from cached features (CEC+, Algorithm 1, lines 3 to 6)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.sharing import shared
from cil_jax.data.feeds import Samples
from cil_jax.data.orders import draw_episode
from cil_jax.networks.encoder import Encoder, Features, Variables
from cil_jax.parts import Spec
from cil_jax.parts.whitening import Whitening

TURNS = 4


class Choice(NamedTuple):
    """An episode's random choices. Each class has one rotation, for its support and its queries alike."""

    classes: Int[Array, "ways"]
    turns: Int[Array, "ways"]
    positions: Int[Array, "ways images"]
    views: Int[Array, "2 ways images"]


class Episode(NamedTuple):
    """Features of the pseudo new classes. The first axis is upright, then rotated."""

    classes: Int[Array, "ways"]
    support: Float[Array, "2 ways shots d"]
    query: Float[Array, "2 ways queries d"]


@struct.dataclass
class EpisodeFeed:
    """Episodes cut from a table of features.

    Attributes:
        members: Each base class's positions in the table, padded.
    """

    table: Float[Array, "views turns n d"]
    members: Int[np.ndarray, "classes most"]
    ways: int = struct.field(pytree_node=False)
    shots: int = struct.field(pytree_node=False)
    queries: int = struct.field(pytree_node=False)

    def plan(self, key: PRNGKeyArray) -> None:
        """Episodes are independent, so an epoch has no plan."""

    def choose(self, key: PRNGKeyArray) -> Choice:
        """Distinct classes, and distinct images of each."""
        lots = jax.random.uniform(key, (self.ways, 2 + 3 * (self.shots + self.queries)))
        turns = 1 + (lots[:, 1] * (TURNS - 1)).astype(int)
        image_lots, *view_lots = jnp.split(lots[:, 2:], 3, 1)
        classes, positions = draw_episode(self.members, lots[:, 0], image_lots)
        views = (jnp.stack(view_lots) * len(self.table)).astype(int)
        return Choice(classes, turns, positions, views)

    def batch(self, plan: None, key: PRNGKeyArray, index: Int[Array, ""]) -> Episode:
        """One episode."""
        choice = self.choose(key)
        turns = jnp.stack([jnp.zeros_like(choice.turns), choice.turns])[..., None]
        support, query = (
            self.table[choice.views[..., part], turns, choice.positions[:, part]]
            for part in (slice(self.shots), slice(self.shots, None))
        )
        return Episode(choice.classes, support, query)


def sample_episode(
    key: PRNGKeyArray, features: Float[Array, "4 classes images d"], ways: int = 25, shots: int = 1, queries: int = 15
) -> Episode:
    """Draw one pseudo-incremental task (CEC+, Algorithm 1, lines 3 to 6). Under `jit` the three sizes are static.

    Args:
        features: Of each base class's images, upright and then turned by 90, 180 and 270 degrees.
        ways: Distinct classes.
        shots, queries: Distinct support and query images of each.
    """
    if features.ndim != 4 or len(features) != TURNS:
        raise ValueError(f"features must have the shape [{TURNS}, classes, images, width], not {features.shape}")
    _, classes, images, width = features.shape
    if ways > classes or shots + queries > images:
        raise ValueError(f"{classes} classes of {images} images cannot fill {ways} ways of {shots} + {queries}")
    table, members = jnp.reshape(features, (1, TURNS, -1, width)), np.arange(classes * images).reshape(classes, images)
    return EpisodeFeed(table, members, ways, shots, queries).batch(None, key, jnp.int32(0))


def shortfall(spec: Spec, ways_name: str, ways: int, images_name: str, images: int) -> str | None:
    """Why the base session cannot fill an episode, naming the config's keys."""
    if ways > spec.base_classes:
        return f"{ways_name} is {ways}, but there are only {spec.base_classes} base classes"
    if images > spec.smallest_base_class:
        return f"{images_name} is {images}, but a base class has only {spec.smallest_base_class} images"
    return None


def cache_features(
    encoder: Encoder,
    variables: Variables,
    samples: Samples,
    plain: Features,
    views: int,
    whitening: Whitening | None = None,
) -> Jobs[Float[Array, "views turns n d"]]:
    """Encode each image in four rotations of `views` augmented views. With no views, use the plain image."""
    tables = [] if views else [plain]
    for view in range(max(views, 1)):
        for turns in range(0 if views else 1, TURNS):
            tables.append((yield encoder.job(f"view{view}-turn{turns}", variables, samples, views > 0, turns)))
    return _table(tables, whitening)


@shared
@jax.jit
def _table(parts: list[Features], whitening: Whitening | None) -> Float[Array, "views turns n d"]:
    table = jnp.stack(parts).reshape(-1, TURNS, *parts[0].shape)
    return whitening(table) if whitening else table
