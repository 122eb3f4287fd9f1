"""UAHR: iCaRL-CNN with class centres pushed apart (GRE) and distillation aligned to inferred parents (HDA)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.catalogue import require_known
from cil_jax.core.config import require_choice, require_range
from cil_jax.core.job import Jobs, Metrics
from cil_jax.data.feeds import Batch
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.heads import Head, head_logits
from cil_jax.parts.icarl import icarl_loss
from cil_jax.parts.losses import Columns, Scalar
from cil_jax.parts.network import Outputs, forward
from cil_jax.parts.sgd import Hyper, Loss
from uahr_jax import hda
from uahr_jax.baselines.icarl_cnn import IcarlCnn
from uahr_jax.gre import extension_loss
from uahr_jax.learner import State
from uahr_jax.losses import FORMS, classification_loss, distillation_loss

PARENT_FORMS = (*FORMS, "entropy")

ExtraLoss = Callable[[Outputs, Int[Array, "n"], Any], Scalar]
"""`(outputs, labels, its traced values) -> loss`, pure."""


def total_loss(outputs: Outputs, labels: Int[Array, "n"], hyper: Hyper, form: str) -> tuple[Scalar, Metrics]:
    """Eq. 5, or the released code's version of it.

    The released form is iCaRL's loss plus the new classes' mean extension loss, weighted to stay below a tenth of it.
    """
    require_known("form", form, FORMS)
    columns: Columns = hyper["columns"]
    if form == "paper":
        extension, _ = extension_loss(outputs.features, labels, columns.seen, hyper["sigma"])
        entropy = classification_loss(outputs.logits, labels, columns)
        entropy += distillation_loss(outputs.logits, outputs.taught, columns)
        weight = hyper["gamma"] * (columns.phase > 0)
    else:
        _, extension = extension_loss(outputs.features, labels, columns.new, hyper["sigma"])
        entropy = icarl_loss(outputs.logits, labels, outputs.taught, columns, hyper["temperature"])
        weight = jax.lax.stop_gradient(entropy / (10 * extension + 1))
    return entropy + hyper["gre"] * weight * extension, {"cross_entropy": entropy, "extension": extension}


@dataclass(frozen=True)
class UahrLoss:
    """A step's loss. `stats["votes"]` counts how often this epoch's batches gave each new class each parent."""

    encoder: Encoder
    spec: Spec
    loss_form: str
    parent_form: str
    margin_form: str
    extra: tuple[ExtraLoss, ...] = ()

    def __post_init__(self) -> None:
        require_known("parent form", self.parent_form, PARENT_FORMS)

    def __call__(self, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Scalar, tuple[Any, Metrics]]:
        outputs, encoder_stats = forward(self.encoder, params, stats["encoder"], batch, hyper)
        stats = stats | {"encoder": encoder_stats}
        if outputs.teacher_features is not None:
            members, earlier = _masks(batch.labels, hyper["columns"], self.spec)
            if self.parent_form != "released":
                parents = hyper["parents"]
            else:
                parents = hda.released_parents(outputs.taught, outputs.teacher_features, members, earlier)
            # The first column counts "no parent".
            cast = jax.nn.one_hot(parents + 1, self.spec.classes + 1, dtype=jnp.int32) * members.any(1, keepdims=True)
            stats["votes"] = cast + jnp.where(batch.number == 0, 0, stats["votes"])
            old = hyper["columns"].old
            taught = hda.align(outputs.taught, members, parents, old, hyper["margin"], self.margin_form)
            outputs = outputs._replace(taught=taught)
        loss, metrics = total_loss(outputs, batch.labels, hyper, self.loss_form)
        for term, value in zip(self.extra, hyper.get("extra", ()), strict=True):
            metrics[term.__name__] = jnp.float32(term(outputs, batch.labels, value))
            loss += metrics[term.__name__]
        return loss, (stats, metrics)


class Uahr(IcarlCnn):
    """Yang et al., "Uncertainty-Aware Hierarchical Refinement for Incremental Implicitly-Refined Classification".

    A subclass adds to the loss through `extra_losses` and `extra_values`.
    """

    extra_losses: tuple[ExtraLoss, ...] = ()

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        for part in ("loss", "margins"):
            require_choice(config, f"uahr.{part}", FORMS)
        require_choice(config, "uahr.parents", PARENT_FORMS)
        require_range(config, "uahr.gamma")
        require_range(config, "uahr.sigma", low=1e-3)
        require_range(config, "uahr.margin", "uahr.entropy_threshold", high=1)
        super().__init__(config, spec)

    def loss(self) -> Loss:
        """Eq. 5 in the configured forms."""
        options = self.config.uahr
        return UahrLoss(self.encoder, self.spec, options.loss, options.parents, options.margins, self.extra_losses)

    def extra_values(self) -> tuple[Any, ...]:
        """For each of `extra_losses`, a number or a pytree of numbers. They are traced, so a sweep maps over them."""
        return (None,) * len(self.extra_losses)

    def init(self, key: PRNGKeyArray) -> State:
        """As iCaRL-CNN starts, with no parents."""
        return replace(super().init(key), parents=jnp.full(self.spec.classes, hda.NO_PARENT, jnp.int32))

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Train on the phase, and record each new class's parent: the last epoch's most frequent one."""
        options = self.config.uahr
        values = {"gre": options.gre, "sigma": options.sigma}
        # The first phase uses neither of these, so runs that differ in them share it.
        values |= {
            "gamma": options.gamma if stage.index and options.loss == "paper" else 0.0,
            "margin": options.margin * options.hda * bool(stage.index),
        }
        hyper: Hyper = {name: np.float32(value) for name, value in values.items()}
        hyper["extra"] = jax.tree.map(np.float32, self.extra_values())
        if stage.index and options.parents != "released":
            features = yield self.encoder.job("teacher-features", state.encoder, stage.own)
            columns = state.columns(stage)
            threshold = options.entropy_threshold if options.parents == "entropy" else None
            hyper["parents"] = _parents(state.head, features, stage.train.labels, columns, key, threshold, self.spec)
        votes = np.zeros((self.spec.most_new_classes, self.spec.classes + 1), np.int32)
        state, stats = yield from self.fit(state, stage, hyper, {"votes": votes})
        if not stage.index:
            return state
        parents = np.asarray(stats["votes"]).argmax(1)[: len(stage.classes)] - 1
        return replace(state, parents=state.parents.at[jnp.asarray(stage.classes, int)].set(parents))


def _masks(labels: Int[Array, "n"], columns: Columns, spec: Spec) -> tuple[hda.Members, hda.Earlier]:
    members = labels == columns.old.sum() + jnp.arange(spec.most_new_classes)[:, None]
    return members, columns.old & (columns.arrival == jnp.arange(spec.stages)[:, None])


@partial(jax.jit, static_argnames="spec")
def _parents(
    head: Head,
    features: Features,
    labels: Int[Array, "n"],
    columns: Columns,
    key: PRNGKeyArray,
    threshold: Any,
    spec: Spec,
) -> hda.Parents:
    logits, (members, earlier) = head_logits(head, features), _masks(labels, columns, spec)
    if threshold is not None:
        return hda.entropy_parents(logits, members, columns.old, threshold)
    return hda.paper_parents(logits, features, members, earlier, jax.random.permutation(key, len(labels)))
