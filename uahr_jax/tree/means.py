"""`tree` without exemplars: a frozen encoder's exact class means, and parents found by containment."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.networks.encoder import Features
from cil_jax.parts import Method, Setup, Stage, State, class_sums, normalise
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import Logits
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.containment import directions, infer_parents
from uahr_jax.tree.neighbours import find_parents
from uahr_jax.tree.paths import path_logits


def from_means(setup: Setup, threshold: float, scale: float) -> Method:
    """It trains nothing, and keeps each class's sum of unit features. Every phase revisits every class's parent.

    A new model of `cil learn` has every image's feature, and finds parents from those.
    """
    encoder, classes = setup.encoder, setup.spec.classes
    if not encoder.frozen:
        raise InputError("tree.threshold needs a frozen encoder, whose class means stay true; set it to None")

    def init(key: PRNGKeyArray) -> State:
        none, sums = jnp.full(classes, NO_PARENT, jnp.int32), jnp.zeros((classes, encoder.width))
        return State(encoder.init(key), sums=sums, counts=jnp.zeros(classes), arrival=none, parents=none)

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        features = yield encoder.job("features", state.encoder, stage.train)
        return _added(state, features, stage.train.labels, stage.index, threshold)

    def scores(state: State, features: Features) -> Logits:
        """At least 0 for the likeliest class and its ancestors."""
        seen = state.counts > 0
        alike = jnp.matmul(normalise(features), directions(state.sums, state.counts).T, precision=EXACT)
        return jnp.where(seen, path_logits(jax.nn.softmax(scale * alike, where=seen), state.parents), -jnp.inf)

    return Method(
        encoder, init, learn, scores, keeps_rows=True, find_parents=partial(find_parents, threshold=threshold)
    )


@jax.jit
def _added(state: State, features: Features, labels: Int[Array, "n"], phase: int, threshold: float) -> State:
    sums, counts = class_sums(normalise(features), labels, len(state.counts))
    arrival = jnp.where((counts > 0) & (state.counts == 0), phase, state.arrival)
    state = replace(state, sums=state.sums + sums, counts=state.counts + counts, arrival=arrival)
    return replace(state, parents=infer_parents(state.sums, state.counts, arrival, state.parents, phase, threshold))
