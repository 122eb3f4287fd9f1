"""Training the encoder on the base session with a cosine classifier (CEC+, Eq. 1-2)."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.job import Job, Jobs, Metrics
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.engine.interfaces import Stage
from cil_jax.networks.encoder import Encoder, Variables
from cil_jax.parts.geometry import cosine
from cil_jax.parts.sgd import Hyper, Loss, SgdStep, Training, require_sizes, sgd_hyper


@dataclass(frozen=True)
class CosineLoss:
    """Cross-entropy (Eq. 1) of the softmax of scaled cosines (Eq. 2)."""

    encoder: Encoder

    def __call__(
        self, params: Any, stats: Any, batch: Batch, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[Any, Metrics]]:
        features, stats = self.encoder.training_features(params["encoder"], stats, batch.images)
        logits = hyper["scale"] * cosine(features, params["head"])
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()
        return loss, (stats, {"accuracy": 100 * (logits.argmax(1) == batch.labels).mean()})


class Pretraining:
    """The job that every few-shot method starts with. Runs that agree on it share its result."""

    def __init__(self, config: ConfigDict, encoder: Encoder) -> None:
        require_sizes(config)
        require_range(config, "model.scale", low=0.01)
        self._config, self._encoder = config, encoder
        self._step = SgdStep.from_config(CosineLoss(encoder), config, "train")

    def __call__(self, variables: Variables, stage: Stage, key: PRNGKeyArray) -> Jobs[Variables]:
        """Train from `variables`. The head is dropped afterwards: prototypes take its place."""
        if self._encoder.frozen:
            return variables
        variables, _ = yield from self.fit(self._step.loss, variables, stage, {"head": self.head(stage, key)}, {})
        return variables

    def head(self, stage: Stage, key: PRNGKeyArray) -> Float[Array, "classes d"]:
        """The cosine classifier's first weights."""
        width = self._encoder.network.width
        return jax.random.uniform(key, (len(stage.classes), width), minval=-(width**-0.5), maxval=width**-0.5)

    def fit(
        self,
        loss: Loss,
        variables: Variables,
        stage: Stage,
        params: dict[str, Any],
        hyper: Hyper,
        stats: dict[str, Any] | None = None,
        order: Episodes | None = None,
    ) -> Jobs[tuple[Variables, Training]]:
        """The encoder trained with any loss and further `params`, and the job's result.

        Args:
            stats: If the loss has statistics of its own, these, and it finds the encoder's under `encoder`.
            order: In place of a shuffle, with as many batches.
        """
        train, own = self._config.train, variables["batch_stats"]
        per_epoch = stage.train.batches(train.batch_size)
        steps, size = train.epochs * per_epoch, order.batch_size if order else train.batch_size
        trained = yield Job(
            "pretrain",
            replace(self._step, loss=loss),
            Training.start(params | {"encoder": variables["params"]}, stats | {"encoder": own} if stats else own),
            self._encoder.feed(stage.train, size, order=order),
            hyper | {"sgd": sgd_hyper(train, steps, per_epoch), "scale": np.float32(self._config.model.scale)},
            steps,
            per_epoch,
            items_per_step=size,
            convolutional=not self._encoder.frozen,
            shared=True,
        )
        own = trained.stats["encoder"] if stats else trained.stats
        return {"params": trained.params["encoder"], "batch_stats": own}, trained
