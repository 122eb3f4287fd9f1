import json
import signal

import jax
import numpy as np
import pytest
from PIL import Image

import cil_jax
from cil_jax.cli.main import main
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine import loop
from cil_jax.engine.building import build_method
from cil_jax.engine.dry_run import lower_stage
from cil_jax.engine.runner import Experiment
from cil_jax.parts.method import Spec, Stage
from cil_jax.parts.training import Training
from tests import photos, tiny

METHODS = [name.replace("*", "demo") for name in cil_jax.catalogue()["methods"]]
SHORT = {
    "cecplus": {"tuning__steps": 8, "tuning__batch_size": 32, "memory__per_class": 2}
    | {
        "cec__episodes": 6,
        "cec__episodes_per_epoch": 3,
        "cec__ways": 4,
        "cec__queries": 2,
        "sppr__shots": 2,
        "sppr__epochs": 2,
        "f2m__batch_size": 32,
        "cfscil__episodes": 6,
        "cfscil__episodes_per_epoch": 3,
        "metafscil__sequences": 2,
        "metafscil__sessions": 2,
        "metafscil__adaptation_steps": 1,
    },
    "uahr": {"train__learning_rate": 1},
    # Files are resized in 8 bits and arrays are not, which turns near ties. So these 40 test images keep their size.
    "classic": {"augment__size": 16},
}


def changes(name):
    return SHORT[name.partition("/")[0]] | {"stages": 2, "train__epochs": 2, "reuse": False}


def stop_every_training_once(monkeypatch):
    epochs, stopped = loop.epochs, []

    def stopping(job, key, label="", start=None):
        if isinstance(job.carry, Training) and label not in stopped:
            stopped.append(label)
            tiny.signal_at_poll(monkeypatch, 2, signal.SIGTERM)
        return epochs(job, key, label, start)

    monkeypatch.setattr(loop, "epochs", stopping)
    return stopped


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_every_method_runs_resumes_and_predicts(name, tmp_path, monkeypatch):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    last = cil_jax.run(config := tiny.config(name, **changes(name)), whole)["stages"][-1]

    stopped, stops = stop_every_training_once(monkeypatch), 0
    while (status := main(tiny.arguments(name, resumed, **changes(name)))) == 143:
        stops += 1
    assert (status, stops) == (0, len(stopped)) and stops
    tiny.assert_same_run(resumed, whole, 1)

    # The stored model, given the test images as files, scores as the run did.
    benchmark = Experiment(config).benchmark
    truth = benchmark.truth[:, : last["classes"]]
    paths = {row: tmp_path / f"{row}.png" for row in np.flatnonzero(truth.any(1))}
    for row, path in paths.items():
        Image.fromarray(benchmark.images[row]).save(path)
    right = [
        set(result["labels"]) == set(np.array(benchmark.class_names[: last["classes"]])[truth[row]])
        for row, result in zip(paths, cil_jax.predict(resumed, list(paths.values())), strict=True)
    ]
    assert 100 * np.mean(right) == pytest.approx(last.get("strict_accuracy", last.get("accuracy")), abs=2.5)

    cil_jax.export(resumed, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    assert exported.out_avals[-1].shape[1] == last["classes"]


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_every_method_lowers_for_a_tpu_pod(name):
    config = cil_jax.load_config(name, {"train.batch_size": 64} | ({"metafscil.sessions": 2} if "meta" in name else {}))
    labels, target = np.arange(480) % 30, mesh.Target("tpu", 32)
    images = np.zeros((480, 16, 16, 3), np.uint8)
    first, later = (Samples.gather(images, np.arange(480), some) for some in (labels, np.arange(480) % 35))
    with mesh.imagining(target):
        method = build_method(config, Spec(35, 2, 30, 5, 16))
        state, jobs = lower_stage(method, method.init(jax.random.key(0)), Stage(0, range(30), first, first), target)
        jobs += lower_stage(method, state, Stage(1, range(30, 35), later, later), target)[1]
    tiny.assert_devices_share_the_work(jobs, 32)


@pytest.mark.parametrize(
    "name",
    [
        *(f"cecplus/folders:{method}" for method in ("icarl", "eeil", "ncm", "teen", "fecam", "topic")),
        *(f"uahr/folders:{method}" for method in ("er", "agem", "lucir", "hcv")),
    ],
)
@pytest.mark.slow
def test_a_baseline_learns_new_classes_and_more_of_old_ones_from_folders(name, encoder, tmp_path):
    model = tmp_path / "model"
    cil_jax.learn(model, photos.folder(tmp_path / "a", poodle=6, tabby=6), name, photos.overrides(encoder))
    cil_jax.learn(model, photos.folder(tmp_path / "b", 10, car=5, tabby=2))
    assert cil_jax.learn(model, photos.folder(tmp_path / "c", 20, poodle=2))["updated"] == {"poodle": 2}
    results = cil_jax.predict(model, photos.folder(tmp_path / "test", 50, car=1, poodle=1, tabby=1))
    car, poodle, tabby = (result["labels"] for result in results)
    assert (poodle, tabby) == (["poodle"], ["tabby"])
    # With a sigmoid for each label, a method may take one of the first classes for the later one's parent.
    assert car == ["car"] or (name.startswith("uahr") and car in (["poodle", "car"], ["tabby", "car"]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("uahr/folders:joint", "cannot learn from folders"),
        ("uahr/folders:er_infinite", "cannot learn from folders"),
        ("uahr/folders:podnet", "needs a ResNet that is not frozen"),
        ("cecplus/folders:fact", "needs a ResNet that is not frozen"),
        ("cecplus/folders:f2m", "needs a ResNet that is not frozen"),
        ("cecplus/folders:metafscil", "needs a ResNet that is not frozen"),
        ("cecplus/folders:cec", "tunes the encoder"),
        ("cecplus/folders:sppr", "only 2 base classes"),
    ],
)
def test_a_baseline_that_cannot_learn_these_folders_makes_no_model(name, cause, encoder, tmp_path, capsys):
    argv = ["learn", str(tmp_path / "model"), str(photos.folder(tmp_path / "a", dog=2, cat=2)), "--config", name]
    assert cause in tiny.refusal(capsys, [*argv, *photos.flags(encoder)])
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("name", "flag", "cause"),
    [
        ("cecplus/demo:icarl", "memory.per_class=0", "memory.per_class must be at least 1"),
        ("cecplus/demo:finetune", "tuning.steps=0", "tuning.steps must be"),
        ("cecplus/demo:eeil", "tuning.temperature=0", "tuning.temperature must be at least 0.01"),
        ("cecplus/demo:cec", "cec.queries=20", "only 20 images"),
        ("cecplus/demo:fact", "classifier.whiten=true", "classifier.whiten does not work"),
        ("cecplus/demo:topic", "memory.per_class=0", "anchors are its exemplars"),
        ("cecplus/demo:metafscil", "metafscil.sessions=13", "only 60 base classes"),
        ("uahr/demo:podnet", "podnet.proxies=0", "podnet.proxies must be"),
        ("uahr/demo:hcv", "hcv.share=60", "hcv.share must be at most 1"),
    ],
)
def test_a_baselines_bad_setting_is_named(name, flag, cause, tmp_path, capsys):
    assert cause in tiny.refusal(capsys, [*tiny.arguments(name, tmp_path / "run"), f"--config.{flag}"])


def test_baselines_with_one_head_share_their_first_phase(tmp_path):
    names = ("finetune", "er", "er_infinite", "joint", "agem", "hcv", "icarl_norm", "lucir")
    config = tiny.config("uahr/demo", **changes("uahr/demo") | {"stages": 1})
    runs = cil_jax.sweep(cil_jax.Sweep(config, grid={"method": names}), tmp_path)
    reused = [json.loads((tmp_path / run["folder"] / "results.json").read_text())["reused"] for run in runs]
    assert sum(not jobs for jobs in reused) == 2
