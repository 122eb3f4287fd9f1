"""Ours: the nearest class mean, after whitening by the covariance of every image so far. The default of `cil learn`."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cecplus_jax.pretraining import pretrain
from cil_jax.devices import products
from cil_jax.networks.encoder import Features
from cil_jax.parts import Method, Setup, Stage, State, class_sums, normalise, on_prototypes
from cil_jax.parts.discriminant import Space
from cil_jax.parts.heads import Logits
from cil_jax.parts.prototypes import ClassifierOptions

# It changes no label, only how sure the scores are.
_POWER = 12.0


class Statistics(NamedTuple):
    """The unit features' sums by class and the sum of their outer products, which are all that the space needs."""

    sums: Float[Array, "classes d"]
    products: Float[Array, "d d"]
    space: Space


def discriminant(setup: Setup) -> Method:
    """In a benchmark it keeps sums and no image. A model of `cil learn` keeps rows, and also calibrates its scores."""
    classes = setup.spec.classes

    def init_module(key: PRNGKeyArray, width: int) -> Statistics:
        by_class, square = jnp.zeros((classes, width)), jnp.zeros((width, width))
        return Statistics(by_class, square, Space(jnp.zeros(width), square, by_class, jnp.zeros(classes)))  # type: ignore[arg-type]

    def update_module(state: State, stage: Stage, features: Features) -> Statistics:
        return _updated(state.module, state.counts, features, stage.train.labels)

    def scores(state: State, features: Features) -> Logits:
        with products.exact():
            return -_POWER * jnp.log(state.module.space.distances(features))

    method = on_prototypes(
        setup, pretrain(setup), init_module=init_module, update_module=update_module, classifier=ClassifierOptions()
    )
    return replace(method, scores=scores, keeps_rows=setup.encoder.frozen)


@jax.jit
def _updated(
    old: Statistics, counts: Float[Array, "classes"], features: Features, labels: Int[Array, "n"]
) -> Statistics:
    with products.exact():
        units = normalise(features)
        sums, outer = old.sums + class_sums(units, labels, len(counts))[0], old.products + units.T @ units
        return Statistics(sums, outer, Space.of(sums, counts, outer))
