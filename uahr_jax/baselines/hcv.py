"""HCV: iCaRL-CNN with parents found by the old network, and predictions moved to the nearest valid label set.

Wang et al. (2021), with both of its parts, SPL and Infer-HCV. Between equally near label sets the logits decide, where
the paper draws one. A parent may have a parent of its own.
With `tree.predict`, old classes have the tree's parents.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.job import Jobs, Metrics
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import EXACT, class_means, class_sums
from cil_jax.parts.heads import Head, Logits, head_logits
from cil_jax.parts.icarl import distilled
from cil_jax.parts.losses import Columns, Scalar
from cil_jax.parts.network import Outputs
from cil_jax.parts.sgd import Hyper
from uahr_jax.hda import NO_PARENT
from uahr_jax.learner import PhaseLearner, State
from uahr_jax.tree.paths import Parents, lineage


@jax.jit
def voted_parents(head: Head, features: Features, labels: Int[Array, "n"], columns: Columns, share: float) -> Parents:
    """For each class, the old class predicted for most of its images, if for more than `share` of them."""
    predicted = (head_logits(head, features) >= 0) & columns.old
    shares = class_means(*class_sums(predicted.astype(jnp.float32), labels, len(columns.arrival)))
    return jnp.where(shares.max(1) > share, shares.argmax(1), NO_PARENT)


def with_parents(outputs: Outputs, labels: Int[Array, "n"], hyper: Hyper, exclusive: bool) -> tuple[Scalar, Metrics]:
    """iCaRL's loss, where a new class with a parent has its ancestors as targets in place of the teacher's outputs."""
    paths = hyper["lineage"][labels]
    verified = hyper["columns"].new[labels] & (paths.sum(1) > 1)
    taught = jnp.where(verified[:, None], paths, outputs.taught)
    return distilled(outputs._replace(taught=taught), labels, hyper, exclusive)


def nearest_valid(logits: Logits, parents: Parents, seen: Bool[Array, "classes"]) -> Logits:
    """Logits that are at least 0 for one class and its ancestors, by changing the sign of as few as possible."""
    paths, logits = lineage(parents).astype(jnp.float32), jnp.where(seen, logits, -1)
    changes = jnp.where(seen, jnp.matmul(jnp.where(logits >= 0, -1.0, 1.0), paths.T, precision=EXACT), jnp.inf)
    nearest = changes == changes.min(1, keepdims=True)
    chosen = paths[jnp.where(nearest, jnp.matmul(logits, paths.T, precision=EXACT), -jnp.inf).argmax(1)]
    return jnp.where(seen, jnp.where(chosen, logits.clip(min=0), logits.clip(max=-1e-6)), -jnp.inf)


class Hcv(PhaseLearner):
    """A class's parent is settled before its phase trains."""

    objective = with_parents

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, "hcv.share", high=1)
        super().__init__(config, spec)

    def init(self, key: PRNGKeyArray) -> State:
        """With no parents."""
        return replace(super().init(key), parents=jnp.full(self.spec.classes, NO_PARENT, jnp.int32))

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Find the new classes' parents, and train."""
        if stage.index:
            features = yield self.encoder.job("teacher-features", state.encoder, stage.own)
            columns = state.columns(stage)
            voted = voted_parents(state.head, features, stage.train.labels, columns, self.config.hcv.share)
            state = replace(state, parents=jnp.where(columns.new, voted, state.parents))
        return (yield from super().train(state, stage, key))

    def values(self, state: State, stage: Stage) -> Hyper:
        """Each class with its ancestors."""
        return {"lineage": lineage(state.parents)}

    def scores(self, state: State, features: Features) -> Logits:
        """Always a valid label set. The tree's already is."""
        return nearest_valid(super().scores(state, features), state.parents, state.arrival >= 0)
