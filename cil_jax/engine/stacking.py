"""Jobs that differ only in traced values and in length, as the inputs of one program."""

import functools
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cil_jax.core import sharing
from cil_jax.core.job import EndEpoch, Extensible, Job, Metrics, Step, Stream
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh
from cil_jax.devices.placement import Placement, Stacked
from cil_jax.engine import programs


class Inputs(NamedTuple):
    """Those of a stack's step, or their shapes. `plan` holds the epoch's key too."""

    carry: PyTree
    feed: PyTree
    hyper: PyTree
    plan: PyTree


class StackPrograms(NamedTuple):
    """`programs.Programs` with a first axis of places.

    Attributes:
        advance: `(carry, feed, plan, hyper, windows, first, count) -> (carry, sums of the metrics, receipt)`. A place
            takes only the steps from the start of its window to its stop.
        finish: `(carry, hyper, due) -> (carry, metrics, finite)`. It unpacks, and ends the epoch where that is due.
    """

    pack: mesh.Program
    advance: mesh.Program
    finish: mesh.Program


def signature(job: Job) -> Hashable:
    """Equal for jobs that can be stacked.

    On several devices they may differ in length. On one, the shorter would only waste its time.
    """
    is_ragged = mesh.device_count() > 1

    def is_extensible(node: PyTree) -> bool:
        return is_ragged and isinstance(node, Extensible)

    def shapes(tree: PyTree, is_planned: bool) -> list[Hashable]:
        found: list[Hashable] = []
        for node in jax.tree.leaves(tree, is_extensible):
            first_axis = 1 if is_extensible(node) and (is_planned or node.in_order) else 0
            found += [(np.ndim(x), np.shape(x)[first_axis:], jnp.result_type(x)) for x in jax.tree.leaves(node)]
        return found

    # A job's own feed is planned before it is lengthened. One that a step finds in `hyper` is planned after.
    feed, others = programs.device_feed(job), (job.carry, job.hyper)
    arrays = jax.tree.structure((feed, others)), *shapes(feed, True), *shapes(others, False)
    length = None if is_ragged else (job.steps, job.steps_per_epoch)
    return job.name, job.step, job.end_epoch, job.convolutional, job.items_per_step, length, arrays


def needs_own_devices(job: Job) -> bool:
    """Whether a job is never vectorised. That would group its convolutions, or multiply the images in flight."""
    return job.convolutional or isinstance(job.feed, Stream)


@dataclass(frozen=True)
class Stack:
    """Jobs of one `signature` on a placement. If they outnumber its places they take turns, in the same programs.

    Attributes:
        steps_done: Where each job starts.
    """

    jobs: Sequence[Job]
    keys: Sequence[PRNGKeyArray]
    steps_done: Sequence[int]
    placement: Placement

    @property
    def turns(self) -> list[list[int]]:
        """The jobs of each turn. A turn lasts as long as its longest, so those of like length go together."""
        order = sorted(range(len(self.jobs)), key=lambda at: self.steps_done[at] - self.jobs[at].steps)
        return [order[first : first + self.placement.size] for first in range(0, len(order), self.placement.size)]

    @cached_property
    def shares_plan(self) -> bool:
        """Whether all jobs see the same batches, which are then cut once."""
        if needs_own_devices(self.jobs[0]):
            return False
        starts = zip(self.jobs, self.keys, self.steps_done, strict=True)
        return len({sharing.identity((job.feed, job.steps_per_epoch, key, done)) for job, key, done in starts}) == 1

    @cached_property
    def shapes(self) -> Inputs:
        """With room for the largest job. Where runs are vectorised, what all have in common is held once."""
        job, placement = self.jobs[0], self.placement

        def stacked(*leaves: Array) -> jax.ShapeDtypeStruct:
            return placement.shape(leaves)

        def stacked_if_different(*leaves: Array) -> jax.ShapeDtypeStruct:
            return placement.shape(leaves, needs_own_devices(job) or len(set(map(sharing.identity, leaves))) > 1)

        feed = jax.tree.map(stacked_if_different, *map(programs.device_feed, self.jobs))
        if isinstance(job.feed, Stream):
            pixels = placement.shape([job.feed.pixels]).update(sharding=placement.sharding("runs", "data"))
            feed = job.feed.holding(feed, pixels)
        plans = map(programs.plan_shapes, self.jobs, self.keys)
        return Inputs(
            jax.tree.map(stacked, *(job.carry for job in self.jobs)),
            feed,
            jax.tree.map(stacked_if_different, *(job.hyper for job in self.jobs)),
            jax.tree.map(lambda *leaves: placement.shape(leaves, not self.shares_plan), *plans),
        )

    @cached_property
    def programs(self) -> StackPrograms:
        """Stacks with equal steps and placements get the same ones."""
        job, whole = self.jobs[0], self.placement.sharding()
        feeds, hypers = (
            tuple(shape.sharding != whole for shape in jax.tree.leaves(shapes))
            for shapes in (self.shapes.feed, self.shapes.hyper)
        )
        stacked = feeds, not self.shares_plan, hypers
        return _programs(job.step, job.end_epoch, programs.stepwise(job), mesh.on_cpu(), self.placement, stacked)

    @property
    def longest(self) -> Job:
        """The job with the most steps in an epoch."""
        return max(self.jobs, key=lambda job: min(job.steps, job.steps_per_epoch))

    def traced(self) -> dict[str, jax.stages.Traced]:
        """As `programs.traced`."""
        carry, feed, hyper, plan = self.shapes
        by_place = self.placement.sharding("runs")
        packed = jax.tree.map(lambda shape: shape.update(sharding=by_place), self.programs.pack.eval_shape(carry))
        windows, due = self.placement.shape([np.int32([0, 0])]), self.placement.shape([np.True_])
        count = np.int32(programs.traced_steps(self.longest))
        return {
            "step": self.programs.advance.trace(packed, feed, plan, hyper, windows, np.int32(0), count),
            "end of epoch": self.programs.finish.trace(packed, hyper, due),
        }

    def put(self, trees: Sequence[PyTree], shapes: PyTree = None) -> PyTree:
        """A turn's pytrees on their devices, as one. Any spare places repeat the last."""
        if shapes is None:
            shapes = jax.tree.map(lambda *leaves: self.placement.shape(leaves), *trees)
        spare = [trees[-1]] * (self.placement.size - len(trees))
        return jax.tree.map(self.placement.put, shapes, *trees, *spare)

    def feeds(
        self, feed: PyTree, turn: Sequence[int], plans: Sequence[PyTree], windows: Sequence[range], steps: range
    ) -> Generator[PyTree, None, None]:
        """The stacked feed for each step. Of streams, a host reads only what its own devices take."""
        streams = [stream for at in turn if isinstance(stream := self.jobs[at].feed, Stream)]
        if not streams:
            yield from (feed for _ in steps)
            return
        blank, sharding = streams[0].pixels, self.placement.sharding("runs", "data")
        shape = (self.placement.size, *blank.shape)

        def shares(places: slice, rows: slice, *_: slice) -> Generator[np.ndarray, None, None]:
            place = places.start or 0
            window = windows[place] if place < len(turn) else range(0)
            with ExitStack() as stack:
                if window:
                    (order, epoch_key), own = plans[place], np.arange(len(blank))[rows]
                    batches = stack.enter_context(closing(streams[place].read(order, epoch_key, window, own)))
                for step in steps:
                    yield (next(batches) if step in window else blank[rows])[None]

        with ExitStack() as stack:
            indices = sharding.addressable_devices_indices_map(shape)
            readers = {device: stack.enter_context(closing(shares(*at or ()))) for device, at in indices.items()}
            for _ in steps:
                parts = [jax.device_put(next(reader), device) for device, reader in readers.items()]
                yield streams[0].holding(feed, jax.make_array_from_single_device_arrays(shape, sharding, parts))


@functools.lru_cache(maxsize=64)
def _programs(
    step: Step,
    end_epoch: EndEpoch | None,
    stepwise: bool,
    on_cpu: bool,
    placement: Placement,
    stacked: tuple[Stacked, Stacked, Stacked],
) -> StackPrograms:
    feeds, plans, hypers = stacked
    pack, unpack = programs.packing(not on_cpu and placement.depth == 1)

    def advance(
        carry: PyTree, feed: PyTree, plan: PyTree, hyper: PyTree, windows: Array, first: Array, count: Array
    ) -> tuple[PyTree, ...]:
        def of_run(carry: PyTree, feed: PyTree, plan: PyTree, hyper: PyTree, window: Array) -> tuple[PyTree, ...]:
            order, epoch_key = plan

            def one(carry: PyTree, index: Array) -> tuple[PyTree, Metrics]:
                moved, metrics = step(carry, programs.batch(feed, order, epoch_key, index), hyper)
                unmoved = carry, jax.tree.map(jnp.zeros_like, metrics)
                return _chosen((window[0] <= index) & (index < window[1]), (moved, metrics), unmoved)

            carry, sums = programs.repeat(one, unpack(carry), first, count, stepwise)
            return pack(carry), sums, first + count

        return placement.map(of_run, True, feeds, plans, hypers, True)(carry, feed, plan, hyper, windows)

    def finish(carry: PyTree, hyper: PyTree, due: Array) -> tuple[PyTree, Metrics, Array]:
        carry = unpack(carry)
        finished, metrics = end_epoch(carry, hyper) if end_epoch else (carry, {})
        carry = _chosen(due, finished, carry)
        return carry, metrics, programs.all_finite(carry)

    jit: Callable[..., mesh.Program] = functools.partial(mesh.jit, out_shardings=placement.sharding("runs"))
    return StackPrograms(
        jit(placement.map(pack, True)),
        jit(advance, convolutional=stepwise, donate_argnums=0, static_argnums=() if on_cpu else 6),
        jit(placement.map(finish, True, hypers, True), convolutional=stepwise),
    )


def _chosen(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """Not a branch: a GPU would stop to tell the host which way it goes."""
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
