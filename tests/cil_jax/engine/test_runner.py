import json
import re
import shutil

import filelock
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp
import pytest

import cil_jax
from cil_jax.cli.main import main
from cil_jax.data import glyphs
from cil_jax.engine import checkpoints
from tests import tiny

DEMO = "cecplus/demo"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished") / "run"
    assert main(tiny.arguments(DEMO, workdir)) == 0
    return workdir


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved [1]")


@pytest.mark.device
def test_a_workdir_holds_the_documented_files(finished):
    results = json.loads((finished / "results.json").read_text())
    assert (results["format"], results["config"], results["method"], results["seed"]) == (1, DEMO, "cecplus", 0)
    sizes = [(stage["stage"], stage["classes"], stage["train_size"], stage["test_size"]) for stage in results["stages"]]
    assert sizes == [(0, 60, 1200, 240), (1, 65, 25, 260), (2, 70, 25, 280)]
    assert results["stages"][0]["accuracy"] > 3 * 100 / 60
    assert json.loads((finished / "config.json").read_text())["train"]["epochs"] == 4
    assert [entry["step"] for entry in tiny.logged(finished) if entry["job"] == "pirl"] == [20, 40, 60, 70]
    assert b"stage0.pretrain/loss" in next(finished.glob("events.out.tfevents.*")).read_bytes()
    assert checkpoints.Series(finished / "checkpoints" / "stages").numbers() == [0, 1, 2]
    page = (finished / "report.html").read_text()
    assert f"{results['stages'][2]['harmonic']:.2f}" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.slow
def test_a_run_killed_twice_ends_as_an_uninterrupted_one(finished, tmp_path, capsys):
    argv, jobs = tiny.arguments(DEMO, tmp_path / "run", checkpoint_seconds=0), tmp_path / "run/checkpoints/jobs/0"
    tiny.kill_when_exists(argv, jobs / "pretrain" / "38")
    assert not (jobs / "features").exists()
    tiny.kill_when_exists(argv, jobs / "pirl" / "20")
    with (tmp_path / "run" / "metrics.jsonl").open("a") as log:
        log.write('{"stage": 0, "jo')
    assert main(argv) == 0
    assert "pirl: resuming at step" in capsys.readouterr().err
    tiny.assert_same_run(tmp_path / "run", finished, 2)
    assert not jobs.exists()


def test_a_moved_run_can_be_extended_without_repeating_work(finished, copy):
    before = json.loads((finished / "results.json").read_text())
    (copy / "results.json").unlink()
    assert cil_jax.run(tiny.config(DEMO), copy) == before == json.loads((copy / "results.json").read_text())
    after = cil_jax.run(tiny.config(DEMO, stages=5), copy)
    assert after["stages"][:3] == before["stages"]
    assert [stage["classes"] for stage in after["stages"][3:]] == [75, 80]
    assert after["seconds"] > before["seconds"]


def test_prototypes_reuse_the_pretraining_of_a_run_beside_them(finished, copy):
    reusing = cil_jax.run(tiny.config(f"{DEMO}:prototypes"), copy.parent / "reusing")
    afresh = cil_jax.run(tiny.config(f"{DEMO}:prototypes", reuse=False), copy.parent / "afresh")
    assert (reusing["reused"], afresh["reused"]) == (["stage 0 pretrain"], [])
    assert reusing["stages"] == afresh["stages"]
    sums = [tiny.stored_state(workdir, 2)["sums"] for workdir in (finished, copy.parent / "afresh")]
    np.testing.assert_array_equal(*sums)
    assert cil_jax.run(tiny.config(f"{DEMO}:prototypes", seed=1, stages=1), copy.parent / "other")["reused"] == []


def test_a_workdir_that_is_not_this_runs_is_refused_untouched(copy, capsys, monkeypatch):
    def refusal(name=DEMO, **changes):
        before = tiny.contents(copy)
        line = tiny.refusal(capsys, tiny.arguments(name, copy, **changes))
        assert tiny.contents(copy) == before
        return line

    assert "train.epochs is 4 there and 5 here" in refusal(train__epochs=5)
    assert "method is 'cecplus' there" in refusal(f"{DEMO}:prototypes")
    assert "setting is 'cecplus' there" in refusal("uahr/demo")
    with filelock.FileLock(copy / ".lock"):
        assert "in use" in refusal()
    with monkeypatch.context() as patch:
        patch.setattr(glyphs, "_FONTS", glyphs._FONTS[1:])
        assert "other images or splits" in refusal()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 0)
        assert "upgrade cil-jax" in refusal()
    (copy / "config.json").unlink()
    assert "no config.json" in refusal()


def test_a_damaged_checkpoint_is_named_and_the_one_before_still_serves(finished, copy, capsys):
    newest = copy / "checkpoints" / "stages" / "2"
    max(tiny.contents(newest), key=lambda path: path.stat().st_size).write_bytes(b"torn")
    assert f"{newest} is damaged" in tiny.refusal(capsys, ["predict", str(copy), "photo.png"])
    assert main(tiny.arguments(DEMO, copy)) == 0
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert newest.with_suffix(".damaged").exists()
    tiny.assert_same_run(copy, finished, 2)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, capsys):
    # This much weight decay overshoots zero by more at each step, so the weights overflow after an epoch or two.
    changes = {"train__schedule": "step", "train__learning_rate": 0.1, "train__weight_decay": 15.5}
    assert main(tiny.arguments(DEMO, tmp_path / "run", checkpoint_seconds=0, **changes)) == 1
    epoch = int(re.search(r"pretrain: .* stopped being finite in epoch (\d)", capsys.readouterr().err)[1])
    last_good = ocp.load(tmp_path / "run/checkpoints/jobs/0/pretrain" / str(38 * (epoch - 1)))
    assert all(np.isfinite(array).all() for array in last_good.values())
    assert not (tmp_path / "run/checkpoints/jobs/0/pretrain" / str(38 * epoch)).exists()
    assert not (tmp_path / "run" / "results.json").exists()
