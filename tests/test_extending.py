"""Extensions from outside the package: each block of docs/extending.md, and the examples."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import cecplus_jax
import cil_jax
import uahr_jax
from cil_jax.cli.main import main
from cil_jax.core import catalogue
from cil_jax.engine import loop
from cil_jax.engine.runner import Experiment
from tests import tiny

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def unregistered(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {})
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: re.findall(r"(?:def|class) (\w+)", block)[0])
@pytest.mark.slow
def test_a_block_of_the_guide_is_short_and_trains(block, tmp_path, capsys):
    assert len(block.splitlines()) < 30
    (file := tmp_path / "mine.py").write_text(block)
    demo, flags = "cecplus/demo" if '"cecplus"' in block else "uahr/demo", ["--import", str(file)]
    if "register_backbone" in block:
        flags += ["--config.model.backbone=mine", "--config.train.optimizer=adamw"]
    elif "register_optimizer" in block:
        flags += ["--config.train.optimizer=mine", "--config.train.optimizer_args.most=0.5"]
    else:
        demo += ":mine"
    argv = [*tiny.arguments(demo, tmp_path / "run", stages=2, train__epochs=2, train__schedule="one_cycle"), *flags]
    assert main(argv) == 0
    first, *_, last = (
        entry["loss"] for entry in tiny.logged(tmp_path / "run") if "loss" in entry and not entry["stage"]
    )
    assert last < first

    catalogue._registered.clear()
    model = cil_jax.load_model(tmp_path / "run", imports=() if "register_optimizer" in block else file)
    assert model.stages == 2
    file.write_text(f"{block}\nEDITED = True\n")
    assert f"has changed: {file}" in tiny.refusal(capsys, argv)


@pytest.mark.parametrize(
    ("name", "demo", "value"),
    [("new_loss.py", "uahr/demo", "anchor.weight=0.05"), ("new_method.py", "cecplus/demo", "ridge=1.0")],
)
@pytest.mark.slow
def test_an_example_runs_and_sweeps_from_one_file(name, demo, value, tmp_path):
    flags = [*tiny.arguments(demo, tmp_path / "run", stages=2, **({"data__draw": 0} if "cec" in demo else {}))[4:]]
    flags.append("--config.reuse=false")
    example = str(ROOT / "examples" / name)
    assert main(["run", example, "--workdir", str(tmp_path / "run"), f"--config.{value}", *flags]) == 0
    assert main(["sweep", example, "--workdir", str(tmp_path / "sweep"), *flags]) == 0
    tiny.assert_close_logs(tmp_path / "sweep" / value, tmp_path / "run", rel=1e-3)
    logs = {path.read_text() for path in tmp_path.glob("sweep/*/metrics.jsonl")}
    assert len(logs) == len(list(tmp_path.glob("sweep/*/config.json"))) > 1


def on_two_devices(example):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    return subprocess.check_output([sys.executable, ROOT / "examples" / example], env=environment, text=True)


@pytest.mark.slow
def test_krrm_learns_in_a_loop_of_the_users_own():
    first, last = map(float, re.findall(r"\d+\.\d+", on_two_devices("own_loop_cecplus.py")))
    assert last < 0.8 * first


@pytest.mark.slow
def test_uahr_learns_in_a_loop_of_the_users_own():
    parents, score = on_two_devices("own_loop_uahr.py").splitlines()
    assert parents == "Parents: [0 0 1 1]" and float(score.split()[1]) > 90


@pytest.mark.slow
def test_the_papers_functions_map_and_differentiate():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4, 6, 5, 8)).astype(np.float32)
    prototypes = features[0].mean(1)
    variables = cecplus_jax.KRRM().init(KEY, prototypes, prototypes)

    def pirl(key, top_k):
        episode = cecplus_jax.sample_episode(key, features, ways=3, shots=1, queries=2)
        return jax.grad(cecplus_jax.pirl_loss)(variables, episode, prototypes, top_k=top_k)["params"]["output"]

    def uahr(logits, sigma):
        labels, new = np.arange(12) % 3 + 2, np.arange(5) >= 2
        members, taught = labels == np.arange(2, 5)[:, None], jax.nn.sigmoid(jax.lax.stop_gradient(logits) + 1)
        parents = uahr_jax.released_parents(taught, logits, members, ~new[None])
        loss = uahr_jax.distillation_loss(logits, uahr_jax.align(taught, members, parents, ~new), ~new)
        return (
            loss
            + uahr_jax.classification_loss(logits, labels, new)
            + uahr_jax.extension_loss(logits, labels, new, sigma)[0]
        )

    for function, *cases in (
        (pirl, jax.random.split(KEY), np.array([2, 5])),
        (jax.grad(uahr), rng.normal(size=(2, 12, 5)).astype(np.float32), np.float32([0.5, 2])),
    ):
        alone = [jax.jit(function)(*case) for case in zip(*cases, strict=True)]
        assert np.abs(alone).max() > 0
        np.testing.assert_allclose(jax.jit(jax.vmap(function))(*cases), alone, atol=1e-4)


class Everything(nn.Module):
    """Three kinds of normalisation, dropout, and a collection of its own."""

    @nn.compact
    def __call__(self, images, *, train):
        calls = self.variable("counters", "calls", lambda: np.float32(0))
        if train:
            calls.value += 1
        maps = nn.BatchNorm(not train)(nn.GroupNorm(2)(nn.Conv(8, (3, 3))(images)))
        return nn.Dropout(0.5, deterministic=not train)(nn.LayerNorm()(maps.mean((1, 2))))


@pytest.mark.parametrize("name", [name.replace("*", "demo") for name in cil_jax.catalogue()["methods"]])
@pytest.mark.slow
def test_any_backbone_works_with_every_method_that_needs_no_maps(name):
    cil_jax.register_backbone("everything")(Everything)
    config = tiny.config(name, model__backbone="everything", model__mirror=True)
    if name.endswith(("podnet", "fact", "f2m", "metafscil")):
        with pytest.raises(cil_jax.InputError, match="needs a ResNet"):
            Experiment(config)
        return

    def traced(job):
        batch = jax.eval_shape(lambda feed: feed.batch(feed.plan(KEY), KEY, 0), job.feed)
        assert jax.tree.structure(jax.eval_shape(job.step, job.carry, batch, job.hyper)[0]) == jax.tree.structure(
            job.carry
        )
        return job.carry

    experiment, stages = tiny.rehearse(
        cil_jax.load_config(config, {"cec.queries": 2} if "cec" in name else {}), 2, traced
    )
    scores = jax.eval_shape(experiment.method.scores, stages[-1].state, np.ones((3, 8), np.float32))
    assert scores.shape == (3, experiment.benchmark.spec.classes)


def test_a_backbones_dropout_is_drawn_anew_and_its_own_variables_are_kept():
    cil_jax.register_backbone("everything")(Everything)
    config = tiny.config("cecplus/demo:prototypes", model__backbone="everything", train__epochs=1)
    _, (first,) = tiny.rehearse(config, 1, lambda job: loop.complete(job, KEY))
    job = first.jobs["pretrain"]
    assert first.state.encoder["counters"]["backbone"]["calls"] == job.steps
    batch = tiny.first_batch(job)
    assert tiny.loss_of(job, batch)[0] != tiny.loss_of(job, batch._replace(key=KEY))[0]


@pytest.mark.slow
def test_a_grid_over_an_optax_factorys_numbers_is_one_program(tmp_path, caplog):
    base = tiny.config("cecplus/demo", stages=1, train__epochs=1, pirl__views=0, pirl__ways=7)
    cil_jax.run(base, tmp_path / "warm")
    base = cil_jax.load_config(base, {"pirl.optimizer": functools.partial(optax.lion, b2=0.9)})
    assert (base.pirl.optimizer, base.pirl.optimizer_args.b2) == ("optax.lion", 0.9)
    sweep, entries = cil_jax.Sweep(base, grid={"pirl.optimizer_args.b1": [0.5, 0.9], "pirl.weight_decay": [0, 9]}), []
    with jax.log_compiles():
        runs = cil_jax.sweep(sweep, tmp_path / "sweep", callback=entries.append)
    assert sum("Finished XLA compilation of jit(advance)" in line for line in caplog.messages) == 1
    assert len({tiny.stored_state(tmp_path / "sweep" / run["folder"], 0)["module.key"].tobytes() for run in runs}) == 4
    for run in runs:
        own = [
            {key: x for key, x in entry.items() if key != "run"} for entry in entries if entry["run"] == run["folder"]
        ]
        assert own == tiny.logged(tmp_path / "sweep" / run["folder"])


def test_adam_gets_its_own_rate_unless_one_is_given():
    assert cil_jax.load_config("uahr/demo", {"train.optimizer": "adamw"}).train.learning_rate == 1e-3
    config = cil_jax.load_config("uahr/demo", {"train.learning_rate": 0.02})
    config.train.optimizer = optax.adam
    assert cil_jax.load_config(config).train.learning_rate == 0.02


def test_an_unread_key_gets_a_notice_and_is_no_part_of_the_run(tmp_path, capsys):
    values = {key: value for key, value in tiny.overrides("cecplus/demo").items() if "pirl" not in key}
    values |= {"train.epochs": 1, "stages": 1}
    first = cil_jax.run("cecplus/demo:prototypes", tmp_path / "a", values)
    assert "does not read" not in capsys.readouterr().err
    again = cil_jax.run(
        "cecplus/demo:prototypes", tmp_path / "a", values | {"pirl.top_k": 1, "train.decay_factor": 0.3}
    )
    assert "prototypes does not read pirl.top_k, train.decay_factor\n" in capsys.readouterr().err
    assert again == first
    cil_jax.run("cecplus/demo:prototypes", tmp_path / "b", values | {"seed": 1})
    assert len(cil_jax.compare([tmp_path / "a", tmp_path / "b"], tmp_path / "report", detail=False).table.rows) == 1
    assert "pirl.top_k" in json.loads((tmp_path / "a/checkpoints/manifest.json").read_text())["unread"]


@pytest.mark.parametrize(
    ("code", "flag", "cause"),
    [
        ("register('uahr', 'mine')(lambda config, spec: 0)", "method=mine", "must be a function of `setup`"),
        ("register('uahr', 'mine')(lambda setup: 0)", "method=mine", "must return a Method, not int"),
        ("register('uahr', 'mine')(lambda setup: parts.rehearsal(setup, terms=[abs]))", "method=mine", "parts.term("),
        ("register_backbone('mine')(lambda: lambda x, train: x)", "model.backbone=mine", "must give [batch, width]"),
        ("register_backbone('resnet8')(ResNet8)", "seed=0", "is one of ours"),
        ("register_optimizer('mine')(lambda rate: 0)", "train.optimizer=mine", "no parameter learning_rate"),
        ("", "train.optimizer=adam", "did you mean 'adamw'"),
        ("", "train.optimizer_args.b1=0.5", "unknown number of sgd: 'b1'"),
        ("options('mine')(type('Mine', (), {'__annotations__': {'x': float}}))", "seed=0", "mine.x needs a default"),
    ],
)
def test_a_mistaken_extension_is_named(code, flag, cause, tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(f"from cil_jax import *\n{code}\n")
    argv = [*tiny.arguments("uahr/demo", tmp_path / "run"), "--import", str(file), f"--config.{flag}"]
    assert cause in tiny.refusal(capsys, argv)
    assert not (tmp_path / "run").exists()
