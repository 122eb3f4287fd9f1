"""Running jobs that differ only in traced values as one program, mapped over them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Axes, Job
from cil_jax.core.sharing import identity
from cil_jax.devices import mesh
from cil_jax.engine import loop, programs
from cil_jax.engine.loop import Progress

_CPU_BYTES = 2**30
_SHARE_OF_MEMORY = 0.6


def signature(job: Job) -> Hashable:
    """Equal for jobs that can be mapped together."""
    leaves, structure = jax.tree.flatten((job.carry, programs.device_feed(job), job.hyper))
    shapes = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return job.name, job.step, job.end_epoch, job.steps, job.steps_per_epoch, job.convolutional, structure, shapes


def epochs(
    jobs: Sequence[Job], keys: Sequence[PRNGKeyArray], label: str, starts: Sequence[Progress]
) -> Iterator[dict[int, Progress]]:
    """`loop.epochs` for jobs of one `signature` that start at the same step, in chunks that fit the memory.

    Yields:
        The progress of the chunk's jobs, by their positions. A job that has ended or diverged is then left out.
    """
    axes = Axes(_differing([job.feed for job in jobs]), _differing([job.hyper for job in jobs]), _differing(keys)[0])
    size = _chunk_size(jobs, keys, axes)
    for first in range(0, len(jobs), size):
        # A short chunk repeats its last job, so that all chunks share a program.
        chunk = [min(position, len(jobs) - 1) for position in range(first, first + size)]
        job, key = _stacked([jobs[at] for at in chunk], [keys[at] for at in chunk], axes, _stack)
        carry = jax.tree.map(lambda *leaves: _stack(leaves), *(starts[at].carry for at in chunk))
        totals = {name: [(starts[at].totals or {})[name] for at in chunk] for name in starts[0].totals or ()}
        alive = set(chunk)
        for all_of in loop.epochs(job, key, label, Progress(starts[0].steps_done, carry, None, totals)):
            on_host = all_of._replace(carry=jax.device_get(all_of.carry))
            yield (progress := {at: _variant(on_host, at - first, job.steps) for at in sorted(alive)})
            if not (alive := {at for at in alive if progress[at].finite and not progress[at].ended}):
                break


def _differing(trees: Sequence[Any]) -> tuple[int | None, ...]:
    alike = zip(*map(jax.tree.leaves, trees), strict=True)
    return tuple(0 if len(set(map(identity, leaves))) > 1 else None for leaves in alike)


def _stack(leaves: Sequence[Any]) -> Any:
    return jnp.stack(leaves) if any(isinstance(leaf, jax.Array) for leaf in leaves) else np.stack(leaves)


def _stack_shapes(leaves: Sequence[Any]) -> Any:
    return jax.ShapeDtypeStruct((len(leaves), *np.shape(leaves[0])), jnp.result_type(leaves[0]))


def _stacked(jobs: Sequence[Job], keys: Sequence[PRNGKeyArray], axes: Axes, stack: Any) -> tuple[Job, PRNGKeyArray]:
    """The mapped job, with only the shapes of its carry."""

    def joined(trees: Sequence[Any], places: Sequence[int | None]) -> Any:
        alike = zip(places, zip(*map(jax.tree.leaves, trees), strict=True), strict=True)
        leaves = [group[0] if axis is None else stack(group) for axis, group in alike]
        return jax.tree.unflatten(jax.tree.structure(trees[0]), leaves)

    job = replace(
        jobs[0],
        carry=jax.tree.map(lambda leaf: _stack_shapes([leaf] * len(jobs)), jobs[0].carry),
        feed=joined([job.feed for job in jobs], axes.feed),
        hyper=joined([job.hyper for job in jobs], axes.hyper),
        items_per_step=jobs[0].items_per_step * len(jobs),
        axes=axes,
    )
    return job, joined(keys, [axes.key])


def _chunk_size(jobs: Sequence[Job], keys: Sequence[PRNGKeyArray], axes: Axes) -> int:
    """As many as fit, by the compiler's own account. If all do, the program that was measured is the one that runs."""
    unit = 1 if jobs[0].convolutional else mesh.device_count()
    size = -(-len(jobs) // unit) * unit
    padding = size - len(jobs)
    job, key = _stacked([*jobs, *[jobs[0]] * padding], [*keys, *[keys[0]] * padding], axes, _stack_shapes)
    needs = programs.traced(job, key)["step"].lower().compile().memory_analysis()
    # The stacked carry exists twice at the start, beside the jobs' own.
    needed = needs.temp_size_in_bytes + needs.argument_size_in_bytes + 2 * needs.output_size_in_bytes
    chunks = -(-needed // _memory())
    return -(-size // unit // chunks) * unit


def _memory() -> int:
    """The bytes that a mapped job may take on a device. Every process finds the same, and makes the same chunks."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(_SHARE_OF_MEMORY * limit) if limit else _CPU_BYTES


def _variant(progress: Progress, at: int, steps: int) -> Progress:
    metrics, totals = (both and {name: both[name][at] for name in both} for both in (progress.metrics, progress.totals))
    carry = jax.tree.map(lambda leaf: np.array(leaf[at]), progress.carry)
    ended = progress.ended[at]
    return Progress(steps if ended else progress.steps_done, carry, metrics, totals, progress.finite[at], ended)
