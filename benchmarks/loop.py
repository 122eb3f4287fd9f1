"""What the training loop costs on top of its step, and the time of a PIRL episode.

    python benchmarks/loop.py

Contenders take turns, and each figure is the median of its turns, so that a machine's drift reaches all alike.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cil_jax
from cecplus_jax.baselines.prototypes import Prototypes
from cecplus_jax.cecplus import CecPlus
from cecplus_jax.pretraining import CosineLoss
from cil_jax.data.feeds import Samples
from cil_jax.interfaces import Spec, Stage
from cil_jax.runs.driver import Driver
from cil_jax.runs.log import MetricsLog
from cil_jax.training import loop, mesh
from cil_jax.training.job import Job, Jobs

TURNS, STEPS = 5, 10
SPEC = Spec(classes=100, stages=9, base_classes=60, most_new_classes=5, smallest_base_class=500)


def base_session() -> Stage:
    """Noise in the shape of CIFAR-100's base session."""
    rows = np.arange(30_000)
    images = np.random.default_rng(0).integers(256, size=(len(rows), 32, 32, 3), dtype=np.uint8)
    return Stage(0, range(60), Samples.gather(images, rows, rows % 60))


def median_seconds(contenders: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Time each contender in turn. The first turn compiles, and does not count."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + TURNS):
        for name, contender in contenders.items():
            started = time.perf_counter()
            jax.block_until_ready(contender())
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(turns[1:]) for name, turns in times.items()}


def pretraining(stage: Stage, workdir: Path) -> None:
    """ResNet-20 at batch 128: a bare Flax step and our step on one ready batch, and the whole loop."""
    config, key = cil_jax.load_config("cecplus/cifar100_small"), jax.random.key(0)
    method = Prototypes(config, SPEC)
    job = replace(next(method.learn(method.init(key), stage, key)), steps=STEPS, shared=False)
    batch = jax.jit(lambda feed: feed.batch(feed.plan(key), key, 0))(job.feed)
    stock = replace(method.encoder, network=method.encoder.network.clone(cpu_gradients=False))

    def repeat(step: Callable[..., Any]) -> Callable[[], Any]:
        def steps() -> Any:
            carry, hyper = mesh.replicate((job.carry, job.hyper))
            for _ in range(STEPS):
                carry, _ = step(carry, batch, hyper)
            return carry

        return steps

    def jobs() -> Jobs[Any]:
        return (yield job)

    def whole_loop() -> Any:
        with closing(MetricsLog(workdir)) as log:
            return Driver(workdir, config, log, time.monotonic()).drive(jobs(), 0, key)

    sgd: Any = job.step
    contenders = {
        "bare Flax step": repeat(jax.jit(replace(sgd, loss=CosineLoss(stock)))),
        "our step alone": repeat(mesh.jit(sgd, convolutional=True)),
        "whole loop": whole_loop,
    }
    for name, seconds in median_seconds(contenders).items():
        print(f"{name}: {STEPS * job.items_per_step / seconds:.0f} images/s")


def pirl_job(stage: Stage, form: str) -> Job:
    """The paper's PIRL job at width 512, with noise for every encoding that it asks for."""
    method = CecPlus(cil_jax.load_config("cecplus/cifar100", {"krrm.form": form}), SPEC)
    features = jax.random.uniform(jax.random.key(0), (len(stage.train.labels), 512))
    state = replace(method.init(jax.random.key(0)), sums=features[: SPEC.classes])
    jobs = method.train_module(state, stage, features)
    job = next(jobs)
    while job.name != "pirl":
        job = jobs.send(features)
    return replace(job, steps=job.steps_per_epoch)


def episodes(stage: Stage) -> None:
    """Sampling, loss, gradient and update, in both forms of KRRM."""
    jobs = {form: pirl_job(stage, form) for form in ("layernorm", "paper")}
    contenders = {form: lambda job=job: loop.complete(job, jax.random.key(0)) for form, job in jobs.items()}
    for form, seconds in median_seconds(contenders).items():
        print(f"PIRL episode at width 512, {form} form: {1000 * seconds / jobs[form].steps:.1f} ms")


if __name__ == "__main__":
    mesh.prepare()
    session = base_session()
    with tempfile.TemporaryDirectory() as scratch:
        pretraining(session, Path(scratch))
    episodes(session)
