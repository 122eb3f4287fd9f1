"""Checking a config for hardware that need not be at hand."""

from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import set_in_vain
from cil_jax.core.errors import InputError, unknown
from cil_jax.core.job import Job, drive
from cil_jax.devices import mesh
from cil_jax.engine import costs, h100, programs
from cil_jax.engine.building import unread_notice
from cil_jax.engine.ledger import say
from cil_jax.engine.runner import Experiment
from cil_jax.parts.method import Method, Stage

# From what users say to what JAX lowers for.
PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "tpu": "tpu"}
_MOST_DEVICES = 65_536
# Later stages are padded to the shapes of the second, and share its programs.
_STAGES = 2


def dry_run(config: ConfigDict, platform: str | None, devices: int | None) -> dict[str, Any]:
    """See `cil_jax.dry_run`."""
    mesh.prepare()
    target = find_target(platform, devices)
    with mesh.imagining(target):
        experiment = Experiment(config)
        method, jobs = experiment.method, []
        state: Any = method.init(jax.random.key(0))
        for index in range(min(_STAGES, experiment.stages)):
            state, found = lower_stage(method, state, experiment.stage(index, state), target)
            jobs += found
    for notice in unread_notice(config.method, set_in_vain(config, experiment.read)):
        say(notice)
    weights = method.encoder.weights.variables if method.encoder.weights else state.encoder
    return {
        "platform": target.platform,
        "devices": target.devices,
        "compiled_for": target.described[0].device_kind if target.described else None,
        "data": experiment.benchmark.layout.data,
        "stages": experiment.stages,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(weights["params"])),
        "jobs": jobs,
    }


def find_target(platform: str | None, devices: int | None) -> mesh.Target:
    """The hardware asked for, and for the rest what is at hand."""
    if platform is not None and platform not in PLATFORMS:
        raise unknown("platform", platform, PLATFORMS)
    if devices is not None and not 1 <= devices <= _MOST_DEVICES:
        raise InputError(f"the number of devices must be from 1 to {_MOST_DEVICES}, not {devices}")
    if platform == "gpu":
        h100.load_plugin()
    platform, devices = platform or jax.default_backend(), devices or jax.device_count()
    return mesh.Target(platform, devices, h100.devices(devices) if platform == "gpu" else ())


def lower_stage(method: Method, state: Any, stage: Stage, target: mesh.Target) -> tuple[Any, list[dict[str, Any]]]:
    """Lower each of a stage's jobs, and go on as if it had changed nothing. Returns the state and the jobs' sizes."""
    found: list[dict[str, Any]] = []

    def lower(job: Job, key: PRNGKeyArray) -> Any:
        batch = job.items_per_step if job.unit == "img" else None
        sizes = {"steps": job.steps, "batch": batch, "batch_per_device": batch and batch // target.devices}
        found.append({"stage": stage.index, "job": job.name, **sizes, **_costs(job, key, target)})
        return mesh.replicate(job.carry)

    key = jax.random.key(0)
    return drive(method.learn(state, stage, key), key, lower), found


def _costs(job: Job, key: PRNGKeyArray, target: mesh.Target) -> dict[str, int | None]:
    """Lower all of a job's programs, and compile them where that is possible. The counts are those of one step."""
    traced, platforms = programs.traced(job, key), (PLATFORMS[target.platform],)
    lowered = {name: program.lower(lowering_platforms=platforms) for name, program in traced.items()}
    flops = costs.flops(traced["step"].jaxpr) // programs.traced_steps(job)
    if not target.described:
        return {"kernels": None, "collectives": None, "flops": flops, "bytes_per_device": None}
    compiled = {name: h100.compiled(program) for name, program in lowered.items()}
    most_bytes = max(map(costs.bytes_per_device, compiled.values()))
    return {**costs.operations(compiled["step"].as_text() or ""), "flops": flops, "bytes_per_device": most_bytes}
