"""C-FSCIL: one layer maps class means to nearly orthogonal prototypes, and is retrained on those means in each session.

Hersche et al. (2022), as in IBM/constrained-FSCIL. The encoder is the shared pretraining's and stays fixed, so the
episodes train only the layer, on features without augmentation. Theirs train a ResNet-12 with it. The layer's bias
starts by centring the features, and an episode's attention covers only the base classes. The last episode is kept,
where that code keeps the best on the test set. A base class's mean is of all its images, and each session's optimiser
starts afresh.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cecplus_jax.pretraining import pretrain
from cil_jax.core.job import Job, Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch, ImageFeed
from cil_jax.data.orders import Episodes
from cil_jax.networks.encoder import Features
from cil_jax.parts import (
    LinearHead,
    Method,
    Objective,
    OptimiserOptions,
    Setup,
    Stage,
    State,
    bind,
    class_sums,
    cosine,
    normalise,
    on_prototypes,
    training_job,
)
from cil_jax.parts.heads import HeadParams, Logits
from cil_jax.parts.loops import StepNumbers
from cil_jax.parts.losses import Scalar, mean_among
from cil_jax.parts.prototypes import prototypes_of, require_training_features
from cil_jax.parts.training import Loss, LossResult

Prototypes = Float[Array, "classes width"]
Seen = Bool[Array, "classes"]

_LAYER = LinearHead()
_STEEPNESS, _EXPONENT = 10, 4
_NUDGING, _NUDGING_STEPS = OptimiserOptions(learning_rate=0.1, weight_decay=0.0, decay_factor=1.0), 100
_RETRAINING, _RETRAINING_STEPS = OptimiserOptions(learning_rate=0.01, decay_factor=1.0), {2: 10, 3: 50}


@options("cfscil", learning_rate=0.01, decay_epochs=30)
class CfscilOptions(OptimiserOptions):
    """For `cfscil`. The optimiser is that of the base session's episodes."""

    mode: int = option(
        3, "1 only averages. 2 retrains the layer to the prototypes' signs, 3 to nudged ones", low=1, high=3
    )
    width: int = option(512, "Of the layer's output", low=1, high=10_000)
    episodes: int = option(70_000, "In all. Each has every base class", low=1)
    episodes_per_epoch: int = option(1000, "The unit of the schedule, the log and checkpoints", low=1, high=10_000)
    shots: int = option(5, "Support images of each class, or as many as the smallest has", low=1)
    queries: int = option(10, "Query images of an episode", low=1)


def similarities(vectors: Float[Array, "n width"], prototypes: Prototypes) -> Logits:
    """Cosines after tanh."""
    return cosine(jnp.tanh(vectors), jnp.tanh(prototypes))


def attention_loss(alike: Logits, targets: Float[Array, "n classes"]) -> Scalar:
    """Binary cross-entropy of attention by a soft absolute value. That is least at 0, so classes become orthogonal."""
    sharpened = jax.nn.sigmoid(_STEEPNESS * (alike - 0.5)) + jax.nn.sigmoid(_STEEPNESS * (-alike - 0.5))
    attention = sharpened / sharpened.sum(1, keepdims=True)
    return -jnp.log(jnp.where(targets > 0, attention, 1 - attention)).mean()


def episode_loss(layer: HeadParams, stats: PyTree, batch: Batch, *, ways: int, shots: int, queries: int) -> LossResult:
    """As in the authors' code, a prototype here is the sum of its support, and gets no gradient."""
    support, asked = slice(ways * shots), slice(ways * shots, ways * shots + queries)
    sums, counts = class_sums(batch.images[support], batch.labels[support], ways)
    prototypes = jax.lax.stop_gradient(counts[:, None] * _LAYER(layer, sums / counts[:, None]))
    alike, labels = similarities(_LAYER(layer, batch.images[asked]), prototypes), batch.labels[asked]
    accuracy = 100 * (jnp.abs(alike).argmax(1) == labels).mean()
    return attention_loss(alike, jax.nn.one_hot(labels, ways)), (stats, {"accuracy": accuracy})


def misalignment(vectors: Prototypes, targets: Prototypes, seen: Seen) -> Scalar:
    """1 less each seen class's similarity to its own target, as a mean."""
    return mean_among(1 - (normalise(jnp.tanh(vectors)) * normalise(jnp.tanh(targets))).sum(1), seen)


def nudging_loss(nudged: Prototypes, stats: PyTree, step: Array, *, first: Prototypes, seen: Seen) -> LossResult:
    """Draw the prototypes towards right angles with each other, and hold each near where it was at `first`."""
    pairs = jnp.triu(seen[:, None] & seen, 1)
    overlaps = 2 * jnp.cosh(_EXPONENT * similarities(nudged, nudged)) - 2
    return mean_among(overlaps.ravel(), pairs.ravel()) + misalignment(nudged, first, seen), (stats, {})


def retraining_loss(
    layer: HeadParams, stats: PyTree, step: Array, *, means: Features, targets: Prototypes, seen: Seen
) -> LossResult:
    """The layer should map each class's mean feature to its target."""
    return misalignment(_LAYER(layer, means), targets, seen), (stats, {})


def cfscil(options: CfscilOptions, setup: Setup) -> Method:
    """`state.module` is the layer. A class is remembered only by its mean feature."""
    require_training_features(setup)

    def init_layer(key: PRNGKeyArray, width: int) -> HeadParams:
        kernel = jax.nn.initializers.xavier_uniform()(key, (width, options.width))
        return {"kernel": kernel, "bias": jnp.zeros(options.width)}

    def meta_train(state: State, stage: Stage, features: Features) -> Jobs[HeadParams]:
        ways, shots = len(stage.classes), min(options.shots, setup.spec.smallest_base_class)
        layer = state.module | {"bias": -(state.sums.sum(0) / state.counts.sum()) @ state.module["kernel"]}
        order = Episodes.of(stage.train, ways, shots, options.episodes_per_epoch, others=options.queries)
        feed = ImageFeed.of(np.asarray(features), stage.train, None, order.batch_size, False, None, order)
        loss = bind(episode_loss, ways=ways, shots=shots, queries=options.queries)
        objective = Objective(loss, options.optimiser(options.episodes, options.episodes_per_epoch))
        job = training_job("episodes", objective, layer, {}, feed, options.episodes_per_epoch)
        return (yield replace(job, unit="episode", convolutional=False)).params

    def realign(state: State, stage: Stage, features: Features, key: PRNGKeyArray) -> Jobs[HeadParams]:
        means, seen = prototypes_of(state), state.counts > 0
        prototypes = _LAYER(state.module, means)
        if options.mode == 2:
            targets = jnp.sign(prototypes)
        else:
            loss = bind(nudging_loss, first=prototypes, seen=seen)
            targets = (yield _descent("nudge", loss, prototypes, _NUDGING, _NUDGING_STEPS)).params
        loss = bind(retraining_loss, means=means, targets=targets, seen=seen)
        return (yield _descent("retrain", loss, state.module, _RETRAINING, _RETRAINING_STEPS[options.mode])).params

    def similarity(state: State, features: Features, means: Features) -> Logits:
        return jnp.abs(similarities(_LAYER(state.module, features), _LAYER(state.module, means)))

    return on_prototypes(
        setup,
        pretrain(setup),
        init_module=init_layer,
        train_module=meta_train,
        learn_module=realign if options.mode > 1 else None,
        similarity=similarity,
    )


def _descent(name: str, loss: Loss, params: PyTree, options: OptimiserOptions, steps: int) -> Job:
    job = training_job(name, Objective(loss, options.optimiser(steps, steps)), params, {}, StepNumbers(), steps)
    return replace(job, unit="step", convolutional=False)
