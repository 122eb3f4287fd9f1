"""HCV: iCaRL-CNN with parents found by the old network, and predictions moved to the nearest valid label set.

Wang et al. (2021), with both of its parts, SPL and Infer-HCV. Between equally near label sets the logits decide, where
the paper draws one. A parent may have a parent of its own.
With `tree.predict`, old classes have the tree's parents.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from cil_jax.core.job import Jobs, Metrics
from cil_jax.core.options import option, options
from cil_jax.networks.encoder import Features
from cil_jax.parts import (
    Columns,
    Method,
    Outputs,
    Setup,
    Stage,
    State,
    Trainer,
    class_sums,
    labels_and_teacher,
    rehearsal,
    term,
)
from cil_jax.parts.geometry import EXACT, class_means
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Scalar
from cil_jax.parts.rehearsal import with_parents
from cil_jax.parts.trainer import columns_of
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.paths import Parents, lineage


@options("hcv")
class HcvOptions:
    """For `hcv`."""

    share: float = option(0.6, "The share of a new class's images for which its parent must be predicted", high=1)


@jax.jit
def voted_parents(logits: Logits, labels: Int[Array, "n"], columns: Columns, share: float) -> Parents:
    """For each class, the old class predicted for most of its images, if for more than `share` of them."""
    predicted = (logits >= 0) & columns.old
    shares = class_means(*class_sums(predicted.astype(jnp.float32), labels, len(columns.arrival)))
    return jnp.where(shares.max(1) > share, shares.argmax(1), NO_PARENT)


def with_ancestors(outputs: Outputs, ancestors: Bool[Array, "classes classes"]) -> tuple[Scalar, Metrics]:
    """iCaRL's loss, where a new class with a parent has its ancestors as targets in place of the teacher's outputs."""
    paths = ancestors[outputs.labels]
    verified = outputs.columns.new[outputs.labels] & (paths.sum(1) > 1)
    targets = jnp.where(verified[:, None], paths, outputs.teacher_targets)
    return labels_and_teacher(outputs._replace(teacher_targets=targets))


def nearest_valid(logits: Logits, parents: Parents, seen: Bool[Array, "classes"]) -> Logits:
    """Logits that are at least 0 for one class and its ancestors, by changing the sign of as few as possible."""
    paths, logits = lineage(parents).astype(jnp.float32), jnp.where(seen, logits, -1)
    changes = jnp.where(seen, jnp.matmul(jnp.where(logits >= 0, -1.0, 1.0), paths.T, precision=EXACT), jnp.inf)
    nearest = changes == changes.min(1, keepdims=True)
    chosen = paths[jnp.where(nearest, jnp.matmul(logits, paths.T, precision=EXACT), -jnp.inf).argmax(1)]
    return jnp.where(seen, jnp.where(chosen, logits.clip(min=0), logits.clip(max=-1e-6)), -jnp.inf)


def hcv(options: HcvOptions, setup: Setup) -> Method:
    """A class's parent is settled before its phase trains."""

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        terms = []
        if stage.index:
            features = yield setup.encoder.job("teacher-features", state.encoder, stage.own)
            columns = columns_of(state, stage)
            voted = voted_parents(trainer.head(state.head, features), stage.train.labels, columns, options.share)
            state = replace(state, parents=jnp.where(columns.new, voted, state.parents))
            terms = [term(with_ancestors, ancestors=lineage(state.parents))]
        return (yield from trainer.fit(state, stage, trainer.loss(state, stage, terms)))

    method = with_parents(rehearsal(setup, train=train))

    def scores(state: State, features: Features) -> Logits:
        return nearest_valid(method.scores(state, features), state.parents, state.arrival >= 0)

    return replace(method, scores=scores)
