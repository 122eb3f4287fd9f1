"""What a dry run says of each job: its sizes, its costs on one device, and where a sweep puts it."""

import itertools
from collections.abc import Generator, Sequence
from functools import partial
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Job
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh
from cil_jax.engine import costs, driver, estimates, h100, placing, programs

# A rule of thumb. At an H100's peak rate this is a microsecond's work, and no exchange is that quick.
_LEAST_FLOPS_PER_EXCHANGE = 1e9


class Rehearsed(NamedTuple):
    """A job that a run of this name would ask for."""

    run: str
    stage: int
    job: Job
    key: PRNGKeyArray


class Where(TypedDict):
    """A computation's place in a sweep. Several `runs` share it if they ask for the same one."""

    runs: list[str]
    turn: int
    devices: list[int]


class Forecast(TypedDict):
    """One of a dry run's `jobs`. See `cil_jax.dry_run`."""

    stage: int
    job: str
    steps: int
    batch: int | None
    batch_per_device: int | None
    flops: int
    flops_per_device: int
    bytes_per_device: int
    exchanges: int
    kernels: int | None
    collectives: int | None
    placement: NotRequired[list[Where]]


def of_job(stage: int, job: Job, key: PRNGKeyArray, target: mesh.Target) -> Forecast:
    """Of a job that has all devices."""
    return _forecast(stage, job, programs.traced(job, key), target, target.devices, 1)


def of_sweep(folds: Sequence[Generator[Rehearsed, PyTree, PyTree]], target: mesh.Target) -> list[Forecast]:
    """Of every program that these runs need, by the very choices that a sweep makes."""
    found: list[Forecast] = []
    marks = itertools.count(1)

    def compute(jobs: list[list[Rehearsed]]) -> list[PyTree]:
        for group in driver.stackable({at: twins[0].job for at, twins in enumerate(jobs)}):
            found.extend(_of_group([jobs[at] for at in group], target))
        return [_marked(twins[0].job.carry, next(marks)) for twins in jobs]

    driver.interleave(folds, compute)
    return found


def _of_group(group: list[list[Rehearsed]], target: mesh.Target) -> list[Forecast]:
    stage, names = group[0][0].stage, [[twin.run for twin in twins] for twins in group]
    jobs, keys = [twins[0].job for twins in group], [twins[0].key for twins in group]
    if stack := placing.place(jobs, keys, [0] * len(jobs), partial(_measure, target)):
        placement = stack.placement
        one = _forecast(stage, stack.longest, stack.traced(), target, placement.width, placement.depth)
        one["steps"] = max(job.steps for job in jobs)
        one["placement"] = [
            Where(runs=names[at], turn=number, devices=[*placement.devices(place)])
            for number, turn in enumerate(stack.turns)
            for place, at in enumerate(turn)
        ]
        return [one]
    alike: dict[str, Forecast] = {}
    for runs, job, key in zip(names, jobs, keys, strict=True):
        one = of_job(stage, job, key, target)
        places = alike.setdefault(repr(one), one).setdefault("placement", [])
        places.append(Where(runs=runs, turn=len(places), devices=[*range(target.devices)]))
    return [*alike.values()]


def require_fit(jobs: Sequence[Forecast], target: mesh.Target) -> None:
    """Refuse the first job that needs more memory than a device has."""
    for job in jobs:
        if target.memory and job["bytes_per_device"] > target.memory:
            needs = "needs" if job["kernels"] is not None else "needs an estimated"
            advice = f" for its {job['batch_per_device']} images" if job["batch_per_device"] else ""
            raise InputError(
                f"{_label(job)} {needs} {job['bytes_per_device'] / 1e9:,.1f} GB on each device{advice}, and JAX has"
                f" {target.memory / 1e9:,.1f} GB there; lower the batch size or the image size, or use more devices"
            )


def small_batches(jobs: Sequence[Forecast]) -> list[str]:
    """A line for each job whose devices have too little to do between exchanges."""
    lines = {}
    for job in jobs:
        is_small = job["flops_per_device"] < _LEAST_FLOPS_PER_EXCHANGE * job["exchanges"]
        if is_small and job["exchanges"] > 1 and job["batch_per_device"]:
            lines[_label(job)] = (
                f"{_label(job)}: {job['batch_per_device']} images a device are too few to pay for about"
                f" {job['exchanges']} exchanges a step, with {job['flops_per_device'] / job['exchanges'] / 1e9:.2g}"
                " GFLOP for each. Use fewer devices, a larger batch, or a sweep with a run for each device"
            )
    return [*lines.values()]


def _label(job: Forecast) -> str:
    return f"stage {job['stage']} {job['job']}"


def _measure(target: mesh.Target, program: jax.stages.Traced, width: int) -> int | None:
    estimated = estimates.estimate(program.jaxpr.jaxpr, width).bytes
    if _is_worth_compiling(estimated, target):
        return costs.compiled_bytes(partial(h100.compiled, mesh.lower(program)))
    return estimated


def _is_worth_compiling(estimated_bytes: int, target: mesh.Target) -> bool:
    return bool(target.described) and estimated_bytes < 4 * h100.MEMORY


def _marked(carry: PyTree, mark: int) -> PyTree:
    """A stand-in for a job's result. Those of different jobs must differ, or later jobs would seem to be shared."""

    def moved(leaf: Array) -> ArrayLike:
        return leaf + mark / 1024 if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else leaf

    return mesh.replicate(jax.tree.map(moved, carry))


def _forecast(
    stage: int, job: Job, traced: dict[str, jax.stages.Traced], target: mesh.Target, width: int, depth: int
) -> Forecast:
    """Lower all of a job's programs, and compile them where that is possible. The counts are those of one step."""
    lowered = {name: mesh.lower(program) for name, program in traced.items()}
    estimated = {name: estimates.estimate(program.jaxpr.jaxpr, width) for name, program in traced.items()}
    batch, steps = job.items_per_step if job.unit == "img" else None, programs.traced_steps(job)
    found = Forecast(
        stage=stage,
        job=job.name,
        steps=job.steps,
        batch=batch,
        batch_per_device=batch and batch // width,
        flops=estimates.estimate(traced["step"].jaxpr.jaxpr, 1).flops // steps // depth,
        flops_per_device=estimated["step"].flops // steps,
        bytes_per_device=max(one.bytes for one in estimated.values()),
        exchanges=estimated["step"].exchanges,
        kernels=None,
        collectives=None,
    )
    if _is_worth_compiling(found["bytes_per_device"], target):
        compiled = {name: h100.compiled(program) for name, program in lowered.items()}
        counts = costs.operations(compiled["step"].as_text() or "")
        found["kernels"], found["collectives"] = counts["kernels"], counts["collectives"]
        found["bytes_per_device"] = max(map(costs.bytes_per_device, compiled.values()))
    return found
