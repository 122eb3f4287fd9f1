"""An encoder with a linear head, as student, as teacher and under validation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.backbones.encoder import Encoder, Features
from cil_jax.data.feeds import Batch
from cil_jax.training.job import Metrics
from cil_jax.training.sgd import Hyper, Training
from uahr_jax.losses import Logits, Probabilities
from uahr_jax.metrics import precision_weighted_jaccard

Head = dict[str, Array]


def init_head(key: PRNGKeyArray, width: int, classes: int) -> Head:
    """Uniform within 1 / sqrt(width), as PyTorch starts a linear layer."""
    weights = jax.random.uniform(key, (width + 1, classes), minval=-(width**-0.5), maxval=width**-0.5)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def head_logits(head: Head, features: Features) -> Logits:
    """A logit for every column, seen or not."""
    return features @ head["kernel"] + head["bias"]


class Outputs(NamedTuple):
    """The student's and the teacher's view of a batch. The first phase has no teacher, and `taught` is 0 there."""

    features: Features
    logits: Logits
    teacher_features: Features | None
    taught: Probabilities


def forward(encoder: Encoder, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Outputs, Any]:
    """Both passes over the same augmented images, and the student's new BatchNorm statistics."""
    features, stats = encoder.training_features(params["encoder"], stats, batch.images)
    logits = head_logits(params["head"], features)
    if (teacher := hyper["teacher"]) is None:
        return Outputs(features, logits, None, jnp.zeros_like(logits)), stats
    teacher_features = encoder.features(teacher["encoder"], batch.images)
    taught = jax.nn.sigmoid(head_logits(teacher["head"], teacher_features) / hyper["temperature"])
    if "revised" in hyper:  # A label that is given again outranks what the teacher makes of the image.
        taught = jnp.maximum(taught, jax.nn.one_hot(batch.labels, taught.shape[1]) * hyper["revised"])
    return Outputs(features, logits, teacher_features, taught), stats


@dataclass(frozen=True)
class FollowPlateau:
    """After an epoch, score the in-task validation set and move the plateau schedule on."""

    encoder: Encoder

    def __call__(self, carry: Training, hyper: Hyper) -> tuple[Training, Metrics]:
        assert carry.plateau is not None
        feed, size = hyper["validation"], self.encoder.batch_size
        variables = {"params": carry.params["encoder"], "batch_stats": carry.stats["encoder"]}
        key = jax.random.key(0)  # A plain transform draws nothing.

        def add(index: Array, total: Float[Array, ""]) -> Float[Array, ""]:
            batch = feed.batch(feed.plan(key), key, index)
            logits = head_logits(carry.params["head"], self.encoder.features(variables, batch.images))
            true = jax.nn.one_hot(batch.labels, logits.shape[1], dtype=bool)
            scores = precision_weighted_jaccard((logits >= 0) & hyper["columns"].seen, true)
            return total + scores.sum(where=index * size + jnp.arange(size) < feed.count)

        score = jax.lax.fori_loop(0, -(-feed.count // size), add, jnp.float32(0)) / feed.count
        plateau = carry.plateau.update(score, hyper["plateau_threshold"], hyper["patience"])
        return replace(carry, plateau=plateau), {"validation_pw_js": 100 * score}
