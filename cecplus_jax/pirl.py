"""The loss of pseudo incremental relation refinement learning (CEC+, Algorithm 1 and Eq. 6-7)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cecplus_jax import krrm
from cecplus_jax.episodes import Episode
from cil_jax.training.geometry import cosine
from cil_jax.training.job import Metrics
from cil_jax.training.sgd import Hyper


def hard_concepts(
    similarity: Float[Array, "n classes"], labels: Int[Array, "n"], top_k: Int[Array, ""]
) -> Bool[Array, "n classes"]:
    """Each query's true class and its `top_k - 1` nearest others (Algorithm 1, lines 9 and 12).

    A mask by rank leaves shapes alone, so K is traced and each classifier weight is refined once for all queries.
    """
    columns = jnp.arange(similarity.shape[1])
    scores = jnp.where(columns == labels[:, None], jnp.inf, similarity)
    # Counting rivals is several times faster than sorting rows this short. Ties go to the lower column.
    rival, own = scores.T[:, :, None], scores[None]
    ahead = (rival > own) | ((rival == own) & (columns[:, None, None] < columns))
    return ahead.sum(0, dtype=jnp.float32) < top_k


def hard_concept_loss(
    mined: Float[Array, "n classes"], refined: Float[Array, "n classes"], labels: Int[Array, "n"], hyper: Hyper
) -> Float[Array, ""]:
    """Mean cross-entropy of the refined cosines, over the concepts that the unrefined ones find hardest."""
    logits = hyper["scale"] * refined
    normaliser = jax.nn.logsumexp(logits, 1, where=hard_concepts(mined, labels, hyper["top_k"]))
    return (normaliser - (logits * jax.nn.one_hot(labels, logits.shape[1])).sum(1)).mean()


@dataclass(frozen=True)
class PirlLoss:
    """Eq. 7 for one episode. The knowledge is trained if it is among the parameters, and else read from `hyper`."""

    form: str

    def __call__(
        self, params: krrm.Params, stats: None, episode: Episode, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[None, Metrics]]:
        _, ways, per_class, width = episode.query.shape
        upright = ways * per_class
        queries = episode.query.reshape(-1, width)
        local_weights = episode.support.mean(2).reshape(-1, width)  # Lines 7 and 8.
        global_weights = hyper["prototypes"].at[episode.classes].set(local_weights[:ways])  # Lines 4 and 11.
        weights = jnp.concatenate([local_weights, global_weights])

        knowledge = params["knowledge"] if "knowledge" in params else hyper["knowledge"]
        mined = cosine(queries, weights)
        refined = cosine(*(krrm.refine(params, vectors, knowledge, self.form) for vectors in (queries, weights)))

        local, whole = (slice(None), slice(2 * ways)), (slice(upright), slice(2 * ways, None))
        # Eq. 6 adds the means over the upright and the rotated queries, which are equally many.
        local_loss = 2 * hard_concept_loss(mined[local], refined[local], jnp.arange(2 * upright) // per_class, hyper)
        global_loss = hard_concept_loss(mined[whole], refined[whole], episode.classes.repeat(per_class), hyper)
        loss = hyper["local_weight"] * local_loss + hyper["global_weight"] * global_loss
        return loss, (stats, {"local": local_loss, "global": global_loss})
