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

from cil_jax.config import require_choice, require_range
from cil_jax.training.job import Metrics

Hyper = dict[str, Any]
Loss = Callable[[Any, Any, Any, Hyper], tuple[Float[Array, ""], tuple[Any, Metrics]]]
"""`(params, stats, batch, hyper) -> (loss, (stats, metrics))`, pure."""

SCHEDULES = ("step", "one_cycle")
_RESOLUTION = 1_000_000


@struct.dataclass
class Training:
    """The carry of a training job.

    Attributes:
        stats: Whatever the loss updates without a gradient, such as BatchNorm statistics.
    """

    params: Any
    stats: Any
    velocity: Any
    step: Int[Array, ""] | np.int32

    @classmethod
    def start(cls, params: Any, stats: Any = None) -> "Training":
        """Step 0, at rest."""
        return cls(params, stats, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params), np.int32(0))


@dataclass(frozen=True)
class SgdStep:
    """SGD with momentum and weight decay, as PyTorch defines them. It reads `hyper["sgd"]`, from `sgd_hyper`.

    Attributes:
        axis_name: The `jax.pmap` axis over which to average gradients. `jax.jit` needs none.
    """

    loss: Loss
    schedule: str
    nesterov: bool
    axis_name: str | None = None

    @classmethod
    def from_config(cls, loss: Loss, config: ConfigDict, section: str) -> "SgdStep":
        """The step for a config section, such as `train`."""
        require_choice(config, f"{section}.schedule", SCHEDULES)
        require_range(config, f"{section}.learning_rate", f"{section}.weight_decay")
        require_range(config, f"{section}.momentum", f"{section}.decay_factor", high=1)
        require_range(config, f"{section}.decay_epochs", low=1)
        return cls(loss, config[section].schedule, config[section].nesterov)

    def __call__(self, carry: Training, batch: Any, hyper: Hyper) -> tuple[Training, Metrics]:
        sgd = hyper["sgd"]
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, (stats, metrics)), grads = gradient(carry.params, carry.stats, batch, hyper)
        if self.axis_name:
            loss, metrics, grads = jax.lax.pmean((loss, metrics, grads), self.axis_name)
        rate = learning_rate(self.schedule, carry.step, sgd)
        grads = optax.tree.add_scale(grads, sgd["weight_decay"], carry.params)
        updates, trace = optax.trace(sgd["momentum"], self.nesterov).update(grads, optax.TraceState(carry.velocity))
        params = optax.tree.add_scale(carry.params, -rate, updates)
        return Training(params, stats, trace.trace, carry.step + 1), {"loss": loss, **metrics, "learning_rate": rate}


def sgd_hyper(section: ConfigDict, steps: int, steps_per_epoch: int) -> Hyper:
    """The optimiser's traced values."""
    names = ("learning_rate", "momentum", "weight_decay", "decay_factor")
    counts = {"steps": steps, "decay_steps": min(section.decay_epochs * steps_per_epoch, steps)}
    return {name: np.float32(section[name]) for name in names} | {name: np.int32(n) for name, n in counts.items()}


def learning_rate(schedule: str, step: Int[Array, ""] | np.int32, sgd: Hyper) -> Float[Array, ""]:
    """The rate at a step.

    `step` multiplies it by `decay_factor` every `decay_epochs`. `one_cycle` climbs from 1/25 of it over the first
    30% of the steps and then falls to almost 0, both along a cosine.
    """
    if schedule == "one_cycle":
        cycle = optax.cosine_onecycle_schedule(_RESOLUTION, peak_value=1.0)
        return sgd["learning_rate"] * cycle(step / sgd["steps"] * _RESOLUTION)
    return sgd["learning_rate"] * jnp.power(sgd["decay_factor"], step // sgd["decay_steps"])
