"""Label smoothing (Szegedy et al., 2016) and mixup (Zhang et al., 2018)."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool

from cil_jax.core.options import option, options
from cil_jax.data.feeds import Batch
from cil_jax.parts.losses import Probabilities

_MIXUP_STREAM = 1


@options("train")
class SofteningOptions:
    """For pretraining, and for training on phases."""

    label_smoothing: float = option(0.0, "The share of each label that is spread over all seen classes", high=1)
    mixup: float = option(0.0, "Blend each image and its label with another's, by a share from Beta(mixup, mixup)")

    @property
    def softening(self) -> "Softening":
        """One that is 0 is left out of the program."""
        return Softening(self.label_smoothing or None, self.mixup or None)


@struct.dataclass
class Softening:
    """The numbers of `SofteningOptions`."""

    label_smoothing: float | None = None
    mixup: float | None = None

    def __call__(
        self, batch: Batch, targets: Probabilities, seen: Bool[Array, "classes"]
    ) -> tuple[Batch, Probabilities]:
        """The batch and its targets. An image keeps the larger share of its blend, so `batch.labels` still name it."""
        if self.label_smoothing is not None:
            targets = (1 - self.label_smoothing) * targets + self.label_smoothing * seen / seen.sum()
        if self.mixup is not None:
            share = jax.random.beta(jax.random.fold_in(batch.key, _MIXUP_STREAM), self.mixup, self.mixup)
            share = jnp.maximum(share, 1 - share)
            # The batch is shuffled already, so the next image is a random one.
            images = share * batch.images + (1 - share) * jnp.roll(batch.images, 1, 0)
            targets = share * targets + (1 - share) * jnp.roll(targets, 1, 0)
            batch = batch._replace(images=images)
        return batch, targets
