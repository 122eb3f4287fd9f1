"""A-GEM: a step on the new classes may not go against the gradient of a batch from the memory.

Chaudhry et al. (2019) as the IIRC benchmark runs it: the phase's loss covers the new columns, and the memory's the old.
The benchmark draws each memory batch afresh. Here they follow one shuffle of the memory through an epoch.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Alternating
from cil_jax.parts import Method, Outputs, Setup, Stage, State, Trainer, at_random, rehearsal, term
from cil_jax.parts.losses import Scalar, binary_cross_entropy
from cil_jax.parts.network_loss import NetworkLoss
from cil_jax.parts.training import LossResult, plain_gradient
from uahr_jax.training import TrainOptions


def projected(gradient: PyTree, reference: PyTree) -> PyTree:
    """Eq. 11: the nearest gradient whose product with `reference` is not negative."""
    product, length = optax.tree.vdot(gradient, reference), optax.tree.vdot(reference, reference)
    return optax.tree.add_scale(gradient, -jnp.minimum(product, 0) / jnp.maximum(length, 1e-30), reference)


def cross_entropy_over(outputs: Outputs, scored: Bool[Array, "classes"]) -> Scalar:
    """Of the labels, over the columns that `scored` marks."""
    return binary_cross_entropy(outputs.logits, outputs.targets, scored)


def constrained_gradient(loss: NetworkLoss, params: PyTree, stats: PyTree, batch: Batch) -> tuple[LossResult, PyTree]:
    """The projected gradient, for a batch that alternates between the phase's images and the memory's."""

    def gradient(part: int, stats: PyTree, scored: Array) -> tuple[LossResult, PyTree]:
        images, labels = (x.reshape(-1, 2, *x.shape[1:])[:, part] for x in (batch.images, batch.labels))
        over_columns = replace(loss, terms=(term(cross_entropy_over, scored=scored),))
        return plain_gradient(over_columns, params, stats, batch._replace(images=images, labels=labels))

    (remembered, (stats, _)), reference = gradient(1, stats, loss.columns.old)
    (value, (stats, _)), own = gradient(0, stats, loss.columns.new)
    return (value, (stats, {"memory_loss": remembered})), projected(own, reference)


def agem(options: TrainOptions, setup: Setup) -> Method:
    """The exemplars only constrain the steps, and are never trained on."""
    size = options.batch_size

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        loss, labels = trainer.loss(state, stage), stage.train.labels
        new = labels >= stage.classes.start
        old = (labels >= 0) & ~new
        if not new.any() or not old.any():  # There is nothing to project, so it trains as ER does.
            return (yield from trainer.fit(state, stage, loss))
        # An epoch covers the phase's own images.
        job = trainer.job(state, replace(stage, train=replace(stage.train, count=np.int32(new.sum()))), loss)
        feed = setup.encoder.feed(stage.train, 2 * size, order=Alternating(new, old, size))
        objective = replace(job.hyper, gradient=constrained_gradient)
        return trainer.trained(state, loss, (yield replace(job, hyper=objective, feed=feed, items_per_step=2 * size)))

    return rehearsal(setup, memory=at_random, train=train)
