"""SPPR: learnt prototypes refined by attention and scored by a relation network, trained on random episodes.

Zhu et al. (2021), as in zhukaii/SPPR. Queries and support share one batch for BatchNorm,
and prototypes start at random and not at 0. They are refined in the base session too, where that code skips it. The
attention is as wide as the features, and has no dropout.
"""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cecplus_jax.episodes import shortfall
from cecplus_jax.pretraining import PretrainingOptions, pretrained, pretraining_job
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts import Method, OptimiserOptions, Setup, Stage, State, bind, normalise, on_prototypes
from cil_jax.parts.heads import Logits
from cil_jax.parts.prototypes import ScaleOptions, require_training_features
from cil_jax.parts.training import LossResult

Vectors = Float[Array, "classes d"]

# Each step has this many episodes, which draw their classes from a support set with a few to spare.
_EPISODES, _SPARE = 3, 3
_HIDDEN = 64


@options("sppr", schedule="cosine", momentum=0.0, nesterov=False)
class SpprOptions(OptimiserOptions):
    """For `sppr`, in place of all of `train` but its batch size. The defaults are its authors'."""

    epochs: int = option(56, "Of the base session", low=1, high=10_000)
    ways: int = option(5, "The pseudo new classes of an episode", low=1)
    shots: int = option(5, "Support images of each", low=1)


def refined(maps: Float[Array, "4 d d"], prototypes: Vectors, old: Vectors, seen: Bool[Array, "classes"]) -> Vectors:
    """Each prototype plus its attention over the seen ones and the `old` ones. `maps` are query, key, value, output."""
    query, key, value, output = maps
    known, present = jnp.concatenate([prototypes, old]), jnp.concatenate([seen, jnp.ones(len(old), bool)])
    weights = jax.nn.softmax((prototypes @ query) @ (known @ key).T / len(query) ** 0.5, where=present)
    return prototypes + weights @ (known @ value) @ output


class Relation(nn.Module):
    """A logit for each pair of a unit feature and a unit prototype. The first layer takes each vector once."""

    @nn.compact
    def __call__(self, features: Features, prototypes: Vectors, train: bool = False) -> Logits:
        hidden = nn.Dense(_HIDDEN)(normalise(features))[:, None] + nn.Dense(_HIDDEN, False)(normalise(prototypes))
        for width in (_HIDDEN, 1):
            hidden = nn.relu(nn.BatchNorm(not train, momentum=0.9)(hidden))
            hidden = nn.Dense(width)(nn.Dropout(0.5, deterministic=not train)(hidden))
        return hidden[..., 0]


def episode_loss(
    params: PyTree, stats: PyTree, batch: Batch, *, encoder: Encoder, ways: int, shots: int, queries: int
) -> LossResult:
    """The queries' cross-entropy among all base classes, some of which have only their support's mean as prototype."""
    features, encoder_stats = encoder.training_features(params["encoder"], stats["encoder"], batch)
    offered, learnt = (ways + _SPARE) * shots, params["prototypes"]
    means, classes = features[:offered].reshape(-1, shots, features.shape[1]).mean(1), batch.labels[:offered:shots]
    asked, labels = features[offered : offered + queries], batch.labels[offered : offered + queries]

    dropout_key, *keys = jax.random.split(batch.key, 1 + _EPISODES)
    relation_stats, episodes = stats["relation"], []
    for number, key in enumerate(keys):  # Each episode has its own statistics for BatchNorm.
        new = jax.random.permutation(key, len(means))[:ways]
        prototypes, old = learnt.at[classes[new]].set(means[new]), learnt.at[classes[new]].set(0)
        prototypes = refined(params["maps"], prototypes, old, jnp.ones(len(learnt), bool))
        variables = {"params": params["relation"], "batch_stats": relation_stats}
        stream = jax.random.fold_in(dropout_key, number)
        logits, updated = Relation().apply(variables, asked, prototypes, True, rngs=stream, mutable="batch_stats")
        relation_stats = updated["batch_stats"]
        episodes.append(logits)

    logits, labels = jnp.concatenate(episodes), jnp.tile(labels, _EPISODES)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    stats = {"encoder": encoder_stats, "relation": relation_stats}
    return loss, (stats, {"accuracy": 100 * (logits.argmax(1) == labels).mean()})


def sppr(options: SpprOptions, setup: Setup) -> Method:
    """Base classes keep their learnt prototypes, and later ones have their mean feature."""
    encoder, ways, shots = setup.encoder, options.ways, options.shots
    require_training_features(setup)
    if reason := shortfall(setup.spec, f"sppr.ways + {_SPARE}", ways + _SPARE, "sppr.shots", shots):
        raise InputError(reason)
    own = {name: value for name, value in vars(options).items() if name not in ("ways", "shots")}
    pretraining, scale = setup.options(PretrainingOptions, **own), setup.options(ScaleOptions).scale
    size = pretraining.batch_size
    loss = bind(episode_loss, encoder=encoder, ways=ways, shots=shots, queries=size)

    def init_module(key: PRNGKeyArray, width: int) -> PyTree:
        prototypes_key, maps_key, relation_key = jax.random.split(key, 3)
        prototypes = jax.random.normal(prototypes_key, (setup.spec.base_classes, width)) / width**0.5
        maps = jax.random.normal(maps_key, (4, width, width)) / width**0.5
        relation = jax.jit(Relation().init)(relation_key, prototypes, prototypes)
        params = {"prototypes": prototypes, "maps": maps, "relation": relation["params"]}
        return {"params": params, "stats": relation["batch_stats"]}

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        order = Episodes.of(stage.train, ways + _SPARE, shots, stage.train.batches(size), others=size)
        params, stats = state.module["params"], {"relation": state.module["stats"]}
        result = yield pretraining_job(pretraining, encoder, state, stage, loss, params, stats, order)
        module = {"params": {name: result.params[name] for name in params}, "stats": result.stats["relation"]}
        return replace(pretrained(state, result), module=module)

    def similarity(state: State, features: Features, prototypes: Features) -> Logits:
        """The relation network's logits over the scale that is then applied, one class at a time to save memory."""
        params = state.module["params"]
        old, variables = params["prototypes"], {"params": params["relation"], "batch_stats": state.module["stats"]}
        prototypes = refined(params["maps"], prototypes.at[: len(old)].set(old), old, state.counts > 0)
        logits = jax.lax.map(lambda one: Relation().apply(variables, features, one[None]), prototypes)
        return logits[..., 0].T / scale

    return on_prototypes(setup, train_encoder, init_module=init_module, similarity=similarity)
