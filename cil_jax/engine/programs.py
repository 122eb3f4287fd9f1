"""A job's compiled programs."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cil_jax.core.job import EndEpoch, Feed, Job, Metrics, Step, Stream
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh

# The most steps in one call of a compiled loop, which no signal can interrupt.
_CPU_STRIDE, _ACCELERATOR_STRIDE = 100, 10


class Programs(NamedTuple):
    """Jobs with equal steps get the same ones, and so share their compilation.

    Attributes:
        plan: `(feed, key, epoch) -> (plan, epoch's key)`.
        pack: `carry -> carry`, a copy in the form that `advance` takes and gives, and `unpack` undoes. Accelerators
            get convolution kernels with their filters first, as cuDNN wants them. XLA would otherwise transpose each
            one and its velocity twice in every call.
        advance: `(carry, feed, plan, hyper, epoch's key, first, count) -> (carry, sums of the metrics, receipt)`.
            `count` comes from `stride`. It takes over the carry's memory. The receipt is something to wait for, also
            where there are no metrics.
        finish: `(carry, hyper) -> (carry, metrics)`, the job's `end_epoch`.
        finite: `carry -> bool`.
    """

    plan: mesh.Program
    pack: mesh.Program
    advance: mesh.Program
    unpack: Callable[[PyTree], PyTree]
    finish: mesh.Program
    finite: mesh.Program


def programs(job: Job) -> Programs:
    """The programs of a job, for the devices at hand."""
    return _programs(job.step, job.end_epoch, stepwise(job), mesh.on_cpu(), mesh.data_mesh())


def stepwise(job: Job) -> bool:
    """Whether Python calls each step, where otherwise a compiled loop does."""
    return isinstance(job.feed, Stream) or (job.convolutional and mesh.on_cpu())


def stride(job: Job, left: int) -> int:
    """How many of an epoch's `left` steps the next call takes.

    On a CPU that number is traced, so epochs of any length share a program. A GPU would then stop after each step to
    ask the host whether to go on. So accelerators have one program of a fixed number of steps, and one of one step.
    """
    if stepwise(job):
        return 1
    if mesh.on_cpu():
        return min(left, _CPU_STRIDE)
    return _ACCELERATOR_STRIDE if left >= _ACCELERATOR_STRIDE else 1


def traced_steps(job: Job) -> int:
    """How many steps the `step` of `traced` is known to take."""
    return 1 if mesh.on_cpu() else stride(job, min(job.steps, job.steps_per_epoch))


def device_feed(job: Job) -> Feed:
    """The feed as the programs take it."""
    return job.feed.blank() if isinstance(job.feed, Stream) else job.feed


def plan_shapes(job: Job, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
    """Those of an epoch's plan and of its key."""
    return mesh.abstract(programs(job).plan.eval_shape(*mesh.abstract((device_feed(job), key)), np.int32(0)))


def traced(job: Job, key: PRNGKeyArray) -> dict[str, jax.stages.Traced]:
    """The job's programs by name, traced for the shapes of its inputs, which may be abstract."""
    carry, feed, hyper, key = mesh.abstract((job.carry, device_feed(job), job.hyper, key))
    compiled, number = programs(job), np.int32(0)
    plan, epoch_key = plan_shapes(job, key)
    packed = mesh.abstract(compiled.pack.eval_shape(carry))
    filled = feed
    if isinstance(job.feed, Stream):
        filled = job.feed.holding(feed, mesh.abstract(job.feed.pixels).update(sharding=mesh.batch_sharding()))
    found = {
        "plan": compiled.plan.trace(feed, key, number),
        "step": compiled.advance.trace(packed, filled, plan, hyper, epoch_key, number, np.int32(traced_steps(job))),
    }
    return found | ({"end of epoch": compiled.finish.trace(carry, hyper)} if job.end_epoch else {})


def fingerprint(job: Job, key: PRNGKeyArray) -> str:
    """A hash of the job's programs and all their inputs. Equal hashes mean the same computation."""
    texts = [mesh.lower(program).as_text() for program in traced(job, key).values()]
    digest = hashlib.sha256(repr([job.steps, job.steps_per_epoch, *texts]).encode())
    if isinstance(job.feed, Stream):
        digest.update(job.feed.digest)
    for leaf in jax.tree.leaves((job.carry, device_feed(job), job.hyper, jax.random.key_data(key))):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:32]


def batch(feed: Feed, plan: PyTree, epoch_key: PRNGKeyArray, index: Array) -> PyTree:
    """An epoch's batch number `index`."""
    return feed.batch(plan, jax.random.fold_in(epoch_key, index), index)


def repeat(
    one: Callable[[PyTree, Array], tuple[PyTree, Metrics]], carry: PyTree, first: Array, count: Array, stepwise: bool
) -> tuple[PyTree, Metrics]:
    """Take `count` steps from number `first`, and sum their metrics. If `stepwise`, it is one and needs no loop."""
    jitted = jax.jit(one)  # So that finding the metrics' shapes does not trace the step a second time.
    if stepwise:
        return jitted(carry, first)

    def accumulate(number: Array, state: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
        carry, metrics = jitted(state[0], first + number)
        return carry, jax.tree.map(jnp.add, state[1], metrics)

    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jitted.eval_shape(carry, first)[1])
    return jax.lax.fori_loop(0, count, accumulate, (carry, zeros))


def all_finite(carry: PyTree) -> Array:
    """Whether no array has an infinity or a NaN."""
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]).all()


def packing(filters_first: bool) -> tuple[Callable[[PyTree], PyTree], Callable[[PyTree], PyTree]]:
    """The functions behind `Programs.pack` and `Programs.unpack`."""
    return (_filters_first, _filters_last) if filters_first else (_unchanged, _unchanged)


@functools.lru_cache(maxsize=64)
def _programs(step: Step, end_epoch: EndEpoch | None, stepwise: bool, on_cpu: bool, devices: Hashable) -> Programs:
    pack, unpack = packing(not on_cpu)

    def plan(feed: Feed, key: PRNGKeyArray, epoch: Array) -> tuple[PyTree, PRNGKeyArray]:
        plan_key, epoch_key = jax.random.split(jax.random.fold_in(key, epoch))
        return feed.plan(plan_key), epoch_key

    def advance(
        carry: PyTree, feed: Feed, plan: PyTree, hyper: PyTree, key: PRNGKeyArray, first: Array, count: Array
    ) -> tuple[PyTree, Metrics, Array]:
        def one(carry: PyTree, index: Array) -> tuple[PyTree, Metrics]:
            return step(carry, batch(feed, plan, key, index), hyper)

        carry, sums = repeat(one, unpack(carry), first, count, stepwise)
        return pack(carry), sums, first + count

    return Programs(
        mesh.jit(plan),
        mesh.jit(lambda carry: jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), pack(carry))),
        mesh.jit(advance, convolutional=stepwise, donate_argnums=0, static_argnums=() if on_cpu else 6),
        unpack if on_cpu else mesh.jit(unpack),
        mesh.jit(end_epoch or (lambda carry, _: (carry, {})), convolutional=stepwise),
        mesh.jit(all_finite),
    )


def _unchanged(carry: PyTree) -> PyTree:
    return carry


def _filters_first(carry: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0) if leaf.ndim == 4 else leaf, carry)


def _filters_last(carry: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1) if leaf.ndim == 4 else leaf, carry)
