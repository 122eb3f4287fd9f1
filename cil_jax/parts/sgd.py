"""The gradient step that every training job uses, and its schedules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from cil_jax.core.config import require_choice, require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Metrics
from cil_jax.devices import mesh
from cil_jax.parts import muon

Hyper = dict[str, Any]
Loss = Callable[[Any, Any, Any, Hyper], tuple[Float[Array, ""], tuple[Any, Metrics]]]
"""`(params, stats, batch, hyper) -> (loss, (stats, metrics))`, pure."""

SCHEDULES = ("step", "one_cycle")
_RESOLUTION = 1_000_000


@struct.dataclass
class Plateau:
    """The state of the `plateau` schedule. Optax's own takes no traced settings.

    Attributes:
        best: The highest validation score so far.
        stale: Epochs since then, or since the last decay.
        decays: How often the rate has been lowered.
    """

    best: Any = np.float32(-1)
    stale: Any = np.int32(0)
    decays: Any = np.int32(0)

    def update(self, score: Float[Array, ""], threshold: Float[Array, ""], patience: Int[Array, ""]) -> "Plateau":
        """Decay once more than `patience` epochs have not raised the score by over `threshold`, as PyTorch does."""
        risen = score > self.best + threshold
        stale = jnp.where(risen, 0, self.stale + 1)
        decay = stale > patience
        return Plateau(jnp.where(risen, score, self.best), jnp.where(decay, 0, stale), self.decays + decay)


@struct.dataclass
class Training:
    """The carry of a training job.

    Attributes:
        stats: Whatever the loss updates without a gradient, such as BatchNorm statistics.
    """

    params: Any
    stats: Any
    velocity: Any
    step: Any
    plateau: Plateau | None = None

    @classmethod
    def start(cls, params: Any, stats: Any = None, plateau: Plateau | None = None) -> "Training":
        """Step 0, at rest."""
        velocity = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
        return cls(params, stats, velocity, np.int32(0), plateau)


def plain_gradient(loss: Loss, params: Any, stats: Any, batch: Any, hyper: Hyper) -> Any:
    """What the loss returns, and its gradient."""
    return jax.value_and_grad(loss, has_aux=True)(params, stats, batch, hyper)


@dataclass(frozen=True)
class SgdStep:
    """SGD with momentum and weight decay, as PyTorch defines them. It reads `hyper["sgd"]`, from `sgd_hyper`.

    An entry `factors` there multiplies the rate of the parameters under each of its names.

    Attributes:
        muon: Give convolution kernels to Muon, at the scheduled share of `muon_rate`.
        axis_name: The `jax.pmap` axis over which to average gradients. `jax.jit` needs none.
        differentiate: In place of `plain_gradient`, for a method that changes the gradient.
    """

    loss: Loss
    schedule: str
    nesterov: bool
    axis_name: str | None = None
    muon: bool = False
    differentiate: Callable[..., Any] = plain_gradient

    @classmethod
    def from_config(cls, loss: Loss, config: ConfigDict, section: str, validated: bool = False) -> "SgdStep":
        """The step for a config section, such as `train`. Only a job with validation data can follow a plateau."""
        require_choice(config, f"{section}.schedule", (*SCHEDULES, "plateau") if validated else SCHEDULES)
        require_range(config, f"{section}.learning_rate", f"{section}.weight_decay")
        require_range(config, f"{section}.momentum", f"{section}.decay_factor", high=1)
        require_range(config, f"{section}.decay_epochs", low=1)
        if with_muon := config[section].get("muon_rate") is not None:
            require_range(config, f"{section}.muon_rate", high=1)
        return cls(loss, config[section].schedule, config[section].nesterov, muon=with_muon)

    def __call__(self, carry: Training, batch: Any, hyper: Hyper) -> tuple[Training, Metrics]:
        sgd = hyper["sgd"]
        (loss, (stats, metrics)), grads = self.differentiate(self.loss, carry.params, carry.stats, batch, hyper)
        if self.axis_name:
            loss, metrics, grads = jax.lax.pmean((loss, metrics, grads), self.axis_name)
        rate = learning_rate(self.schedule, carry, sgd)
        grads = optax.tree.add_scale(grads, sgd["weight_decay"], carry.params)
        updates, trace = optax.trace(sgd["momentum"], self.nesterov).update(grads, optax.TraceState(carry.velocity))
        for name, factor in sgd.get("factors", {}).items():
            updates = updates | {name: optax.tree.scale(factor, updates[name])}
        angle: Any = self.muon and learning_rate(self.schedule, carry, sgd | {"learning_rate": sgd["muon_rate"]})

        def moved(weights: Array, update: Array) -> Array:
            return muon.turned(weights, update, angle) if self.muon and weights.ndim == 4 else weights - rate * update

        params = jax.tree.map(moved, carry.params, updates)
        carry = Training(params, stats, trace.trace, carry.step + 1, carry.plateau)
        return carry, {"loss": loss, **metrics, "learning_rate": rate}


def require_sizes(config: ConfigDict) -> None:
    """Check the sizes in `config.train`."""
    require_range(config, "train.epochs", low=1, high=10_000)
    require_batch_size(config, "train.batch_size")


def require_batch_size(config: ConfigDict, key: str) -> None:
    """Refuse a batch that the devices cannot share."""
    require_range(config, key, low=1, high=65_536)
    if (size := config[key]) % mesh.device_count():
        raise InputError(
            f"{key} is {size}, which {mesh.device_count()} devices cannot share equally;"
            f" choose a multiple of {mesh.device_count()}"
        )


def sgd_hyper(section: ConfigDict, steps: int, steps_per_epoch: int) -> Hyper:
    """The optimiser's traced values."""
    names = ("learning_rate", "momentum", "weight_decay", "decay_factor", "muon_rate")
    values = {name: np.float32(section[name]) for name in names if section.get(name) is not None}
    counts = {"steps": steps, "decay_steps": min(section.decay_epochs * steps_per_epoch, steps)}
    return values | {name: np.int32(n) for name, n in counts.items()}


def learning_rate(schedule: str, carry: Training, sgd: Hyper) -> Float[Array, ""]:
    """The rate for the carry's next step.

    `step` multiplies it by `decay_factor` every `decay_epochs`, and `plateau` after more than that without progress.
    `one_cycle` climbs from 1/25 of it over the first 30% of the steps, then falls to almost 0, both along a cosine.
    """
    if schedule == "one_cycle":
        cycle = optax.cosine_onecycle_schedule(_RESOLUTION, peak_value=1.0)
        return sgd["learning_rate"] * cycle(carry.step / sgd["steps"] * _RESOLUTION)
    decays = carry.plateau.decays if carry.plateau else carry.step // sgd["decay_steps"]
    return sgd["learning_rate"] * jnp.power(sgd["decay_factor"], decays)
