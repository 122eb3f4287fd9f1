"""Plain prototypes: the class mean with the nearest cosine, on the frozen pretrained encoder."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax.pretraining import Pretraining
from cil_jax.backbones.encoder import Encoder, Features, Variables
from cil_jax.interfaces import Spec, Stage
from cil_jax.training.geometry import class_means, class_sums, cosine
from cil_jax.training.job import Jobs


@struct.dataclass
class State:
    """The encoder, and each class's feature sum and image count.

    Attributes:
        module: The weights of whatever a subclass puts on top of the prototypes.
    """

    encoder: Variables
    sums: Float[Array, "classes features"]
    counts: Float[Array, "classes"]
    module: Any = None

    @property
    def prototypes(self) -> Float[Array, "classes features"]:
        """Each class's mean feature."""
        return class_means(self.sums, self.counts)


class Prototypes:
    """Pretrain on the base session, then only average features. Subclasses add a module on top."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.encoder = Encoder.from_config(config)
        self.pretrain = Pretraining(config, self.encoder)

    def init(self, key: PRNGKeyArray) -> State:
        """A random encoder and no classes."""
        classes = self.spec.classes
        return State(self.encoder.init(key), jnp.zeros((classes, self.encoder.network.width)), jnp.zeros(classes))

    def learn(self, state: Any, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Add the session's prototypes. Only the base session trains anything."""
        if stage.index == 0:
            state = state.replace(encoder=(yield from self.pretrain(state.encoder, stage, key)))
        features = yield self.encoder.job("features", state.encoder, stage.train)
        sums, counts = class_sums(features, stage.train.labels, self.spec.classes)
        state = state.replace(sums=state.sums + sums, counts=state.counts + counts)
        if stage.index == 0:
            state = state.replace(module=(yield from self.train_module(state, stage, features)))
        return state

    def train_module(self, state: State, stage: Stage, features: Features) -> Jobs[Any]:
        """The module's weights after the base session. Plain prototypes have none."""
        yield from ()
        return state.module

    def similarity(self, state: State, features: Features) -> Float[Array, "n classes"]:
        """The cosine between each feature and each prototype."""
        return cosine(features, state.prototypes)

    def scores(self, state: State, features: Features) -> Float[Array, "n classes"]:
        """The logits of Eq. 2."""
        return jnp.where(state.counts > 0, self.config.model.scale * self.similarity(state, features), -jnp.inf)
