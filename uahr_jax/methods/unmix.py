"""Ours: an encoder trained in the first phase alone, exact class means, and parents found as mixtures of them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.networks.encoder import Features
from cil_jax.networks.resnet import ResNet
from cil_jax.parts import LinearHead, Method, Setup, Stage, State, normalise
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import HeadParams, Logits
from cil_jax.parts.rehearsal import with_new_columns
from uahr_jax import training
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.paths import Parents, path_logits
from uahr_jax.unmix.discriminant import Moments
from uahr_jax.unmix.first_phase import FirstPhaseOptions, trained
from uahr_jax.unmix.mixtures import find_parents


@options("unmix")
class UnmixOptions:
    """For `unmix`."""

    explained: float = option(0.95, "The share of a class's mean that later classes must explain, for a mixture")
    weight: float = option(0.4, "The share of a mixture's largest weight that a child needs", high=1)
    containment: float = option(0.8, "The containment that a child needs in a class that is not yet explained")


def unmix(options: UnmixOptions, setup: Setup) -> Method:
    """It keeps no exemplars, and forgets nothing: after the first phase it only adds to sums."""
    classes, encoder = setup.spec.classes, setup.encoder
    if not encoder.frozen:
        own = setup.options(FirstPhaseOptions)
        regime = training.softmax_regime(setup, own.learning_rate, own.weight_decay)
        if isinstance(encoder.network, ResNet):
            encoder = encoder.with_all_groups()

    def init(key: PRNGKeyArray) -> State:
        head = jax.tree.map(jnp.zeros_like, LinearHead().init(key, encoder.width, classes))
        none = jnp.full(classes, NO_PARENT, jnp.int32)
        return State(encoder.init(key), head, none, parents=none, module=Moments.empty(classes, encoder.width))

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        if not stage.index and not encoder.frozen:
            state = replace(state, encoder=(yield from trained(regime, own.turns, state.encoder, stage, key)))
        features = yield encoder.job("features", state.encoder, stage.train)
        state, thresholds = with_new_columns(state, stage), (options.explained, options.weight, options.containment)
        moments, head, parents = _refitted(state.module, features, stage.train.labels, state.arrival, *thresholds)
        return replace(state, module=moments, head=head, parents=parents)

    def scores(state: State, features: Features) -> Logits:
        seen = state.arrival >= 0
        likelihoods = jnp.matmul(_units(features), state.head["kernel"], precision=EXACT) + state.head["bias"]
        return jnp.where(seen, path_logits(jax.nn.softmax(likelihoods, where=seen), state.parents, True), -jnp.inf)

    return Method(encoder, init, learn, scores)


def _units(features: Features) -> Features:
    """Square roots make rectified features more like Gaussians."""
    return normalise(jnp.sign(features) * jnp.sqrt(jnp.abs(features)))


@jax.jit
def _refitted(
    moments: Moments, features: Features, labels: Int[Array, "n"], arrival: Int[Array, "classes"], *thresholds: float
) -> tuple[Moments, HeadParams, Parents]:
    moments = moments.added(_units(features), labels)
    head, gram, noise = moments.discriminant()
    return moments, head, find_parents(gram, noise, arrival, *thresholds)
