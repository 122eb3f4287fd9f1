"""The loss of pseudo incremental relation refinement learning (CEC+, Algorithm 1 and Eq. 6-7)."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from cecplus_jax import attention, krrm
from cecplus_jax.episodes import Episode
from cil_jax.core.errors import require_known
from cil_jax.core.job import Metrics
from cil_jax.core.types import PyTree
from cil_jax.parts.geometry import cosine

# Classes come first, so that every reduction over them runs along whole rows of queries.
Scores = Float[Array, "classes n"]

_ABSENT = -1e4

MODULES = ("krrm", "attention")


def hard_concepts(
    similarity: Scores, is_true: Bool[Array, "classes n"], top_k: int | Int[Array, ""]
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


def hard_concept_loss(
    mined: Scores, logits: Scores, labels: Int[Array, "n"], top_k: int | Int[Array, ""]
) -> Float[Array, "n"]:
    """Each query's cross-entropy of the refined `logits`, over the concepts that the unrefined cosines find hardest."""
    is_true = jnp.arange(len(logits))[:, None] == labels
    hard = jnp.where(hard_concepts(mined, is_true, top_k), logits, -jnp.inf)
    return jax.nn.logsumexp(hard, 0) - logits.sum(0, where=is_true)


@struct.dataclass
class PirlLoss:
    """Eq. 7 for one episode, as a pytree of its numbers. `pirl_loss` explains them."""

    form: str = struct.field(pytree_node=False, default="layernorm")
    module: str = struct.field(pytree_node=False, default="krrm")
    scale: float = 16.0
    top_k: int = 20
    rotation: bool = True
    local_weight: float = 1.0
    global_weight: float = 1.0

    def __post_init__(self) -> None:
        require_known("module", self.module, MODULES)

    def __call__(
        self, params: krrm.Params, episode: Episode, prototypes: krrm.Vectors, knowledge: krrm.Knowledge
    ) -> tuple[Float[Array, ""], Metrics]:
        """The loss, and its `local` and `global` parts."""
        _, ways, per_class, width = episode.query.shape
        upright = ways * per_class
        queries = episode.query.reshape(-1, width)
        local_weights = episode.support.mean(2).reshape(-1, width)  # Lines 7 and 8.
        global_weights = jnp.asarray(prototypes).at[episode.classes].set(local_weights[:ways])  # Lines 4 and 11.
        present = (jnp.arange(2 * ways) < ways) | self.rotation

        if self.module == "attention":
            local = attention.similarity(params, local_weights, queries, present)
            overall = attention.similarity(params, global_weights, queries[:upright], jnp.array(True))
        else:
            parts = (queries, local_weights, global_weights)
            new_queries, new_local, new_global = krrm.refine_together(params, parts, knowledge, self.form)
            local, overall = cosine(new_local, new_queries), cosine(new_global, new_queries[:upright])

        labels = jnp.arange(2 * upright) // per_class
        mined, local = (jnp.where(present[:, None], x, _ABSENT) for x in (cosine(local_weights, queries), local))
        # Eq. 6 adds the means over the upright and the rotated queries, which are equally many.
        local_loss = (
            hard_concept_loss(mined, self.scale * local, labels, self.top_k).sum(where=present[labels]) / upright
        )
        mined, labels = cosine(global_weights, queries[:upright]), episode.classes.repeat(per_class)
        global_loss = hard_concept_loss(mined, self.scale * overall, labels, self.top_k).mean()
        loss = self.local_weight * local_loss + self.global_weight * global_loss
        return loss, {"local": local_loss, "global": global_loss}


def pirl_loss(
    variables: Mapping[str, PyTree],
    episode: Episode,
    prototypes: Float[Array, "classes d"],
    knowledge: Float[Array, "known d"] | None = None,
    *,
    form: str = "layernorm",
    scale: float = 16.0,
    top_k: int = 20,
    rotation: bool = True,
    local_weight: float = 1.0,
    global_weight: float = 1.0,
) -> Float[Array, ""]:
    """The loss that trains `KRRM` on one episode (CEC+, Algorithm 1 and Eq. 6-7). Every number may be traced.

    Args:
        variables: From `KRRM(form).init`, or their `params`.
        episode: From `sample_episode`.
        prototypes: Every base class's mean feature.
        knowledge: What KRRM attends to. By default the prototypes.
        scale: The factor on cosines.
        top_k: Hard concepts kept for each query.
        rotation: Count the rotated classes and their queries.
        local_weight, global_weight: For the episode's own classes, and for all base classes.
    """
    loss = PirlLoss(form, "krrm", scale, top_k, rotation, local_weight, global_weight)
    params = variables.get("params", variables)
    return loss(params, episode, prototypes, prototypes if knowledge is None else knowledge)[0]
