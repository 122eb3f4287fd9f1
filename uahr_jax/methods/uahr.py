"""UAHR: iCaRL-CNN with class centres pushed apart (GRE) and distillation aligned to inferred parents (HDA)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Features
from cil_jax.parts import Columns, Method, Outputs, Setup, Spec, Stage, State, Trainer, bind, rehearsal, term
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Probabilities
from cil_jax.parts.rehearsal import require_terms, with_parents
from cil_jax.parts.terms import Term
from cil_jax.parts.trainer import columns_of
from uahr_jax import hda
from uahr_jax.losses import FORMS
from uahr_jax.training import TemperatureOptions
from uahr_jax.tree.paths import Parents
from uahr_jax.uahr import total_loss


@options("uahr")
class UahrOptions:
    """For `uahr`. Where the paper and its released code differ, a key takes `paper` or `released`."""

    gre: bool = option(True, "Global representation extension")
    hda: bool = option(True, "Hierarchical distribution alignment. Without it, parents are still inferred")
    loss: str = option("released", "The form of Eq. 5", choices=FORMS)
    parents: str = option("released", "How parents are found. `entropy` is Table 2's", choices=(*FORMS, "entropy"))
    margins: str = option("released", "When the margin applies", choices=FORMS, when=lambda own: own.hda)
    gamma: float = option(
        10.0, "The weight of GRE in the `paper` loss", when=lambda own: own.gre and own.loss == "paper"
    )
    sigma: float = option(0.1, "The width of the RBF kernel", low=1e-3, when=lambda own: own.gre)
    margin: float = option(0.1, "Added to or taken from the teacher's probabilities", high=1, when=lambda own: own.hda)
    entropy_threshold: float = option(
        0.5,
        "For `entropy`: the share of the greatest entropy below which a class has a parent",
        high=1,
        when=lambda own: own.parents == "entropy",
    )


def uahr(options: UahrOptions, setup: Setup, terms: Sequence[Term] = ()) -> Method:
    """Yang et al., "Uncertainty-Aware Hierarchical Refinement for Incremental Implicitly-Refined Classification".

    Args:
        terms: Added to the loss from the second phase on. They see the teacher's targets after alignment.
    """
    require_terms(terms)
    spec, margin = setup.spec, options.margin if options.hda else 0.0
    whole_loss = partial(term, total_loss, form=options.loss, sigma=options.sigma, gre=float(options.gre))

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        votes = np.zeros((spec.most_new_classes, spec.classes + 1), np.int32)
        if not stage.index:  # It has no gamma and no alignment, so runs that differ in them share it.
            loss = trainer.loss(state, stage, [whole_loss(gamma=0.0)])
            return trainer.trained(state, loss, (yield trainer.job(state, stage, loss, votes=votes)))

        parents = None
        if options.parents != "released":
            features = yield setup.encoder.job("teacher-features", state.encoder, stage.own)
            threshold = options.entropy_threshold if options.parents == "entropy" else None
            logits, columns = trainer.head(state.head, features), columns_of(state, stage)
            parents = _phase_parents(logits, features, stage.train.labels, columns, key, threshold, spec)
        retarget = bind(_aligned, spec=spec, parents=parents, margin=margin, form=options.margins)
        loss = replace(trainer.loss(state, stage, [whole_loss(gamma=options.gamma), *terms]), retarget=retarget)
        result = yield trainer.job(state, stage, loss, votes=votes)

        # Each new class's parent is the one that it had most often in the last epoch.
        most_frequent = np.asarray(result.stats["votes"]).argmax(1)[: len(stage.classes)] - 1
        state = replace(state, parents=state.parents.at[jnp.asarray(stage.classes, int)].set(most_frequent))
        return trainer.trained(state, loss, result)

    return with_parents(rehearsal(setup, temperature=setup.options(TemperatureOptions).temperature, train=train))


def _aligned(
    outputs: Outputs, stats: PyTree, batch: Batch, *, spec: Spec, parents: Parents | None, margin: float, form: str
) -> tuple[Probabilities, PyTree]:
    """Eq. 4's targets. `stats["votes"]` counts how often this epoch's batches gave each new class each parent."""
    members, earlier = _masks(outputs.labels, outputs.columns, spec)
    if parents is None:
        parents = hda.released_parents(outputs.teacher_targets, outputs.teacher_features, members, earlier)
    # The first column counts "no parent".
    cast = jax.nn.one_hot(parents + 1, spec.classes + 1, dtype=jnp.int32) * members.any(1, keepdims=True)
    votes = cast + jnp.where(batch.number == 0, 0, stats["votes"])
    targets = hda.align(outputs.teacher_targets, members, parents, outputs.columns.old, margin, form)
    return targets, stats | {"votes": votes}


def _masks(labels: Int[Array, "n"], columns: Columns, spec: Spec) -> tuple[hda.Members, hda.Earlier]:
    members = labels == columns.old.sum() + jnp.arange(spec.most_new_classes)[:, None]
    return members, columns.old & (columns.arrival == jnp.arange(spec.stages)[:, None])


@partial(jax.jit, static_argnames="spec")
def _phase_parents(
    logits: Logits,
    features: Features,
    labels: Int[Array, "n"],
    columns: Columns,
    key: PRNGKeyArray,
    threshold: float | None,
    spec: Spec,
) -> Parents:
    members, earlier = _masks(labels, columns, spec)
    if threshold is not None:
        return hda.entropy_parents(logits, members, columns.old, threshold)
    return hda.paper_parents(logits, features, members, earlier, jax.random.permutation(key, len(labels)))
