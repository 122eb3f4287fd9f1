"""Following the in-task validation score."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cil_jax.core.job import ENDED, Metrics
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.heads import head_logits
from cil_jax.parts.network import label_sets
from cil_jax.parts.sgd import Hyper, Training
from uahr_jax.metrics import precision_weighted_jaccard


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
            true = label_sets(batch.labels, hyper) > 0
            scores = precision_weighted_jaccard((logits >= 0) & hyper["columns"].seen, true)
            return total + scores.sum(where=index * size + jnp.arange(size) < feed.count)

        score = jax.lax.fori_loop(0, -(-feed.count // size), add, jnp.float32(0)) / feed.count
        plateau = carry.plateau.update(score, hyper["plateau_threshold"], hyper["patience"])
        ended = plateau.decays >= hyper["max_decays"]
        return replace(carry, plateau=plateau), {"validation_pw_js": 100 * score, ENDED: ended}
