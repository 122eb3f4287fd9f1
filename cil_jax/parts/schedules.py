"""How the learning rate changes through a job. Optax's own schedules take no traced settings."""

import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int

from cil_jax.core.types import PyTree

SCHEDULES = ("step", "one_cycle", "cosine")
_RESOLUTION = 1_000_000


@struct.dataclass
class Plateau:
    """The state of the `plateau` schedule.

    Attributes:
        best: The highest validation score so far.
        stale: Epochs since then, or since the last decay.
        decays: How often the rate has been lowered.
    """

    best: PyTree = np.float32(-1)
    stale: PyTree = np.int32(0)
    decays: PyTree = np.int32(0)

    def update(self, score: Float[Array, ""], threshold: float, patience: int) -> "Plateau":
        """Decay once more than `patience` epochs have not raised the score by over `threshold`, as PyTorch does."""
        risen = score > self.best + threshold
        stale = jnp.where(risen, 0, self.stale + 1)
        decay = stale > patience
        return Plateau(jnp.where(risen, score, self.best), jnp.where(decay, 0, stale), self.decays + decay)


@struct.dataclass
class Schedule:
    """The share of the learning rate that each step takes.

    `step` multiplies it by `decay_factor` every `decay_steps`, and `plateau` after each stretch without progress.
    `cosine` falls to 0 after the warm-up. `one_cycle` climbs from 1/25 over the first 30% of the steps and then falls
    to almost 0, both along a cosine. `milestones` decays at each of those steps.
    """

    kind: str = struct.field(pytree_node=False)
    steps: int
    warmup_steps: float = 0.0
    decay_steps: int = 1
    decay_factor: float = 1.0
    milestones: tuple[int, ...] = ()

    def __call__(self, step: Int[Array, ""], plateau: Plateau | None = None) -> Float[Array, ""]:
        if self.kind == "one_cycle":
            share = optax.cosine_onecycle_schedule(_RESOLUTION, peak_value=1.0)(step / self.steps * _RESOLUTION)
        elif self.kind == "cosine":
            progress = jnp.maximum(step - self.warmup_steps, 0) / jnp.maximum(self.steps - self.warmup_steps, 1)
            share = (1 + jnp.cos(jnp.pi * progress)) / 2
        elif self.kind == "milestones":
            share = jnp.power(self.decay_factor, (step >= jnp.array(self.milestones)).sum())
        else:
            decays = plateau.decays if plateau else step // self.decay_steps
            share = jnp.power(self.decay_factor, decays)
        warmed = jnp.minimum((step + 1) / jnp.maximum(self.warmup_steps, 1), 1)
        return warmed * share
