"""A-GEM: a step on the new classes may not go against the gradient of a batch from the memory.

Chaudhry et al. (2019) as the IIRC benchmark runs it: the phase's loss covers the new columns, and the memory's the old.
The benchmark draws each memory batch afresh. Here they follow one shuffle of the memory through an epoch.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from cil_jax.core.job import Jobs, Metrics
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Alternating
from cil_jax.engine.interfaces import Stage
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.losses import Scalar, binary_cross_entropy
from cil_jax.parts.network import forward, label_sets
from cil_jax.parts.sgd import Hyper, Loss, plain_gradient
from uahr_jax.baselines.er import Er
from uahr_jax.learner import State


def projected(gradient: Any, reference: Any) -> Any:
    """Eq. 11: the nearest gradient whose product with `reference` is not negative."""
    product, length = optax.tree.vdot(gradient, reference), optax.tree.vdot(reference, reference)
    return optax.tree.add_scale(gradient, -jnp.minimum(product, 0) / jnp.maximum(length, 1e-30), reference)


@dataclass(frozen=True)
class ColumnsLoss:
    """The labels' cross-entropy over the columns that `hyper["scored"]` marks."""

    encoder: Encoder

    def __call__(self, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Scalar, tuple[Any, Metrics]]:
        outputs, encoder_stats = forward(self.encoder, params, stats["encoder"], batch, hyper)
        loss = binary_cross_entropy(outputs.logits, label_sets(batch.labels, hyper), hyper["scored"])
        return loss, ({"encoder": encoder_stats}, {})


def constrained_gradient(loss: Loss, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> Any:
    """The projected gradient, for a batch that alternates between the phase's images and the memory's."""

    def gradient(part: int, stats: Any, columns: Array) -> Any:
        images, labels = (x.reshape(-1, 2, *x.shape[1:])[:, part] for x in (batch.images, batch.labels))
        half = batch._replace(images=images, labels=labels)
        return plain_gradient(loss, params, stats, half, hyper | {"scored": columns})

    (remembered, (stats, _)), reference = gradient(1, stats, hyper["columns"].old)
    (value, (stats, _)), own = gradient(0, stats, hyper["columns"].new)
    return (value, (stats, {"memory_loss": remembered})), projected(own, reference)


class Agem(Er):
    """The exemplars only constrain the steps, and are never trained on."""

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """A phase with no exemplars or no new classes has nothing to project, and trains as ER does."""
        labels, size = stage.train.labels, self.config.train.batch_size
        new = labels >= stage.classes.start
        if not new.any() or not (old := (labels >= 0) & ~new).any():
            return (yield from super().train(state, stage, key))
        step = replace(self.step, loss=ColumnsLoss(self.encoder), differentiate=constrained_gradient)
        feed = self.encoder.feed(stage.train, 2 * size, order=Alternating(new, old, size))
        # An epoch covers the phase's own images.
        counted = replace(stage, train=replace(stage.train, count=np.int32(new.sum())))
        state, _ = yield from self.fit(state, counted, {}, {}, step=step, feed=feed, items_per_step=2 * size)
        return state
