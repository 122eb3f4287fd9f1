"""Choosing where the jobs of a sweep go: each to devices of its own, as far as their memory allows."""

import functools
from collections.abc import Callable, Sequence

import jax
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Job
from cil_jax.devices import hosts, mesh
from cil_jax.devices.placement import Placement
from cil_jax.engine import costs, stacking
from cil_jax.engine.stacking import Stack

Measure = Callable[[jax.stages.Traced, int], int | None]
"""From a program and its groups' width to the bytes that it takes on a device. None if the compiler refuses it."""

_CPU_BYTES = 2**30
# The rest is for what the runs themselves keep on the device.
_SHARE_OF_MEMORY = 0.6


def place(
    jobs: Sequence[Job],
    keys: Sequence[PRNGKeyArray],
    steps_done: Sequence[int],
    measure: Measure = lambda traced, width: costs.compiled_bytes(traced.lower().compile),
) -> Stack | None:
    """Jobs of one `stacking.signature` as a stack, or None if each had better have all devices in turn."""
    devices = mesh.device_count()
    stack_on = functools.partial(Stack, jobs, keys, steps_done)
    if len(jobs) == 1:
        return None

    if stacking.needs_own_devices(jobs[0]):
        divisors = [groups for groups in range(2, devices + 1) if devices % groups == 0]
        enough = next((groups for groups in divisors if groups >= len(jobs)), devices)
        # Fewer groups are wider, and leave each device less of a batch.
        stacks = (stack_on(Placement.of(groups)) for groups in reversed(divisors) if groups <= enough)
        return next((stack for stack in stacks if _parts(stack, measure) == 1), None)

    depth = -(-len(jobs) // devices)
    while depth * devices > 1:
        stack = stack_on(Placement.of(devices, depth))
        if (parts := _parts(stack, measure)) == 1:
            return stack
        depth = -(-depth // parts) if depth > 1 else 0
    return None


def _parts(stack: Stack, measure: Measure) -> int:
    """Into how many the stack's step must be cut to fit. If it fits, the program just measured is the one that runs."""
    if (needed := measure(stack.traced()["step"], stack.placement.width)) is None:
        return 2
    carries = sum(shape.size * shape.dtype.itemsize for shape in jax.tree.leaves(stack.shapes.carry))
    # A device holds its own carries twice more between epochs, and among several hosts gets everyone's.
    needed += 2 * carries // stack.placement.groups + (carries if jax.process_count() > 1 else 0)
    return -(-needed // _memory())


@hosts.on_first
def _memory() -> int:
    """The bytes that a stack may take on a device. Every process must use one figure, to make the same choice."""
    limit = mesh.memory()
    return int(_SHARE_OF_MEMORY * limit) if limit else _CPU_BYTES
