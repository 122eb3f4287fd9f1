"""Experiments that run in seconds, and ways to start and kill them."""

import json
import signal
import time
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import cil_jax
from benchmarks import processes
from cil_jax.cli.main import main
from cil_jax.core.job import drive
from cil_jax.devices import preemption
from cil_jax.engine import loop
from cil_jax.engine.runner import Experiment
from cil_jax.parts import Outputs
from cil_jax.parts.training import Training

_BOTH = {"data.train_per_class": 20, "data.test_per_class": 4, "augment.size": 8, "train.batch_size": 32}
OVERRIDES = {
    "cecplus/demo": _BOTH
    | {"stages": 3, "train.epochs": 4, "pirl.episodes": 70, "pirl.episodes_per_epoch": 20, "pirl.queries": 3},
    "uahr/demo": _BOTH
    | {
        "data.validation_share": 0.15,
        "train.epochs": 4,
        "train.schedule": "plateau",
        "train.decay_epochs": 1,
        "train.decay_factor": 0.8,
        "train.plateau_threshold": 0.5,
        "memory.per_class": 2,
    },
    "classic/demo": _BOTH
    | {"data.base_classes": 6, "data.increment": 4, "stages": 3, "memory.total": 100}
    | {"train.first_epochs": 2, "train.epochs": 2},
}


def overrides(name, **changes):
    """`train__epochs=2` stands for `train.epochs`."""
    return OVERRIDES[name.partition(":")[0]] | {key.replace("__", "."): value for key, value in changes.items()}


def config(name, **changes):
    return cil_jax.load_config(name, overrides(name, **changes))


def arguments(name, workdir, **changes):
    flags = [f"--config.{key}={value}" for key, value in overrides(name, **changes).items()]
    return ["run", name, "--workdir", str(workdir), *flags]


def refusal(capsys, argv):
    """The one line with which a command exits 2."""
    capsys.readouterr()
    assert main(argv) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def wait_for(path, process):
    deadline = time.monotonic() + 300
    while not path.exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.005)
    assert path.exists()


def kill_when_exists(argv, path):
    """Start `cil` and send it SIGKILL as soon as `path` appears."""
    with processes.started(argv) as (process,):
        wait_for(path, process)
    assert process.returncode == -9


def signal_at_poll(monkeypatch, poll, number):
    polls, pending = iter(range(1, 10**6)), preemption.pending

    def signalling():
        if next(polls) == poll:
            signal.raise_signal(number)
        return pending()

    monkeypatch.setattr(preemption, "pending", signalling)


def logged(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def assert_close_logs(workdir, reference, **tolerance):
    for ours, theirs in zip(logged(workdir), logged(reference), strict=True):
        assert ours.pop("job") == theirs.pop("job")
        assert ours == pytest.approx(theirs, **tolerance)


def stored_state(workdir, stage):
    import orbax.checkpoint.experimental.v1 as ocp

    return ocp.load(workdir / "checkpoints" / "stages" / str(stage))


def assert_same_run(workdir, reference, stage):
    """The same scores, log and final state, bit for bit."""
    ours, theirs = (json.loads((folder / "results.json").read_text()) for folder in (workdir, reference))
    assert ours["stages"] == theirs["stages"]
    assert logged(workdir) == logged(reference)
    np.testing.assert_equal(stored_state(workdir, stage), stored_state(reference, stage))


def assert_devices_share_the_work(jobs, devices):
    """Of a dry run's two stages. A step whose batch is not really split does all its arithmetic on every device."""
    assert {job["stage"] for job in jobs} == {0, 1}
    for job in (job for job in jobs if job["batch"]):
        assert job["batch"] == job["batch_per_device"] * devices
        assert job["flops_per_device"] <= job["flops"] / 2, job


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rehearse(config, stages, trained=lambda job: job.carry):
    """The experiment, and each stage with its jobs by name and the state after it. Only encoding really runs."""
    experiment, key = Experiment(config), jax.random.key(0)
    state, found = experiment.method.init(key), []
    for index in range(stages):
        stage, jobs = experiment.stage(index, state), {}

        def run(job, key, jobs=jobs):
            jobs[job.name] = job
            return trained(job) if isinstance(job.carry, Training) else loop.complete(job, key)

        state = drive(experiment.method.learn(state, stage, key), key, run)
        found.append(SimpleNamespace(stage=stage, jobs=jobs, state=state))
    return experiment, found


def first_batch(job):
    key = jax.random.key(0)
    return jax.jit(lambda feed: feed.batch(feed.plan(key), key, 0))(job.feed)


def encoded(method, state, images):
    encoder, key = method.encoder, jax.random.key(0)
    return np.asarray(jax.jit(lambda x: encoder.features(state.encoder, encoder.transform.plain(key, x)))(images))


def unit(vectors):
    return np.asarray(vectors) / np.linalg.norm(vectors, axis=-1, keepdims=True)


def outputs(logits, labels, columns, features=None, **more):
    """What a term sees."""
    return Outputs(features, logits, labels, jax.nn.one_hot(labels, len(columns.arrival)), columns, **more)


def loss_of(job, batch, params=None):
    return jax.jit(lambda loss, *args: loss(*args))(job.hyper.loss, params or job.carry.params, job.carry.stats, batch)
