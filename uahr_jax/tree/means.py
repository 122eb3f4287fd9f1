"""`tree` without exemplars: a frozen encoder's exact class means, and parents found by containment."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features, Variables
from cil_jax.parts.geometry import EXACT, class_sums, normalise
from cil_jax.parts.heads import Logits
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.containment import directions, infer_parents
from uahr_jax.tree.paths import Parents, path_logits


@struct.dataclass
class State:
    """Each class's sum of unit features, its image count, the phase in which it came (or -1), and its parent."""

    encoder: Variables
    sums: Float[Array, "classes features"]
    counts: Float[Array, "classes"]
    arrival: Int[Array, "classes"]
    parents: Parents


class MeansTree:
    """It trains nothing and keeps no exemplars. Every phase revisits every class's parent."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        if not config.model.frozen:
            raise InputError("tree.threshold needs a frozen encoder, whose class means stay true; set it to None")
        require_range(config, "tree.threshold")
        require_range(config, "tree.scale", low=0.01)
        self.config, self.spec, self.encoder = config, spec, Encoder.from_config(config)

    def init(self, key: PRNGKeyArray) -> State:
        """No classes."""
        classes, width = self.spec.classes, self.encoder.network.width
        none = jnp.full(classes, NO_PARENT, jnp.int32)
        return State(self.encoder.init(key), jnp.zeros((classes, width)), jnp.zeros(classes), none, none)

    def learn(self, state: Any, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Add the phase's features to their classes' sums."""
        features = yield self.encoder.job("features", state.encoder, stage.train)
        return _added(state, features, stage.train.labels, stage.index, self.config.tree.threshold)

    def scores(self, state: State, features: Features) -> Logits:
        """At least 0 for the likeliest class and its ancestors."""
        seen = state.counts > 0
        alike = jnp.matmul(normalise(features), directions(state.sums, state.counts).T, precision=EXACT)
        own = jax.nn.softmax(self.config.tree.scale * alike, where=seen)
        return jnp.where(seen, path_logits(own, state.parents), -jnp.inf)


@jax.jit
def _added(state: Any, features: Features, labels: Int[Array, "n"], phase: int, threshold: float) -> State:
    sums, counts = class_sums(normalise(features), labels, len(state.counts))
    arrival = jnp.where((counts > 0) & (state.counts == 0), phase, state.arrival)
    state = state.replace(sums=state.sums + sums, counts=state.counts + counts, arrival=arrival)
    parents = infer_parents(state.sums, state.counts, arrival, state.parents, phase, threshold)
    return state.replace(parents=parents)
