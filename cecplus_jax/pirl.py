"""The loss of pseudo incremental relation refinement learning (CEC+, Algorithm 1 and Eq. 6-7)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cecplus_jax import attention, krrm
from cecplus_jax.episodes import Episode
from cil_jax.core.catalogue import require_known
from cil_jax.core.job import Metrics
from cil_jax.parts.geometry import cosine
from cil_jax.parts.sgd import Hyper

# Classes come first, so that every reduction over them runs along whole rows of queries.
Scores = Float[Array, "classes n"]

_ABSENT = -1e4

MODULES = ("krrm", "attention")


def hard_concepts(
    similarity: Scores, is_true: Bool[Array, "classes n"], top_k: Int[Array, ""]
) -> Bool[Array, "classes n"]:
    """Each query's true class and its `top_k - 1` nearest others (Algorithm 1, lines 9 and 12).

    A mask by rank leaves shapes alone, so K is traced and each classifier weight is refined once for all queries.
    """
    classes, scores = jnp.arange(len(similarity)), jnp.where(is_true, jnp.inf, similarity)

    # Counting rivals is several times faster than sorting lists this short. Ties go to the lower class.
    def count(ranks: Array, rival: tuple[Array, Array]) -> tuple[Array, None]:
        score, label = rival
        return ranks + jnp.where(label < classes[:, None], score >= scores, score > scores), None

    return jax.lax.scan(count, jnp.zeros(scores.shape, int), (scores, classes), unroll=64)[0] < top_k


def hard_concept_loss(mined: Scores, refined: Scores, labels: Int[Array, "n"], hyper: Hyper) -> Float[Array, "n"]:
    """Each query's cross-entropy of the refined cosines, over the concepts that the unrefined ones find hardest."""
    logits, is_true = hyper["scale"] * refined, jnp.arange(len(refined))[:, None] == labels
    hard = jnp.where(hard_concepts(mined, is_true, hyper["top_k"]), logits, -jnp.inf)
    return jax.nn.logsumexp(hard, 0) - logits.sum(0, where=is_true)


@dataclass(frozen=True)
class PirlLoss:
    """Eq. 7 for one episode. The knowledge is trained if it is among the parameters, and else read from `hyper`.

    Without `hyper["rotation"]` the rotated classes and their queries are left out.
    """

    form: str
    module: str = "krrm"

    def __post_init__(self) -> None:
        require_known("module", self.module, MODULES)

    def __call__(
        self, params: krrm.Params, stats: None, episode: Episode, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[None, Metrics]]:
        _, ways, per_class, width = episode.query.shape
        upright = ways * per_class
        queries = episode.query.reshape(-1, width)
        local_weights = episode.support.mean(2).reshape(-1, width)  # Lines 7 and 8.
        global_weights = hyper["prototypes"].at[episode.classes].set(local_weights[:ways])  # Lines 4 and 11.
        present = (jnp.arange(2 * ways) < ways) | hyper["rotation"]

        if self.module == "attention":
            local = attention.similarity(params, local_weights, queries, present)
            overall = attention.similarity(params, global_weights, queries[:upright], jnp.array(True))
        else:
            knowledge = params["knowledge"] if "knowledge" in params else hyper["knowledge"]
            parts = (queries, local_weights, global_weights)
            new_queries, new_local, new_global = krrm.refine_together(params, parts, knowledge, self.form)
            local, overall = cosine(new_local, new_queries), cosine(new_global, new_queries[:upright])

        labels = jnp.arange(2 * upright) // per_class
        mined, local = (jnp.where(present[:, None], x, _ABSENT) for x in (cosine(local_weights, queries), local))
        # Eq. 6 adds the means over the upright and the rotated queries, which are equally many.
        local_loss = hard_concept_loss(mined, local, labels, hyper).sum(where=present[labels]) / upright
        mined = cosine(global_weights, queries[:upright])
        global_loss = hard_concept_loss(mined, overall, episode.classes.repeat(per_class), hyper).mean()
        loss = hyper["local_weight"] * local_loss + hyper["global_weight"] * global_loss
        return loss, (stats, {"local": local_loss, "global": global_loss})
