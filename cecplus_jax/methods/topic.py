"""TOPIC: a neural gas picks anchors whose features are held in place, while new classes are drawn apart from them.

Tao et al. (2020), with the deviations of `cecplus_jax.tuning`. The loss weights and the unit features are those of
xyutao/fscil, which withholds its neural gas and its min-max loss, so those two are our reading. Each class has a gas of
its own, of `memory.per_class` nodes, where theirs has 400 for all. A node's variances are its class's. A batch is half
new images and half anchors, which are augmented too, where theirs has all of both. The encoder's rate is divided by
twice the anchors' weight, as in `ncm`.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cecplus_jax.tuning import TuningOptions
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.data.orders import Alternating
from cil_jax.networks.encoder import Features
from cil_jax.parts import (
    Method,
    Outputs,
    Setup,
    Stage,
    State,
    Trainer,
    by_class,
    class_sums,
    normalise,
    rehearsal,
    term,
)
from cil_jax.parts.geometry import class_means, squared_distances
from cil_jax.parts.losses import Scalar, mean_among
from cil_jax.parts.memory import MemoryOptions
from cil_jax.parts.training import with_factors

_ROUNDS = 30


@options("topic")
class TopicOptions:
    """For `topic`."""

    anchor_weight: float = option(
        5.5, "On an anchor's squared drift. Its authors have 350 on the mean over 64 features"
    )
    pull_weight: float = option(0.3, "On a new image's squared distance to its class's node")
    push_weight: float = option(1e-4, "On how far within the margin that node's neighbours are")
    margin: float = option(0.5, "A distance between unit features", high=2)


def neural_gas(features: Float[np.ndarray, "n d"], count: int) -> Int[np.ndarray, "count"]:
    """The distinct samples nearest to `count` nodes. A sample pulls a node by exp(-rank / reach), and reach falls."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    units = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-6)
    nodes = units[:1]
    while len(nodes) < count:  # Nodes that started together could stay in one cluster.
        nodes = np.vstack([nodes, units[cdist(nodes, units).min(0).argmax()]])
    for reach in np.geomspace(count / 2, 0.1, _ROUNDS):
        ranks = cdist(nodes, units).argsort(0).argsort(0)
        pulls = np.exp(-(ranks - ranks.min(1, keepdims=True)) / reach)  # The shift cancels, and prevents underflow.
        nodes = pulls @ units / pulls.sum(1, keepdims=True)
    return linear_sum_assignment(cdist(nodes, units))[1]


def inverse_variances(nodes: Features, labels: Int[Array, "n"], classes: int) -> Float[Array, "classes d"]:
    """Each class's weight for each feature, with a mean of 1. A few nodes' variances are shrunk towards their mean."""
    means = class_means(*class_sums(nodes, labels, classes))
    variances = class_means(*class_sums(jnp.square(nodes - means[labels]), labels, classes))
    inverses = 1 / (variances + variances.mean(1, keepdims=True) + 1e-8)
    return inverses / inverses.mean(1, keepdims=True)


def new_cross_entropy(outputs: Outputs) -> Scalar:
    """Of the session's own images alone: anchors are not trained on their labels."""
    losses = jax.nn.logsumexp(outputs.logits, 1, where=outputs.columns.seen) - (outputs.targets * outputs.logits).sum(1)
    return mean_among(losses, outputs.columns.new[outputs.labels])


def anchor_loss(outputs: Outputs, weights: Float[Array, "classes d"]) -> Scalar:
    """The anchors' squared drift from the teacher's features, which counts less where their class varies more."""
    squares = jnp.square(normalise(outputs.features) - normalise(outputs.teacher_features))
    return mean_among((weights[outputs.labels] * squares).sum(1), outputs.columns.old[outputs.labels])


def min_max_loss(
    outputs: Outputs, nodes: Features, node_labels: Int[Array, "nodes"], pull: float, push: float, margin: float
) -> Scalar:
    """Pull each new image to its class's node, and push that node from the nearest one of another class to the image.

    A new class's node is its mean in the batch. `nodes` are the old classes', with -1 as the label of any padding.
    """
    units, labels, classes = normalise(outputs.features), outputs.labels, len(outputs.columns.arrival)
    sums, counts = class_sums(units, labels, classes)
    centres, has_centre = class_means(sums, counts), outputs.columns.new & (counts > 0)
    nodes = jnp.concatenate([nodes, centres])
    node_labels = jnp.concatenate([node_labels, jnp.where(has_centre, jnp.arange(classes), -1)])
    is_rival = (node_labels >= 0) & (node_labels != labels[:, None])
    neighbours = nodes[jnp.where(is_rival, squared_distances(units, nodes), jnp.inf).argmin(1)]
    gaps = jnp.sqrt(jnp.square(centres[labels] - neighbours).sum(1) + 1e-12)
    losses = pull * jnp.square(units - centres[labels]).sum(1) + push * jax.nn.relu(margin - gaps)
    return mean_among(losses, outputs.columns.new[labels])


def topic(options: TopicOptions, setup: Setup) -> Method:
    """The head predicts, and its old columns are held."""
    if not setup.options(MemoryOptions).per_class:
        raise InputError("memory.per_class must be at least 1, because topic's anchors are its exemplars")
    half = max(setup.options(TuningOptions).batch_size // 2, 1)

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        labels = stage.train.labels
        new = labels >= stage.classes.start
        old = (labels >= 0) & ~new
        if not new.any():  # `cil learn` has brought only more images of known classes.
            return state
        nodes = normalise((yield setup.encoder.job("nodes", state.encoder, stage.train)))
        node_labels = jnp.where(old, labels, -1)
        strengths = {"pull": options.pull_weight, "push": options.push_weight, "margin": options.margin}
        terms = [
            term(new_cross_entropy),
            term(anchor_loss, options.anchor_weight, weights=inverse_variances(nodes, node_labels, len(state.arrival))),
            term(min_max_loss, nodes=nodes, node_labels=node_labels, **strengths),
        ]
        loss = trainer.loss(state, stage, terms)
        job = with_factors(trainer.job(state, stage, loss), encoder=1 / max(2 * options.anchor_weight, 1))
        feed = setup.encoder.feed(stage.train, 2 * half, order=Alternating(new, old, half))
        return trainer.trained(state, loss, (yield replace(job, feed=feed)))

    return rehearsal(setup, memory=by_class(neural_gas), hold_old=True, train=train)
