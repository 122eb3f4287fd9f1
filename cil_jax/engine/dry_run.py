"""Checking a config for hardware that need not be at hand."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import jax
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import set_in_vain
from cil_jax.core.errors import InputError, unknown
from cil_jax.core.job import Job, drive, stage_keys, with_keys
from cil_jax.core.types import Json, PyTree
from cil_jax.devices import mesh, products
from cil_jax.engine import forecast, h100
from cil_jax.engine.building import unread_notice
from cil_jax.engine.forecast import Forecast, Rehearsed
from cil_jax.engine.ledger import say
from cil_jax.engine.runner import Experiment
from cil_jax.parts.method import Method, Stage, State

# The bytes of one device, as JAX's `tpu_info` has them.
_TPUS = {"tpu-v4": 34.4e9, "tpu-v5e": 17.2e9, "tpu-v5p": 103e9, "tpu-v6e": 34.4e9, "tpu-v7x": 103e9}
_MOST_DEVICES = 65_536
# Later stages are padded to the shapes of the second, and share its programs.
_STAGES = 2


def dry_run(config: ConfigDict, platform: str | None, devices: int | None) -> Json:
    """See `cil_jax.dry_run`."""
    with imagining(platform, devices) as target:
        experiment = Experiment(config)
        method, jobs = experiment.method, []
        state = method.init(jax.random.key(0))
        for index in range(min(_STAGES, experiment.stages)):
            state, found = lower_stage(method, state, experiment.stage(index, state), target)
            jobs += found
        for notice in unread_notice(config.method, set_in_vain(config, experiment.read)):
            say(notice)
        return summary(experiment, jobs, target, platform)


@contextmanager
def imagining(platform: str | None, devices: int | None) -> Iterator[mesh.Target]:
    """Within the block, experiments are made for this hardware."""
    mesh.prepare()
    with mesh.imagining(target := find_target(platform, devices)):
        yield target


def find_target(platform: str | None, devices: int | None) -> mesh.Target:
    """The hardware asked for, and for the rest what is at hand."""
    if platform is not None and platform not in (known := [*mesh.PLATFORMS, *_TPUS]):
        raise unknown("platform", platform, known)
    if devices is not None and not 1 <= devices <= _MOST_DEVICES:
        raise InputError(f"the number of devices must be from 1 to {_MOST_DEVICES}, not {devices}")
    if platform == "gpu":
        h100.load_plugin()
    memories = _TPUS | {"tpu": max(_TPUS.values()), "gpu": h100.usable_memory(), "cpu": 0}
    memory = mesh.memory() if platform is None else int(memories[platform]) or None
    kind, devices = (platform or jax.default_backend()).partition("-")[0], devices or jax.device_count()
    return mesh.Target(kind, devices, h100.devices(devices) if kind == "gpu" else (), memory)


def lower_stage(method: Method, state: State, stage: Stage, target: mesh.Target) -> tuple[State, list[Forecast]]:
    """Lower each of a stage's jobs, and go on as if it had changed nothing. Returns the state and the jobs' sizes."""
    found: list[Forecast] = []

    def lower(job: Job, key: PRNGKeyArray) -> PyTree:
        found.append(forecast.of_job(stage.index, job, key, target))
        return mesh.replicate(job.carry)

    key = jax.random.key(0)
    with products.suited_to(method.encoder.network.dtype):
        return drive(method.learn(state, stage, key), key, lower), found


def lower_together(experiments: Mapping[str, Experiment], target: mesh.Target) -> list[Forecast]:
    """The jobs of runs that advance side by side, each with its runs' names and devices."""
    with ExitStack() as stack:
        for experiment in experiments.values():
            stack.enter_context(products.suited_to(experiment.method.encoder.network.dtype))
        return forecast.of_sweep([_rehearsal(name, experiment) for name, experiment in experiments.items()], target)


def summary(experiment: Experiment, jobs: list[Forecast], target: mesh.Target, platform: str | None) -> Json:
    """A dry run's result.

    Raises:
        InputError: If a job cannot fit.
    """
    forecast.require_fit(jobs, target)
    notes, most = forecast.small_batches(jobs), max((job["bytes_per_device"] for job in jobs), default=0)
    if platform == "tpu" and (small := [name for name, memory in _TPUS.items() if memory < most]):
        notes.append(f"An estimated {most / 1e9:,.1f} GB a device is too much for {', '.join(small)}")
    encoder, key = experiment.method.encoder, jax.random.key(0)
    weights = encoder.weights.variables if encoder.weights else jax.eval_shape(encoder.init, key)
    return {
        "platform": target.platform,
        "devices": target.devices,
        "memory_per_device": target.memory,
        "compiled_for": target.described[0].device_kind if target.described else None,
        "data": experiment.benchmark.layout.data,
        "stages": experiment.stages,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(weights["params"])),
        "jobs": jobs,
        "notes": notes,
    }


def _rehearsal(name: str, experiment: Experiment) -> Generator[Rehearsed, PyTree, None]:
    seed, method = experiment.config.seed, experiment.method
    state = method.init(stage_keys(seed, 0)[0])
    for index in range(min(_STAGES, experiment.stages)):
        _, method_key, jobs_key = stage_keys(seed, index)
        jobs = method.learn(state, experiment.stage(index, state), method_key)
        state = yield from with_keys(jobs, jobs_key, partial(Rehearsed, name, index))
