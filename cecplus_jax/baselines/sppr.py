"""SPPR: learnt prototypes refined by attention and scored by a relation network, trained on random episodes.

Zhu et al. (2021), as in zhukaii/SPPR, on the schedule of `train`. Queries and support share one batch for BatchNorm,
and prototypes start at random and not at 0. They are refined in the base session too, where that code skips it. The
attention is as wide as the features, and has no dropout.
"""

from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax.baselines.prototypes import Prototypes, State
from cecplus_jax.episodes import shortfall
from cil_jax.core.config import require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs, Metrics
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.geometry import normalise
from cil_jax.parts.heads import Logits
from cil_jax.parts.sgd import Hyper

Vectors = Float[Array, "classes d"]

# Each step has this many episodes, which draw their classes from a support set with a few to spare.
_EPISODES, _SPARE = 3, 3
_HIDDEN = 64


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


@dataclass(frozen=True)
class EpisodeLoss:
    """The queries' cross-entropy among all base classes, some of which have only their support's mean as prototype."""

    encoder: Encoder
    ways: int
    shots: int
    queries: int

    def __call__(
        self, params: Any, stats: Any, batch: Batch, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[Any, Metrics]]:
        features, encoder_stats = self.encoder.training_features(params["encoder"], stats["encoder"], batch.images)
        offered, learnt = (self.ways + _SPARE) * self.shots, params["prototypes"]
        means = features[:offered].reshape(-1, self.shots, features.shape[1]).mean(1)
        classes, (dropout_key, *keys) = batch.labels[: offered : self.shots], jax.random.split(batch.key, 1 + _EPISODES)

        def episode(key: PRNGKeyArray) -> Vectors:
            new = jax.random.permutation(key, len(means))[: self.ways]
            prototypes, old = (learnt.at[classes[new]].set(rows) for rows in (means[new], 0))
            return refined(params["maps"], prototypes, old, jnp.ones(len(learnt), bool))

        queries, labels = (x[offered : offered + self.queries] for x in (features, batch.labels))
        relation_stats, episodes = stats["relation"], []
        for number, key in enumerate(keys):  # Each episode has its own statistics for BatchNorm.
            variables = {"params": params["relation"], "batch_stats": relation_stats}
            options: Any = {"train": True, "mutable": "batch_stats", "rngs": jax.random.fold_in(dropout_key, number)}
            logits, updated = Relation().apply(variables, queries, episode(key), **options)
            relation_stats = updated["batch_stats"]
            episodes.append(logits)
        logits, labels = jnp.concatenate(episodes), jnp.tile(labels, _EPISODES)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        stats = {"encoder": encoder_stats, "relation": relation_stats}
        return loss, (stats, {"accuracy": 100 * (logits.argmax(1) == labels).mean()})


class Sppr(Prototypes):
    """Base classes keep their learnt prototypes, and later ones have their mean feature."""

    trains_module_with_encoder = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        super().__init__(config, spec)
        require_range(config, "sppr.ways", "sppr.shots", low=1)
        sppr = config.sppr
        if reason := shortfall(spec, f"sppr.ways + {_SPARE}", sppr.ways + _SPARE, "sppr.shots", sppr.shots):
            raise InputError(reason)

    def init(self, key: PRNGKeyArray) -> State:
        """With a random module."""
        width, keys = self.encoder.network.width, jax.random.split(jax.random.fold_in(key, 1), 3)
        prototypes = jax.random.normal(keys[0], (self.spec.base_classes, width)) / width**0.5
        maps = jax.random.normal(keys[1], (4, width, width)) / width**0.5
        relation = jax.jit(Relation().init)(keys[2], prototypes, prototypes)
        params = {"prototypes": prototypes, "maps": maps, "relation": relation["params"]}
        return replace(super().init(key), module={"params": params, "stats": relation["batch_stats"]})

    def train_encoder(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Train the encoder and the module together."""
        sppr, size = self.config.sppr, self.config.train.batch_size
        order = Episodes.of(stage.train, sppr.ways + _SPARE, sppr.shots, stage.train.batches(size), others=size)
        loss, params = EpisodeLoss(self.encoder, sppr.ways, sppr.shots, size), state.module["params"]
        stats = {"relation": state.module["stats"]}
        encoder, trained = yield from self.pretrain.fit(loss, state.encoder, stage, params, {}, stats, order)
        module = {"params": {name: trained.params[name] for name in params}, "stats": trained.stats["relation"]}
        return replace(state, encoder=encoder, module=module)

    def similarity(self, state: State, features: Features, prototypes: Features) -> Logits:
        """The relation network's logits over the scale that `scores` applies, one class at a time to save memory."""
        params = state.module["params"]
        old, variables = params["prototypes"], {"params": params["relation"], "batch_stats": state.module["stats"]}
        prototypes = refined(params["maps"], prototypes.at[: len(old)].set(old), old, state.counts > 0)
        logits = jax.lax.map(lambda one: Relation().apply(variables, features, one[None]), prototypes)
        return logits[..., 0].T / self.config.model.scale
