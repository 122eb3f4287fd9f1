"""The training loop, for one job or for a stack of them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from cil_jax.core.errors import DivergedError, Preempted
from cil_jax.core.job import ENDED, Job, Metrics, Stream
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh, preemption
from cil_jax.devices.progress import progress_bar
from cil_jax.engine.programs import device_feed, programs, stride
from cil_jax.engine.stacking import Stack


class Progress(NamedTuple):
    """How far a job is. One that has ended before its last step counts as having taken them all.

    Attributes:
        metrics: The means over the epoch that has just ended.
        totals: In the middle of an epoch, the sums of its metrics so far.
    """

    steps_done: int
    carry: PyTree
    metrics: dict[str, float] | None = None
    totals: dict[str, float] | None = None


class _Stretch(NamedTuple):
    """Some steps of one epoch.

    Attributes:
        parts: The sums of the metrics, from each call.
        reached: The number of the epoch's next step.
        stop: Why that is not the end.
    """

    carry: PyTree
    parts: list[Metrics]
    reached: int
    stop: Preempted | None


def epochs(job: Job, key: PRNGKeyArray, label: str = "", start: Progress | None = None) -> Iterator[Progress]:
    """Drive a job from its beginning or from `start`, and yield after each epoch.

    Randomness depends only on `key` and the step's number, so a resumed job sees the same batches.

    Raises:
        DivergedError: In place of an epoch whose metrics or carry are not finite.
        Preempted: After yielding the progress up to the step at which a signal came.
    """
    progress, label, compiled = start or Progress(0, job.carry), label or job.name, programs(job)
    feed, hyper, key = mesh.replicate((device_feed(job), job.hyper, key))
    with _bar(label, [job], [progress]) as bar:
        while progress.steps_done < job.steps:
            epoch, steps = _rest_of_epoch(job, progress)
            plan, epoch_key = compiled.plan(feed, key, np.int32(epoch))
            if isinstance(job.feed, Stream):
                feeds = job.feed.fill(feed, plan, epoch_key, steps)
            else:
                feeds = (feed for _ in steps)
            # A copy: steps take over their carry's memory, and the method may still hold it, for instance as a teacher.
            packed = compiled.pack(progress.carry)
            stretch = _take(job, compiled.advance, packed, feeds, (plan, hyper, epoch_key), [steps], bar)
            carry, ending = compiled.unpack(stretch.carry), {}
            if job.end_epoch and stretch.reached == steps.stop:
                carry, ending = compiled.finish(carry, hyper)
            parts, ending, finite = jax.device_get((stretch.parts, ending, compiled.finite(carry)))
            progress = _concluded(job, label, progress, stretch._replace(carry=carry, parts=parts), ending, finite)
            if progress.metrics:
                bar.set_postfix(progress.metrics, refresh=False)
            yield progress
            if stretch.stop:
                raise stretch.stop


def complete(job: Job, key: PRNGKeyArray, label: str = "") -> PyTree:
    """A job's result, with no checkpoints or logs."""
    carry = job.carry
    for epoch in epochs(job, key, label):
        carry = epoch.carry
    return carry


def stacked_epochs(
    stack: Stack, turn: Sequence[int], label: str, starts: Sequence[Progress]
) -> Iterator[dict[int, Progress | DivergedError]]:
    """`epochs` for one of a stack's turns. Each round takes every job through an epoch, however long that is for it.

    Yields:
        By position in the stack, the progress of the jobs that have moved, or the error that ends one.
    """
    jobs, progress, shapes = [stack.jobs[at] for at in turn], [starts[at] for at in turn], stack.shapes
    carry = stack.put([start.carry for start in progress], shapes.carry)
    feed = stack.put([device_feed(job) for job in jobs], shapes.feed)
    hyper = stack.put([job.hyper for job in jobs], shapes.hyper)
    planned = turn[:1] if stack.shares_plan else turn
    own_feeds = mesh.replicate([(device_feed(stack.jobs[at]), stack.keys[at]) for at in planned])
    planner, spare = programs(jobs[0]).plan, [range(0)] * (stack.placement.size - len(turn))
    with _bar(label, jobs, progress) as bar:
        while any(now.steps_done < job.steps for job, now in zip(jobs, progress, strict=True)):
            numbers, windows = zip(*map(_rest_of_epoch, jobs, progress), strict=True)
            if stack.shares_plan:
                numbers = tuple(number for number, window in zip(numbers, windows, strict=True) if window)
            plans = [planner(*own, np.int32(number)) for own, number in zip(own_feeds, numbers, strict=False)]
            bounds = stack.put([np.int32([window.start, window.stop]) for window in (*windows, *spare)])
            feeds = stack.feeds(feed, turn, plans, windows, _span(windows))
            inputs = stack.put(plans, shapes.plan), hyper, bounds
            stretch = _take(jobs[0], stack.programs.advance, stack.programs.pack(carry), feeds, inputs, windows, bar)
            due = stack.put([np.bool_(window.stop <= stretch.reached) for window in windows])
            carry, ending, finite = stack.programs.finish(stretch.carry, hyper, due)
            on_host = [mesh.to_host(part) for part in stretch.parts], mesh.to_host((carry, ending, finite))
            update: dict[int, Progress | DivergedError] = {}
            for place, (at, job, window) in enumerate(zip(turn, jobs, windows, strict=True)):
                if not (taken := range(window.start, min(window.stop, stretch.reached))):
                    continue
                parts, (own_carry, ending, finite) = jax.tree.map(partial(_row, place), on_host)
                try:
                    own = _Stretch(own_carry, parts, taken.stop, None)
                    update[at] = progress[place] = _concluded(job, label, progress[place], own, ending, finite)
                except DivergedError as error:
                    update[at], progress[place] = error, Progress(job.steps, None)
            yield update
            if stretch.stop:
                raise stretch.stop


def _row(place: int, array: np.ndarray) -> np.ndarray:
    """A copy, which does not keep the other rows alive."""
    return np.array(array[place])


def _bar(label: str, jobs: Sequence[Job], starts: Sequence[Progress]) -> tqdm:
    total, done = sum(job.steps for job in jobs), sum(start.steps_done for start in starts)
    return progress_bar(label, total * jobs[0].items_per_step, jobs[0].unit, done * jobs[0].items_per_step)


def _rest_of_epoch(job: Job, progress: Progress) -> tuple[int, range]:
    """The epoch's number, and its steps that are still to take."""
    epoch, done = divmod(progress.steps_done, job.steps_per_epoch)
    return epoch, range(done, min(job.steps_per_epoch, job.steps - epoch * job.steps_per_epoch))


def _span(windows: Sequence[range]) -> range:
    return range(min(window.start for window in windows if window), max(window.stop for window in windows if window))


def _take(
    job: Job,
    advance: Callable[..., tuple[PyTree, Metrics, Array]],
    carry: PyTree,
    feeds: Generator[PyTree, None, None],
    inputs: tuple[PyTree, ...],
    windows: Sequence[range],
    bar: tqdm,
) -> _Stretch:
    """Call `advance` until every job is through its window of steps, or a signal comes."""
    steps = _span(windows)
    done, parts, stop, before = steps.start, [], None, None
    with closing(feeds):
        while done < steps.stop and not stop:
            count = stride(job, steps.stop - done)
            carry, part, receipt = advance(carry, next(feeds), *inputs, np.int32(done), np.int32(count))
            parts.append(part)
            # The device always has work queued, but no more than this: a long queue would delay a signal, and can
            # deadlock virtual CPU devices.
            jax.block_until_ready(before)
            before = receipt
            taken = sum(len(range(max(window.start, done), min(window.stop, done + count))) for window in windows)
            bar.update(taken * job.items_per_step)
            done += count
            stop = preemption.pending()
    return _Stretch(carry, parts, done, stop)


def _concluded(job: Job, label: str, before: Progress, stretch: _Stretch, ending: Metrics, finite: bool) -> Progress:
    """One job's progress after a stretch. `ending` has the metrics of `end_epoch`, if the stretch reached that."""
    epoch, steps = _rest_of_epoch(job, before)
    totals = dict(before.totals or {})
    for part in stretch.parts:
        totals |= {name: totals.get(name, 0) + float(value) for name, value in part.items()}
    is_whole = stretch.reached == steps.stop
    means = {name: total / steps.stop for name, total in totals.items()}
    if is_whole:
        means |= {name: float(value) for name, value in ending.items() if name != ENDED}
    if not finite or not np.isfinite(list(means.values())).all():
        raise DivergedError(
            f"{label}: the loss or the weights stopped being finite in epoch {epoch + 1}."
            " The last good checkpoint is kept; try a lower learning rate in a new workdir"
        )
    steps_done = epoch * job.steps_per_epoch + stretch.reached
    if not is_whole:
        return Progress(steps_done, stretch.carry, None, totals)
    return Progress(job.steps if ending.get(ENDED) else steps_done, stretch.carry, means)
