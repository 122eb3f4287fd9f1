"""CEC: self-attention over the prototypes and the query, trained with the encoder on pseudo incremental episodes.

Zhang et al. (2021), as in icoz69/CEC-CVPR2021. The last epoch is kept, where that code keeps the best on the test set.
The module starts as KRRM does, adding nothing.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from cecplus_jax import attention, krrm
from cecplus_jax.episodes import TURNS, shortfall
from cecplus_jax.pretraining import pretrain, pretrained
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.augment import Images, rotate
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.networks.encoder import Encoder, Features, split_variables
from cil_jax.parts import Method, Objective, OptimiserOptions, Setup, Stage, State, bind, on_prototypes, training_job
from cil_jax.parts.heads import Logits
from cil_jax.parts.prototypes import ScaleOptions, require_training_features
from cil_jax.parts.training import (
    LossResult,
    with_factors,
)


@options("cec", learning_rate=2e-4, decay_epochs=20, decay_factor=0.5)
class CecOptions(OptimiserOptions):
    """The episodes of `cec`. Each also has its classes rotated."""

    episodes: int = option(5000, "In all", low=1)
    episodes_per_epoch: int = option(50, "The unit of the schedule, the log and checkpoints", low=1, high=10_000)
    ways: int = option(15, "An episode's classes", low=1)
    shots: int = option(1, "Support images of each", low=1)
    queries: int = option(15, "Query images of each", low=1)
    encoder_factor: float = option(10.0, "The encoder's rate, as a multiple of the module's")


def with_rotated(images: Float[Array, "ways images size size 3"], key: PRNGKeyArray) -> Images:
    """The classes, and then each again as a pseudo new class: all its images turned by 90, 180 or 270 degrees."""
    turned = jax.vmap(rotate)(images, jax.random.randint(key, images.shape[:1], 1, TURNS))
    return jnp.concatenate([images, turned]).reshape(-1, *images.shape[2:])


def episode_loss(
    params: PyTree, stats: PyTree, batch: Batch, *, encoder: Encoder, ways: int, shots: int, queries: int, scale: float
) -> LossResult:
    """The queries' cross-entropy among the upright and the rotated classes."""
    each, classes = shots + queries, 2 * ways
    images = batch.images[: ways * each].reshape(ways, each, *batch.images.shape[1:])
    both = batch._replace(images=with_rotated(images, batch.key))
    features, encoder_stats = encoder.training_features(params["encoder"], stats["encoder"], both)
    support, query = jnp.split(features.reshape(classes, each, -1), [shots], 1)
    alike = attention.similarity(params["module"], support.mean(1), jnp.concatenate(query), jnp.array(True))
    logits, labels = scale * alike.T, jnp.arange(classes).repeat(queries)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return loss, ({"encoder": encoder_stats}, {"accuracy": 100 * (logits.argmax(1) == labels).mean()})


def cec(options: CecOptions, setup: Setup) -> Method:
    """BatchNorm keeps the pretraining's statistics through the episodes."""
    encoder, images = setup.encoder, options.shots + options.queries
    require_training_features(setup)
    if encoder.frozen:
        raise InputError("cec tunes the encoder; on a frozen one, use the method cecplus with pirl.module=attention")
    if reason := shortfall(setup.spec, "cec.ways", options.ways, "cec.shots + cec.queries", images):
        raise InputError(reason)
    sizes = {"ways": options.ways, "shots": options.shots, "queries": options.queries}
    loss = bind(
        episode_loss, encoder=encoder.with_stored_statistics(), scale=setup.options(ScaleOptions).scale, **sizes
    )
    objective = Objective(loss, options.optimiser(options.episodes, options.episodes_per_epoch))
    shared_pretraining = pretrain(setup)

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        state = yield from shared_pretraining(state, stage, key)
        order = Episodes.of(stage.train, options.ways, images, options.episodes_per_epoch)
        feed = encoder.feed(stage.train, order.batch_size, order=order)
        encoder_params, encoder_stats = split_variables(state.encoder)
        params, stats = {"encoder": encoder_params, "module": state.module}, {"encoder": encoder_stats}
        job = training_job("episodes", objective, params, stats, feed, options.episodes_per_epoch)
        result = yield replace(with_factors(job, encoder=options.encoder_factor), unit="episode")
        return replace(pretrained(state, result), module=result.params["module"])

    return on_prototypes(setup, train_encoder, init_module=partial(krrm.init, form="layernorm"), similarity=similarity)


def similarity(state: State, features: Features, prototypes: Features) -> Logits:
    """The cosine after the module."""
    return attention.similarity(state.module, prototypes, features, state.counts > 0).T
