"""A job's compiled programs, for one variant or mapped over several."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cil_jax.core.job import Axes, Feed, Job, Metrics, Step, Stream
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

    plan: Any
    pack: Any
    advance: Any
    unpack: Any
    finish: Any
    finite: Any


def programs(job: Job) -> Programs:
    """The programs of a job, for the devices at hand."""
    spread = bool(job.axes and not job.convolutional)
    return _programs(job.step, job.end_epoch, stepwise(job), job.axes, spread, mesh.on_cpu(), mesh.data_mesh())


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


def traced(job: Job, key: PRNGKeyArray) -> dict[str, Any]:
    """The job's programs by name, traced for the shapes of its inputs, which may be abstract."""
    carry, feed, hyper, key = mesh.abstract((job.carry, device_feed(job), job.hyper, key))
    compiled, number = programs(job), np.int32(0)
    plan, epoch_key = mesh.abstract(compiled.plan.eval_shape(feed, key, number))
    packed = mesh.abstract(compiled.pack.eval_shape(carry))
    found = {
        "plan": compiled.plan.trace(feed, key, number),
        "step": compiled.advance.trace(packed, feed, plan, hyper, epoch_key, number, np.int32(traced_steps(job))),
    }
    return found | ({"end of epoch": compiled.finish.trace(carry, hyper)} if job.end_epoch else {})


def fingerprint(job: Job, key: PRNGKeyArray) -> str:
    """A hash of the job's programs and all their inputs. Equal hashes mean the same computation."""
    texts = [program.lower().as_text() for program in traced(job, key).values()]
    digest = hashlib.sha256(repr([job.steps, job.steps_per_epoch, *texts]).encode())
    if isinstance(job.feed, Stream):
        digest.update(job.feed.digest)
    for leaf in jax.tree.leaves((job.carry, device_feed(job), job.hyper, jax.random.key_data(key))):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=64)
def _programs(
    step: Step,
    end_epoch: Callable[..., Any] | None,
    stepwise: bool,
    axes: Axes | None,
    spread: bool,
    on_cpu: bool,
    devices: Any,
) -> Programs:
    def each(function: Callable[..., Any], *roles: Any) -> Callable[..., Any]:
        """`function` for every variant. A role is an axis, or for a pytree the axis of each leaf."""

        def mapped(*args: Any) -> Any:
            pairs = zip(args, roles, strict=True)
            in_axes = [jax.tree.unflatten(jax.tree.structure(x), at) if type(at) is tuple else at for x, at in pairs]
            return jax.vmap(function, tuple(in_axes))(*args)

        return mapped if jax.tree.leaves(roles) and axes else function

    feeds, hypers, keys = axes or ((), (), None)
    pack, unpack = (_unchanged, _unchanged) if on_cpu or axes else (_filters_first, _filters_last)
    plans = 0 if jax.tree.leaves((feeds, keys)) else None

    def plan(feed: Feed, key: PRNGKeyArray, epoch: Array) -> tuple[Any, PRNGKeyArray]:
        plan_key, epoch_key = each(lambda key: tuple(jax.random.split(jax.random.fold_in(key, epoch))), keys)(key)
        return each(lambda feed, key: feed.plan(key), feeds, keys)(feed, plan_key), epoch_key

    def advance(
        carry: Any, feed: Feed, plan: Any, hyper: Any, key: PRNGKeyArray, first: Array, count: Any
    ) -> tuple[Any, ...]:
        @jax.jit  # So that finding the metrics' shapes does not trace the step a second time.
        def one(carry: Any, index: Array) -> tuple[Any, Metrics]:
            def variant(carry: Any, feed: Feed, plan: Any, hyper: Any, key: PRNGKeyArray) -> tuple[Any, Metrics]:
                return step(carry, feed.batch(plan, jax.random.fold_in(key, index), index), hyper)

            carry = jax.tree.map(mesh.shard_batch, carry) if spread else carry
            return each(variant, 0, feeds, plans, hypers, keys)(carry, feed, plan, hyper, key)

        def accumulate(number: Array, state: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
            carry, metrics = one(state[0], first + number)
            return jax.tree.map(mesh.shard_batch, carry) if spread else carry, jax.tree.map(jnp.add, state[1], metrics)

        carry = unpack(carry)
        if stepwise:
            carry, sums = one(carry, first)
        else:
            zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), one.eval_shape(carry, first)[1])
            carry, sums = jax.lax.fori_loop(0, count, accumulate, (carry, zeros))
        return pack(carry), sums, first + count

    def finite(carry: Any) -> Array:
        return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]).all()

    return Programs(
        mesh.jit(plan),
        mesh.jit(lambda carry: jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), pack(carry))),
        mesh.jit(advance, convolutional=stepwise, donate_argnums=0, static_argnums=() if on_cpu else 6),
        unpack if unpack is _unchanged else mesh.jit(unpack),
        end_epoch and mesh.jit(each(end_epoch, 0, hypers), convolutional=stepwise),
        mesh.jit(each(finite, 0)),
    )


def _unchanged(carry: Any) -> Any:
    return carry


def _filters_first(carry: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0) if leaf.ndim == 4 else leaf, carry)


def _filters_last(carry: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1) if leaf.ndim == 4 else leaf, carry)
