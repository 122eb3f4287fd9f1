"""cil-jax's side: the methods' own jobs, driven by the loop that `cil run` uses."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import cil_jax
from benchmarks import workload as sizes
from benchmarks.workload import Timed, Workload
from cil_jax.core import sharing
from cil_jax.core.cache import cache_dir
from cil_jax.core.job import Job, Jobs
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine import driver, loop
from cil_jax.engine.building import build_method
from cil_jax.parts import State, herding
from cil_jax.parts.method import Spec, Stage

FEW_SHOT = Spec(sizes.CLASSES, 9, sizes.BASE_CLASSES, 5, 500)
IIRC = Spec(sizes.COLUMNS, sizes.PHASES, 10, sizes.NEW_COLUMNS, 500)


def device_peak() -> int | None:
    """The most bytes that were in use on an accelerator."""
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def host_share(call: Callable[[], Any]) -> float:
    """The share of a call that Python spends on anything but waiting for the device."""
    waited = 0.0

    def timed(wait: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def waiting(tree: Any) -> Any:
            nonlocal waited
            began = time.perf_counter()
            result = wait(tree)
            waited += time.perf_counter() - began
            return result

        return waiting

    with mock.patch.multiple(jax, block_until_ready=timed(jax.block_until_ready), device_get=timed(jax.device_get)):
        started = time.perf_counter()
        call()
        return 1 - waited / (time.perf_counter() - started)


def _swept(job: Job, key: jax.Array) -> Timed:
    """A grid of top-K and the local weight."""

    def variant(top_k: int, local_weight: float) -> Job:
        loss = job.hyper.loss
        numbers = replace(loss.traced["loss"], top_k=np.int32(top_k), local_weight=np.float32(local_weight))
        return replace(job, hyper=replace(job.hyper, loss=replace(loss, traced=loss.traced | {"loss": numbers})))

    jobs = [variant(2 + 2 * (at // 4), at % 4) for at in range(sizes.VARIANTS)]
    starts = [loop.Progress(0, job.carry)] * len(jobs)

    def call() -> None:
        with sharing.scope():
            for _ in driver.epochs(jobs, [key] * len(jobs), job.name, starts):
                pass

    return Timed(call, job.steps)


def _pirl_job(jobs: Jobs[State], features: jax.Array) -> Job:
    """From a base session whose pretraining is skipped, and whose every encoding gives these features."""
    job = jobs.send(next(jobs).carry)
    while job.name != "pirl":
        job = jobs.send(features)
    return job


def _frozen(workload: Workload) -> dict[str, Timed]:
    """The Python functions, on photos that they have not seen. `learn` also writes a new model each time."""
    lessons, questions, more = (sizes.photo_folders(workload, name) for name in ("learn", "predict", "int8"))
    model, int8_model = cache_dir() / "model", cache_dir() / "int8-model"
    cil_jax.learn(int8_model, next(sizes.photo_folders(workload, "first")), overrides={"model.precision": "int8"})

    def learn() -> None:
        shutil.rmtree(model, ignore_errors=True)
        cil_jax.learn(model, next(lessons), overrides={"model.precision": workload.precision})

    return {
        "learn": Timed(learn, sizes.PHOTOS),
        "predict": Timed(lambda: cil_jax.predict(model, next(questions)), sizes.PHOTOS),
        "predict_int8": Timed(lambda: cil_jax.predict(int8_model, next(more)), sizes.PHOTOS),
    }


def prepare(task: str, workload: Workload) -> dict[str, Timed]:
    """The timed calls of a task."""
    mesh.prepare()
    if task == "frozen":
        return _frozen(workload)
    config, key = workload.config(task), jax.random.key(0)
    images, labels = workload.images(task)
    samples = Samples.gather(images, np.arange(len(labels)), labels)
    method = build_method(config, IIRC if task.startswith("uahr") else FEW_SHOT)
    state = mesh.replicate(method.init(key))

    def timed(job: Job, steps: int, units_per_step: int = 1) -> Timed:
        # Validation is timed apart, as encoding.
        job = replace(job, steps=steps, end_epoch=None)
        return Timed(lambda: jax.block_until_ready(loop.complete(job, key)), steps * units_per_step)

    def encoding(augment: bool) -> Timed:
        size, batches = method.encoder.batch_size, workload.batches if task == "features" else workload.small_batches
        some = samples.select(np.arange(batches * size) % len(labels))
        job = method.encoder.job("features", state.encoder, some, augment, 1 if augment else None)
        return timed(job, batches, size)

    base_session = Stage(0, range(sizes.BASE_CLASSES), samples)
    features = jax.random.uniform(key, (len(labels), method.encoder.width))
    if task.startswith("pretrain"):
        return {task: timed(next(method.learn(state, base_session, key)), workload.steps)}
    if task == "features":
        return {"features": encoding(False), "views": encoding(True)}
    if task in ("pirl", "sweep"):
        job = _pirl_job(method.learn(state, base_session, key), features)
        state = replace(state, sums=features[: sizes.CLASSES], counts=jnp.ones(sizes.CLASSES))
        scores, tests = mesh.jit(method.scores), features[:10_000]
        if task == "sweep":
            return {"swept_episode": _swept(replace(job, steps=-(-workload.episodes // 8)), key)}
        return {
            "cached_episode": timed(job, workload.episodes),
            "scores": Timed(lambda: np.asarray(scores(state, tests)), len(tests)),
        }
    new = range(sizes.OLD_COLUMNS, sizes.OLD_COLUMNS + sizes.NEW_COLUMNS)
    if task == "uahr_features":
        herded = Timed(lambda: np.asarray(state.memory.chosen(herding, features, samples, new, key).rows), 1)
        return {"uahr_features": encoding(False), "herding": herded}
    first = task == "uahr_first_step"
    stage = Stage(0 if first else sizes.PHASE, new, samples, samples)
    state = replace(state, arrival=jnp.asarray(sizes.arrival(first)))
    return {task: timed(next(method.learn(state, stage, key)), workload.small_steps)}
