"""The loss with which `tree` trains an encoder."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cil_jax.core.job import Metrics
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.geometry import cosine
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Scalar
from cil_jax.parts.lucir import feature_drift
from cil_jax.parts.sgd import Hyper

_SCALE, _TEMPERATURE = 16, 2


def tree_softmax_loss(
    logits: Logits, labels: Int[Array, "n"], accepts: Bool[Array, "classes classes"], counts: Float[Array, "classes"]
) -> Scalar:
    """Cross-entropy in which a label is right for every column that its row of `accepts` marks.

    Adding the log of each class's `counts` in the training set keeps the many new images from biasing the logits
    (Menon et al., 2021), and leaves out the classes that have none.
    """
    logits, seen = logits + jnp.log(jnp.maximum(counts, 1)), counts > 0
    return (jax.nn.logsumexp(logits, 1, where=seen) - jax.nn.logsumexp(logits, 1, where=seen & accepts[labels])).mean()


@dataclass(frozen=True)
class TreeLoss:
    """The tree softmax on a cosine head, plus distillation of the teacher's features and of its old classes' odds."""

    encoder: Encoder

    def __call__(self, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Scalar, tuple[Any, Metrics]]:
        features, encoder_stats = self.encoder.training_features(params["encoder"], stats["encoder"], batch.images)
        logits = _SCALE * cosine(features, params["head"]["kernel"].T)
        loss = tree_softmax_loss(logits, batch.labels, hyper["accepts"], hyper["counts"])
        metrics = {"cross_entropy": loss}
        if teacher := hyper["teacher"]:
            before, old = self.encoder.features(teacher["encoder"], batch.images), hyper["columns"].old
            taught = jax.nn.softmax(_SCALE * cosine(before, teacher["head"]["kernel"].T) / _TEMPERATURE, where=old)
            odds = (
                jax.nn.logsumexp(logits / _TEMPERATURE, 1, where=old) - (taught * logits).sum(1) / _TEMPERATURE
            ).mean()
            drift = feature_drift(features, before)
            loss += hyper["logit_weight"] * _TEMPERATURE**2 * odds + hyper["feature_weight"] * drift
            metrics["drift"] = drift
        return loss, ({"encoder": encoder_stats}, metrics)
