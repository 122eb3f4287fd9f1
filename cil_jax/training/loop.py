"""The one training loop."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cil_jax.errors import DivergedError
from cil_jax.training import mesh
from cil_jax.training.job import Feed, Job, Metrics, Step, Stream
from cil_jax.training.progress import progress_bar


class Epoch(NamedTuple):
    """A finished epoch. The next one takes over the carry's memory, so use it before asking for more."""

    steps_done: int
    carry: Any
    metrics: dict[str, float]


def epochs(job: Job, key: PRNGKeyArray, label: str = "", steps_done: int = 0) -> Iterator[Epoch]:
    """Drive a job from `job.carry`, which stands at the start of an epoch, `steps_done` steps in.

    Randomness depends only on `key` and the step's number, so a resumed job sees the same batches.

    Raises:
        DivergedError: In place of an epoch whose metrics or carry are not finite.
    """
    stepwise, items = _stepwise(job), job.items_per_step
    advance = _compiled_advance(job.step, stepwise)
    feed, hyper, key = mesh.replicate((_feed(job), job.hyper, key))
    carry = _compiled(_own_copy)(job.carry)
    with progress_bar(label or job.name, job.steps * items, job.unit, steps_done * items) as bar:
        while steps_done < job.steps:
            epoch = np.int32(steps_done // job.steps_per_epoch)
            length = min(job.steps_per_epoch, job.steps - steps_done)
            plan, epoch_key = _compiled(_plan)(feed, key, epoch)
            stride = 1 if stepwise else length
            totals = []
            streamed = isinstance(job.feed, Stream) and job.feed.fill(feed, plan, epoch_key, length)
            with closing(streamed or (feed for _ in range(0, length, stride))) as feeds:
                for first, filled in enumerate(feeds):
                    carry, total = advance(carry, filled, plan, hyper, epoch_key, np.int32(first), np.int32(stride))
                    totals.append(total)
                    # Waiting on the step before keeps the bar honest while the device always has work queued.
                    jax.block_until_ready(totals[-2:-1])
                    bar.update(stride * items)
            steps_done += length
            ending: Metrics = {}
            if job.end_epoch:
                carry, ending = _compiled(job.end_epoch)(carry, hyper)
            totals, ending, finite = jax.device_get((totals, ending, _compiled(_finite)(carry)))
            metrics = {name: sum(float(total[name]) for total in totals) / length for name in totals[0]}
            metrics |= {name: float(value) for name, value in ending.items()}
            if not (finite and all(map(math.isfinite, metrics.values()))):
                raise DivergedError(
                    f"{label or job.name}: the loss or the weights stopped being finite in epoch {epoch + 1}."
                    " The last good checkpoint is kept; try a lower learning rate in a new workdir"
                )
            bar.set_postfix(metrics, refresh=False)
            yield Epoch(steps_done, carry, metrics)


def complete(job: Job, key: PRNGKeyArray, label: str = "") -> Any:
    """A job's result, with no checkpoints or logs."""
    carry = job.carry
    for epoch in epochs(job, key, label):
        carry = epoch.carry
    return carry


def fingerprint(job: Job, key: PRNGKeyArray) -> str:
    """A hash of the job's programs and all their inputs. Equal hashes mean the same computation."""
    carry, feed, hyper, key = mesh.replicate((job.carry, _feed(job), job.hyper, key))
    zero = np.int32(0)
    plan, epoch_key = _compiled(_plan)(feed, key, zero)
    advance = _compiled_advance(job.step, _stepwise(job))
    programs = [_compiled(_plan).lower(feed, key, zero), advance.lower(carry, feed, plan, hyper, epoch_key, zero, zero)]
    if job.end_epoch:
        programs.append(_compiled(job.end_epoch).lower(carry, hyper))
    digest = hashlib.sha256(repr([job.steps, job.steps_per_epoch, *(p.as_text() for p in programs)]).encode())
    if isinstance(job.feed, Stream):
        digest.update(job.feed.digest)
    for leaf in jax.tree.leaves((carry, feed, hyper, jax.random.key_data(key))):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:32]


def _feed(job: Job) -> Feed:
    return job.feed.blank() if isinstance(job.feed, Stream) else job.feed


def _stepwise(job: Job) -> bool:
    return isinstance(job.feed, Stream) or (job.convolutional and mesh.on_cpu())


@functools.lru_cache(maxsize=64)
def _compiled(function: Callable[..., Any]) -> Any:
    return mesh.jit(function)


@functools.lru_cache(maxsize=64)
def _compiled_advance(step: Step, stepwise: bool) -> Any:
    def advance(
        carry: Any, feed: Feed, plan: Any, hyper: Any, key: PRNGKeyArray, first: Array, count: Array
    ) -> tuple[Any, Metrics]:
        """`count` steps and the sums of their metrics. `count` is traced, so epochs of any length share a program."""

        @jax.jit  # So that finding the metrics' shapes does not trace the step a second time.
        def one(carry: Any, index: Array) -> tuple[Any, Metrics]:
            return step(carry, feed.batch(plan, jax.random.fold_in(key, index), index), hyper)

        def accumulate(index: Array, state: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
            carry, metrics = one(state[0], index)
            return carry, jax.tree.map(jnp.add, state[1], metrics)

        if stepwise:
            return one(carry, first)
        zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(carry, first)[1])
        return jax.lax.fori_loop(first, first + count, accumulate, (carry, zeros))

    return mesh.jit(advance, convolutional=stepwise, donate_argnums=0)


def _plan(feed: Feed, key: PRNGKeyArray, epoch: Array) -> tuple[Any, PRNGKeyArray]:
    plan_key, epoch_key = jax.random.split(jax.random.fold_in(key, epoch))
    return feed.plan(plan_key), epoch_key


def _own_copy(carry: Any) -> Any:
    # Steps take over their carry's memory, and the method may still hold these arrays, for instance as its teacher.
    return jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), carry)


def _finite(carry: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]).all()
