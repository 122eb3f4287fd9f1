"""Following the in-task validation score."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array

from cil_jax.core.job import ENDED, Metrics
from cil_jax.data.feeds import ImageFeed
from cil_jax.parts import (
    Objective,
)
from cil_jax.parts.losses import Scalar
from cil_jax.parts.network_loss import NetworkLoss
from cil_jax.parts.training import Training
from uahr_jax.metrics import precision_weighted_jaccard


@struct.dataclass
class Validation:
    """The in-task validation set, and the `plateau` schedule's numbers."""

    feed: ImageFeed
    threshold: float
    patience: int
    max_decays: int


def follow_plateau(carry: Training, objective: Objective) -> tuple[Training, Metrics]:
    """After an epoch, score the in-task validation set and move the plateau schedule on."""
    loss, validation = objective.loss, objective.validation
    assert carry.plateau is not None and isinstance(loss, NetworkLoss)
    feed, size = validation.feed, loss.encoder.batch_size
    variables = {"params": carry.params["encoder"], **carry.stats["encoder"]}
    key = jax.random.key(0)  # A plain transform draws nothing.

    def add(index: Array, total: Scalar) -> Scalar:
        batch = feed.batch(feed.plan(key), key, index)
        logits = loss.head(carry.params["head"], loss.encoder.features(variables, batch.images))
        scores = precision_weighted_jaccard((logits >= 0) & loss.columns.seen, loss.label_sets(batch.labels) > 0)
        return total + scores.sum(where=index * size + jnp.arange(size) < feed.count)

    score = jax.lax.fori_loop(0, -(-feed.count // size), add, jnp.float32(0)) / feed.count
    plateau = carry.plateau.update(score, validation.threshold, validation.patience)
    metrics = {"validation_pw_js": 100 * score, ENDED: plateau.decays >= validation.max_decays}
    return replace(carry, plateau=plateau), metrics
