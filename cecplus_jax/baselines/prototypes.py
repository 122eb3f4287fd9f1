"""Plain prototypes: the class mean with the nearest cosine, on the frozen pretrained encoder."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax.calibration import towards_base
from cecplus_jax.pretraining import Pretraining
from cil_jax.core.config import require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features, Variables
from cil_jax.parts import whitening
from cil_jax.parts.geometry import class_means, class_sums, cosine
from cil_jax.parts.whitening import Whitening


@struct.dataclass
class State:
    """The encoder, and each class's feature sum and image count.

    Attributes:
        module: The weights of whatever a subclass puts on top of the prototypes.
        whitening: Where there is one, every feature passes through it first.
    """

    encoder: Variables
    sums: Float[Array, "classes features"]
    counts: Float[Array, "classes"]
    module: Any = None
    whitening: Whitening | None = None

    def whitened(self, features: Features) -> Features:
        """Features as the prototypes have them."""
        return self.whitening(features) if self.whitening else features

    @property
    def prototypes(self) -> Float[Array, "classes features"]:
        """Each class's mean feature."""
        return class_means(self.sums, self.counts)


def require_off(config: ConfigDict, *keys: str) -> None:
    """Refuse these options under `classifier`, for a method that could not honour them."""
    if on := [key for key in keys if config.classifier[key]]:
        raise InputError(f"classifier.{on[0]} does not work with the method {config.method}; switch it off")


class Prototypes:
    """Pretrain on the base session, then only average features. Subclasses add a module on top.

    Attributes:
        trains_module_with_encoder: Such a module knows only the features of training, so they cannot change after.
    """

    trains_module_with_encoder = False

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, "classifier.shrinkage", low=0.01, high=1)
        require_range(config, "classifier.calibration", "classifier.bonus", high=1)
        if self.trains_module_with_encoder:
            require_off(config, "whiten", "all_groups")
        self.config, self.spec = config, spec
        self.encoder = Encoder.from_config(config)
        self.pretrain = Pretraining(config, self.encoder)
        if config.classifier.all_groups:
            self.encoder = self.encoder.with_all_groups()

    def init(self, key: PRNGKeyArray) -> State:
        """A random encoder and no classes."""
        classes, width, options = self.spec.classes, self.encoder.network.width, self.config.classifier
        start = Whitening.identity(width) if options.whiten else None
        return State(self.encoder.init(key), jnp.zeros((classes, width)), jnp.zeros(classes), whitening=start)

    def learn(self, state: Any, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Add the session's prototypes. Only the base session trains anything."""
        if stage.index == 0:
            state = yield from self.train_encoder(state, stage, key)
        features = yield self.encoder.job("features", state.encoder, stage.train)
        labels, classes = stage.train.labels, self.spec.classes
        if stage.index == 0 and state.whitening:
            shrinkage = self.config.classifier.shrinkage
            state = state.replace(whitening=whitening.fit(features, labels, classes, shrinkage))
        sums, counts = class_sums(state.whitened(features), labels, classes)
        state = state.replace(sums=state.sums + sums, counts=state.counts + counts)
        if stage.index == 0:
            state = state.replace(module=(yield from self.train_module(state, stage, features)))
        return state

    def train_encoder(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """The state with the encoder as it stays from the base session on."""
        return replace(state, encoder=(yield from self.pretrain(state.encoder, stage, key)))

    def train_module(self, state: State, stage: Stage, features: Features) -> Jobs[Any]:
        """The module's weights after the base session. Plain prototypes have none."""
        yield from ()
        return state.module

    def similarity(self, state: State, features: Features, prototypes: Features) -> Float[Array, "n classes"]:
        """The cosine between each feature and each prototype."""
        return cosine(features, prototypes)

    def spaces(self, state: State, features: Features) -> dict[str, tuple[Features, Features]]:
        """For a report's t-SNE: the features and the prototypes, by the name of each space in which they meet."""
        return {"Encoder": (state.whitened(features), state.prototypes)}

    def scores(self, state: State, features: Features) -> Float[Array, "n classes"]:
        """The logits of Eq. 2."""
        options, prototypes = self.config.classifier, state.prototypes
        if options.calibration:
            prototypes = towards_base(prototypes, self.spec.base_classes, options.calibration)
        alike = self.similarity(state, state.whitened(features), prototypes)
        # Noise in the mean of a few images lowers its cosines, about in proportion to 1 / count.
        alike += options.bonus / jnp.maximum(state.counts, 1)
        return jnp.where(state.counts > 0, self.config.model.scale * alike, -jnp.inf)
