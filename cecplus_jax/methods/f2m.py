"""F2M: find a flat minimum on the base session, and tune the last kernels within it on later ones.

Shi et al. (2021), as in moukamisama/F2M, on the schedule and the shuffled batches of `train`. The noise is uniform,
where that code draws five levels from Beta distributions. The prototypes' fixing has a gradient, which that code drops,
and gradients are taken at the noisy weights throughout. In a session, a gradient that rounds to nothing is not doubled,
weight decay acts on the kernels' offsets, and batches have one size.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cecplus_jax.pretraining import PretrainingOptions, pretrained, pretraining_job
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import PADDING, Batch
from cil_jax.networks.convolution import Kernel
from cil_jax.networks.encoder import Encoder, Features, split_variables
from cil_jax.parts import (
    LinearHead,
    Method,
    Objective,
    OptimiserOptions,
    Setup,
    Stage,
    State,
    at_random,
    bind,
    class_sums,
    on_prototypes,
    training_job,
)
from cil_jax.parts.geometry import class_means, squared_distances
from cil_jax.parts.losses import Scalar, mean_among, softmax_cross_entropy
from cil_jax.parts.memory import Memory, MemoryOptions
from cil_jax.parts.optimisers import Factory
from cil_jax.parts.prototypes import prototypes_of, require_training_features
from cil_jax.parts.rehearsal import with_exemplars
from cil_jax.parts.training import LossResult, on_images, require_divisible

Kernels = dict[str, Kernel]


@options("f2m", learning_rate=0.01, nesterov=False)
class F2mOptions(OptimiserOptions):
    """For `f2m`. The optimiser is that of the later sessions, and counts a step as an epoch."""

    layers: int = option(4, "How many of the last convolutions get noise, and are tuned later", low=1)
    bound: float = option(0.005, "The largest noise on a weight, and the furthest that sessions may move it")
    draws: int = option(2, "Noisy passes in a step of the base session", low=2, high=16)
    fixing_weight: float = option(1.0, "On how far the noise moves the prototypes")
    spread_weight: float = option(2.0, "On the standard deviation of the draws' losses")
    steps: int = option(6, "In each later session", low=1, high=100_000)
    rounding: float = option(0.0025, "A gradient times the rate is rounded to a multiple of this. 0 leaves it as it is")
    batch_size: int = option(256, "Of those steps", low=1, high=65_536)


def last_kernels(params: PyTree, count: int) -> Kernels:
    """Of a ResNet's convolutions, other than its stem and its shortcuts."""
    return {name: params[name]["kernel"] for name in sorted(name for name in params if "_conv" in name)[-count:]}


def with_kernels(params: PyTree, kernels: Kernels) -> PyTree:
    """A ResNet's parameters with these in place of its own."""
    return params | {name: params[name] | {"kernel": kernel} for name, kernel in kernels.items()}


def prototype_fixing(noisy: Features, clean: Features, labels: Int[Array, "n"], classes: int) -> Scalar:
    """The squared distance by which noise moves a class's mean, as a mean over the batch's classes."""
    sums, counts = class_sums(noisy - clean, labels, classes)
    return mean_among(jnp.square(class_means(sums, counts)).sum(1), counts > 0)


def flatness(losses: Float[Array, "draws"], spread_weight: float) -> Scalar:
    """The mean of the noisy losses, and a penalty for how much they differ."""
    return losses.mean() + spread_weight * jnp.sqrt(losses.var(ddof=1) + 1e-12)


def flat_loss(
    params: PyTree,
    stats: PyTree,
    batch: Batch,
    *,
    encoder: Encoder,
    layers: int,
    draws: int,
    bound: float,
    fixing_weight: float,
    spread_weight: float,
) -> LossResult:
    """The base session's loss. BatchNorm's statistics follow the pass without noise."""
    clean, encoder_stats = encoder.training_features(params["encoder"], stats["encoder"], batch)
    kernels, losses = last_kernels(params["encoder"], layers), []
    for key in jax.random.split(batch.key, draws):
        noise = optax.tree.random_like(key, kernels, partial(jax.random.uniform, minval=-bound, maxval=bound))
        shaken = with_kernels(params["encoder"], optax.tree.add(kernels, noise))
        noisy, _ = encoder.training_features(shaken, stats["encoder"], batch)
        logits = LinearHead()(params["head"], noisy)
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()
        losses.append(entropy + fixing_weight * prototype_fixing(noisy, clean, batch.labels, logits.shape[1]))
    accuracy = 100 * (logits.argmax(1) == batch.labels).mean()
    return flatness(jnp.stack(losses), spread_weight), ({"encoder": encoder_stats}, {"accuracy": accuracy})


def prototype_loss(
    features: Features, labels: Int[Array, "n"], stored: Features, known: Bool[Array, "classes"]
) -> Scalar:
    """Cross-entropy by squared distances: to the batch's class means, and to the other `known` classes' `stored`."""
    sums, counts = class_sums(features, labels, len(stored))
    prototypes = jnp.where(counts[:, None] > 0, class_means(sums, counts), stored)
    targets = jax.nn.one_hot(labels, len(stored))
    return softmax_cross_entropy(-squared_distances(features, prototypes), targets, known | (counts > 0))


def session_loss(offsets: Kernels, stats: PyTree, batch: Batch, *, encoder: Encoder, state: State) -> LossResult:
    """Its parameters are the kernels' offsets from those of the base session."""
    params, encoder_stats = split_variables(state.encoder)
    params = with_kernels(params, optax.tree.add(state.module, offsets))
    features, _ = encoder.training_features(params, encoder_stats, batch)
    return prototype_loss(features, batch.labels, prototypes_of(state), state.counts > 0), (stats, {})


def rounded(gradient: Array, unit: Array | float) -> Array:
    """The nearest multiple of `unit`. Small gradients become 0, so a session moves few weights."""
    return jnp.where(unit > 0, jnp.round(gradient / unit) * unit, gradient)


def constrained(*, inner: Factory, bound: float, rounding: float, **rates: float) -> optax.GradientTransformation:
    """The optimiser that `inner` makes, on rounded gradients, with no step that takes a parameter beyond `bound`."""
    unit = rounding / jnp.maximum(rates["learning_rate"], 1e-20)

    def cut(step: Array, offset: Array | None) -> Array:
        assert offset is not None
        return jnp.clip(offset + step, -bound, bound) - offset

    first = optax.stateless_with_tree_map(lambda gradient, _: rounded(gradient, unit))
    return optax.chain(first, inner(**rates), optax.stateless_with_tree_map(cut))


def f2m(options: F2mOptions, setup: Setup) -> Method:
    """`state.module` holds the base session's last kernels. Only later classes have exemplars."""
    encoder, pretraining = setup.encoder, setup.options(PretrainingOptions)
    encoder.require_resnet("f2m")
    require_training_features(setup)
    require_divisible("f2m.batch_size", options.batch_size)
    memory = Memory.empty(setup.spec.classes, setup.options(MemoryOptions).per_class)
    names = ("layers", "draws", "bound", "fixing_weight", "spread_weight")
    base_loss = bind(flat_loss, encoder=encoder, **{name: vars(options)[name] for name in names})
    optimiser = options.optimiser(options.steps, 1)
    factory = bind(constrained, inner=optimiser.factory, bound=options.bound, rounding=options.rounding)
    optimiser = replace(optimiser, factory=factory)

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        params = {"head": LinearHead().init(key, encoder.width, len(stage.classes))}
        state = pretrained(state, (yield pretraining_job(pretraining, encoder, state, stage, base_loss, params)))
        return replace(state, module=last_kernels(state.encoder["params"], options.layers))

    plain = on_prototypes(setup, train_encoder)

    def init(key: PRNGKeyArray) -> State:
        state = plain.init(key)
        return replace(state, memory=memory, module=last_kernels(state.encoder["params"], options.layers))

    def tune(state: State, stage: Stage) -> Jobs[State]:
        offsets = optax.tree.sub(last_kernels(state.encoder["params"], options.layers), state.module)
        objective = Objective(bind(session_loss, encoder=encoder.with_stored_statistics(), state=state), optimiser)
        job = training_job("train", objective, offsets, {}, encoder.feed(stage.train, options.batch_size), 1)
        result = yield on_images(job, options.batch_size, frozen=False)
        params = with_kernels(state.encoder["params"], optax.tree.add(state.module, result.params))
        return replace(state, encoder=state.encoder | {"params": params})

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        if stage.index == 0:
            return (yield from plain.learn(state, stage, key))
        assert state.memory
        stays = (state.memory.rows == PADDING).all(1)  # The other classes' means are found again, from their exemplars.
        state = yield from tune(state, stage)
        state = replace(state, sums=state.sums * stays[:, None], counts=state.counts * stays)
        state = yield from plain.learn(state, stage, key)
        return with_exemplars(state, replace(stage, revised=()), at_random, jnp.empty((0, 0)), key)

    return replace(plain, init=init, learn=learn)
