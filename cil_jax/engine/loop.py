"""The one training loop."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cil_jax.core.errors import DivergedError
from cil_jax.core.job import ENDED, Job, Metrics, Stream
from cil_jax.devices import mesh, preemption
from cil_jax.devices.progress import progress_bar
from cil_jax.engine.programs import device_feed, programs, stride


class Progress(NamedTuple):
    """How far a job is. In a mapped job the carry, the metrics and `finite` have a first axis of variants.

    Attributes:
        metrics: The means over the epoch that has just ended.
        totals: In the middle of an epoch, the sums of its metrics so far.
        ended: The job has ended before its last step. Unless it is mapped, `steps_done` then says that it is complete.
    """

    steps_done: int
    carry: Any
    metrics: dict[str, Any] | None = None
    totals: dict[str, Any] | None = None
    finite: Any = True
    ended: Any = False


def epochs(job: Job, key: PRNGKeyArray, label: str = "", start: Progress | None = None) -> Iterator[Progress]:
    """Drive a job from its beginning or from `start`, and yield after each epoch.

    Randomness depends only on `key` and the step's number, so a resumed job sees the same batches.

    Raises:
        DivergedError: In place of an epoch whose metrics or carry are not finite, unless the job is mapped.
        Preempted: After yielding the progress up to the step at which a signal came.
    """
    steps_done, carry, _, totals, *_ = start or Progress(0, job.carry)
    label, items, compiled = label or job.name, job.items_per_step, programs(job)
    feed, hyper, key = mesh.replicate((device_feed(job), job.hyper, key))
    with progress_bar(label, job.steps * items, job.unit, steps_done * items) as bar:
        while steps_done < job.steps:
            epoch, done = divmod(steps_done, job.steps_per_epoch)
            length = min(job.steps_per_epoch, job.steps - epoch * job.steps_per_epoch)
            plan, epoch_key = compiled.plan(feed, key, np.int32(epoch))
            # A copy: steps take over their carry's memory, and the method may still hold it, for instance as a teacher.
            carry = compiled.pack(carry)
            parts, stop, before = [totals] if totals else [], None, None
            streamed = isinstance(job.feed, Stream) and job.feed.fill(feed, plan, epoch_key, range(done, length))
            with closing(streamed or (feed for _ in range(done, length))) as feeds:
                while done < length and not stop:
                    count = stride(job, length - done)
                    carry, part, receipt = compiled.advance(
                        carry, next(feeds), plan, hyper, epoch_key, np.int32(done), np.int32(count)
                    )
                    parts.append(part)
                    # The device always has work queued, but no more than this: a long queue would delay a signal,
                    # and can deadlock virtual CPU devices.
                    jax.block_until_ready(before)
                    before = receipt
                    bar.update(count * items)
                    steps_done, done = steps_done + count, done + count
                    stop = preemption.pending()
            carry = compiled.unpack(carry)
            ending: Metrics = {}
            if job.end_epoch and done == length:
                carry, ending = compiled.finish(carry, hyper)
            parts, ending, finite = jax.device_get((parts, ending, compiled.finite(carry)))
            ended = ending.pop(ENDED, np.zeros_like(finite))
            totals = {name: np.cumsum([part[name] for part in parts], 0, float)[-1].tolist() for name in parts[0]}
            means = {name: np.divide(total, length) for name, total in totals.items()} | ending
            finite = np.all([finite, *(np.isfinite(np.asarray(mean)) for mean in means.values())], 0)
            if not job.axes and not finite:
                raise divergence(label, epoch)
            metrics = {name: mean.tolist() for name, mean in means.items()} if done == length else None
            if metrics and not job.axes:
                bar.set_postfix(metrics, refresh=False)
            totals = None if done == length else totals
            if not job.axes and ended:
                steps_done = job.steps
            yield Progress(steps_done, carry, metrics, totals, finite, ended)
            if stop:
                raise stop


def complete(job: Job, key: PRNGKeyArray, label: str = "") -> Any:
    """A job's result, with no checkpoints or logs."""
    carry = job.carry
    for epoch in epochs(job, key, label):
        carry = epoch.carry
    return carry


def divergence(label: str, epoch: int) -> DivergedError:
    """The error for a job whose epoch, counted from 0, gave a value that is not finite."""
    return DivergedError(
        f"{label}: the loss or the weights stopped being finite in epoch {epoch + 1}."
        " The last good checkpoint is kept; try a lower learning rate in a new workdir"
    )
