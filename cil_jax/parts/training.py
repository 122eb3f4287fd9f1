"""The gradient step of every training job."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float

from cil_jax.core.errors import InputError
from cil_jax.core.job import Feed, Job, Metrics, Stream
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh
from cil_jax.parts.binding import in_32_bits
from cil_jax.parts.optimisers import Optimiser
from cil_jax.parts.schedules import Plateau

LossResult = tuple[Float[Array, ""], tuple[PyTree, Metrics]]
Loss = Callable[[PyTree, PyTree, PyTree], LossResult]
"""`(params, stats, batch) -> (loss, (stats, metrics))`. It is pure, and a pytree of its own numbers: see `bind`."""


@struct.dataclass
class Training:
    """The carry of a training job.

    Attributes:
        stats: Whatever the loss updates without a gradient, such as BatchNorm statistics.
        optimiser: The state of the Optax transformation.
    """

    params: PyTree
    stats: PyTree
    optimiser: optax.OptState
    step: PyTree
    plateau: Plateau | None = None


def plain_gradient(loss: Loss, params: PyTree, stats: PyTree, batch: PyTree) -> tuple[LossResult, PyTree]:
    """What the loss returns, and its gradient."""
    return jax.value_and_grad(loss, has_aux=True)(params, stats, batch)


@struct.dataclass
class Objective:
    """A training job's `hyper`: what stays fixed through it. Jobs that differ only in its leaves are one program.

    Attributes:
        gradient: In place of `plain_gradient`, for a method that changes the gradient.
        validation: For the job's `end_epoch`.
    """

    loss: Loss
    optimiser: Optimiser
    gradient: Callable[..., tuple[LossResult, PyTree]] = struct.field(pytree_node=False, default=plain_gradient)
    validation: PyTree = None


def training_step(
    carry: Training, batch: PyTree, objective: Objective, axis_name: str | None = None
) -> tuple[Training, Metrics]:
    """One update. `axis_name` is the `jax.pmap` axis over which to average gradients: `jax.jit` needs none."""
    optimiser = objective.optimiser
    (loss, (stats, metrics)), grads = objective.gradient(objective.loss, carry.params, carry.stats, batch)
    if axis_name:
        loss, metrics, grads = jax.lax.pmean((loss, metrics, grads), axis_name)
    share = optimiser.schedule(carry.step, carry.plateau)
    updates, optimiser_state = optimiser.at(share).update(grads, carry.optimiser, carry.params, value=loss)
    for name, factor in optimiser.factors.items():
        updates = updates | {name: optax.tree.scale(factor, updates[name])}
    carry = Training(optax.apply_updates(carry.params, updates), stats, optimiser_state, carry.step + 1, carry.plateau)
    return carry, {"loss": loss, **metrics, "learning_rate": share * optimiser.rates["learning_rate"]}


def training_job(
    name: str, objective: Objective, params: PyTree, stats: PyTree, feed: Feed | Stream, steps_per_epoch: int
) -> Job:
    """A job that minimises the objective's loss for the steps of its schedule. Its result is a `Training`.

    Args:
        name: Unique within the stage.
        params, stats: The first of each. The optimiser starts afresh.
        feed: Gives the batches, as `encoder.feed(samples, batch_size)` does.
    """
    steps, objective = int(objective.optimiser.schedule.steps), in_32_bits(objective)
    start = Training(params, stats, _at_rest(objective.optimiser, params), np.int32(0))
    return Job(name, training_step, start, feed, objective, steps, steps_per_epoch)


def on_images(job: Job, batch_size: int, frozen: bool) -> Job:
    """A job whose batches pass through an encoder, which may be frozen."""
    return replace(job, items_per_step=batch_size, convolutional=not frozen)


def with_factors(job: Job, **factors: float) -> Job:
    """A training job in which the steps of the parameters under each of these names are so many times as long."""
    optimiser = replace(job.hyper.optimiser, factors={name: np.float32(factor) for name, factor in factors.items()})
    return replace(job, hyper=replace(job.hyper, optimiser=optimiser))


def require_divisible(key: str, batch_size: int) -> None:
    """Refuse a batch that the devices cannot share."""
    if batch_size % (devices := mesh.device_count()):
        raise InputError(
            f"{key} is {batch_size}, which {devices} devices cannot share equally; choose a multiple of {devices}"
        )


@jax.jit
def _at_rest(optimiser: Optimiser, params: PyTree) -> optax.OptState:
    return optimiser.at(1.0).init(params)
