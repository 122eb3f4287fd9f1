"""CEC: self-attention over the prototypes and the query, trained with the encoder on pseudo incremental episodes.

Zhang et al. (2021), as in icoz69/CEC-CVPR2021. The last epoch is kept, where that code keeps the best on the test set.
The module starts as KRRM does, adding nothing.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax import attention, krrm
from cecplus_jax.baselines.prototypes import Prototypes, State
from cecplus_jax.episodes import TURNS, shortfall
from cil_jax.core.config import require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Job, Jobs, Metrics
from cil_jax.data.augment import Images, rotate
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.sgd import Hyper, SgdStep, Training, sgd_hyper


def with_rotated(images: Float[Array, "ways images size size 3"], key: PRNGKeyArray) -> Images:
    """The classes, and then each again as a pseudo new class: all its images turned by 90, 180 or 270 degrees."""
    turned = jax.vmap(rotate)(images, jax.random.randint(key, images.shape[:1], 1, TURNS))
    return jnp.concatenate([images, turned]).reshape(-1, *images.shape[2:])


@dataclass(frozen=True)
class EpisodeLoss:
    """The queries' cross-entropy among the upright and the rotated classes."""

    encoder: Encoder
    ways: int
    shots: int
    queries: int

    def __call__(
        self, params: Any, stats: Any, batch: Batch, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[Any, Metrics]]:
        each, classes = self.shots + self.queries, 2 * self.ways
        images = batch.images[: self.ways * each].reshape(self.ways, each, *batch.images.shape[1:])
        features, stats = self.encoder.training_features(params["encoder"], stats, with_rotated(images, batch.key))
        support, query = jnp.split(features.reshape(classes, each, -1), [self.shots], 1)
        alike = attention.similarity(params["module"], support.mean(1), jnp.concatenate(query), jnp.array(True))
        logits, labels = hyper["scale"] * alike.T, jnp.arange(classes).repeat(self.queries)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, (stats, {"accuracy": 100 * (logits.argmax(1) == labels).mean()})


class Cec(Prototypes):
    """BatchNorm keeps the pretraining's statistics through the episodes."""

    trains_module_with_encoder = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        super().__init__(config, spec)
        cec = config.cec
        require_range(config, "cec.episodes", "cec.ways", "cec.shots", "cec.queries", low=1)
        require_range(config, "cec.episodes_per_epoch", low=1, high=10_000)
        require_range(config, "cec.encoder_factor")
        if self.encoder.frozen:
            raise InputError(
                "cec tunes the encoder; on a frozen one, use the method cecplus with pirl.module=attention"
            )
        if reason := shortfall(spec, "cec.ways", cec.ways, "cec.shots + cec.queries", cec.shots + cec.queries):
            raise InputError(reason)
        loss = EpisodeLoss(self.encoder.settled, cec.ways, cec.shots, cec.queries)
        self._step = SgdStep.from_config(loss, config, "cec")

    def init(self, key: PRNGKeyArray) -> State:
        """With an untrained module."""
        module = krrm.init(jax.random.fold_in(key, 1), self.encoder.network.width, "layernorm")
        return replace(super().init(key), module=module)

    def train_encoder(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Pretrain, then run pseudo incremental learning."""
        state, cec = (yield from super().train_encoder(state, stage, key)), self.config.cec
        order = Episodes.of(stage.train, cec.ways, cec.shots + cec.queries, cec.episodes_per_epoch)
        sgd = sgd_hyper(cec, cec.episodes, cec.episodes_per_epoch)
        trained = yield Job(
            "episodes",
            self._step,
            Training.start({"encoder": state.encoder["params"], "module": state.module}, state.encoder["batch_stats"]),
            self.encoder.feed(stage.train, order.batch_size, order=order),
            {
                "sgd": sgd | {"factors": {"encoder": np.float32(cec.encoder_factor)}},
                "scale": np.float32(self.config.model.scale),
            },
            cec.episodes,
            cec.episodes_per_epoch,
            unit="episode",
        )
        encoder = state.encoder | {"params": trained.params["encoder"]}
        return replace(state, encoder=encoder, module=trained.params["module"])

    def similarity(self, state: State, features: Features, prototypes: Features) -> Float[Array, "n classes"]:
        """The cosine after the module."""
        return attention.similarity(state.module, prototypes, features, state.counts > 0).T
