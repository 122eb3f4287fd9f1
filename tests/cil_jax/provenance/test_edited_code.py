"""A user's method in `mine.py`, with a module beside it whose `SIGN = -1` makes it pick the farthest class."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cil_jax
from cil_jax.cli.main import main
from tests import small_runs, tiny
from tests.small_runs import results

METHOD = """
import cil_jax
from cecplus_jax import pretrain
from cil_jax.parts import cosine, on_prototypes
from signs import SIGN

@cil_jax.register("cecplus", "mine")
def mine(setup):
    return on_prototypes(setup, pretrain(setup), similarity=lambda _, *vectors: SIGN * cosine(*vectors))

def get_config():
    return cil_jax.load_config("cecplus/folders:mine", OVERRIDES)

def get_sweep():
    return cil_jax.Sweep(get_config(), repeats={"seed": [0]})
"""
PACKAGES = ("cil_jax", "cecplus_jax", "classic_jax", "uahr_jax", "configs")


@pytest.fixture
def values(encoder, tmp_path):
    return small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data"))


@pytest.fixture
def project(values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys.modules["cil_jax.core.catalogue"], "_registered", {})
    (tmp_path / "mine.py").write_text(METHOD.replace("OVERRIDES", repr(values)))
    (tmp_path / "signs.py").write_text("SIGN = 1\n")
    yield tmp_path
    sys.modules.pop("signs", None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def accuracies(workdir):
    return [stage["accuracy"] for stage in results(Path(workdir))["stages"]]


RUN = ["run", "mine.py", "--workdir", "run"]


@pytest.mark.parametrize(("file", "old", "new"), [("signs.py", "1", "-1"), ("mine.py", "SIGN *", "-SIGN *")])
def test_an_edit_is_refused_by_name_until_the_run_is_overwritten(project, file, old, new, capsys):
    assert main(RUN) == 0
    assert min(accuracies("run")) > 80
    (project / "run" / "notes.txt").write_text("mine")
    (project / "run" / "checkpoints" / "best.npz").write_text("mine too")
    edit(project / file, old, new)
    before = tiny.contents(project / "run")
    assert f"has changed: {project / file}." in tiny.refusal(capsys, RUN)
    assert tiny.contents(project / "run") == before

    assert main([*RUN, "--overwrite", "--config.stages=2"]) == 0
    assert accuracies("run") == [0, 0]
    assert [entry["accuracy"] for entry in tiny.logged(project / "run") if entry["job"] == "evaluate"] == [0, 0]
    assert len(cil_jax.load_model("run").classes) == 5
    assert (project / "run" / "notes.txt").exists() and (project / "run" / "checkpoints" / "best.npz").exists()


def test_going_on_regardless_records_which_stage_is_whose(project, capsys):
    assert main([*RUN, "--config.stages=2"]) == 0
    edit(project / "signs.py", "1", "-1")
    # With nothing left to do, the flag must not make the old scores pass for the new code's.
    assert main([*RUN, "--config.stages=2", "--allow-code-change"]) == 0
    assert "signs.py" in tiny.refusal(capsys, RUN)
    assert main([*RUN, "--allow-code-change"]) == 0
    first, second = results(project / "run")["code"]
    assert (first["stages"], second["stages"], accuracies("run")[2]) == ([0, 1], [2], 0)
    assert [name for name in first["files"] if first["files"][name] != second["files"][name]] == ["signs.py"]
    assert any("mixes 2 versions" in note for note in cil_jax.compare("run", detail=False).notes)


def test_a_sweep_may_grow_and_gain_comments_but_never_averages_two_versions(project, capsys):
    sweep = ["sweep", "mine.py", "--workdir", "sweep", "--config.stages=1"]
    assert main(sweep) == 0
    edit(project / "mine.py", "[0]", "[0, 1]")
    (project / "signs.py").write_bytes(b"# Towards the prototype.\r\n\r\nSIGN = 1\r\n")
    assert main(sweep) == 0
    edit(project / "mine.py", "[0, 1]", "[0, 1, 2]")
    edit(project / "signs.py", "1", "-1")
    assert "signs.py" in tiny.refusal(capsys, sweep)
    assert main([*sweep, "--allow-code-change"]) == 0
    table = cil_jax.compare("sweep", detail=False).table
    assert [(row[1].mean > 80, row[table.headings.index("Runs")]) for row in table.rows] == [(True, 2), (False, 1)]
    assert main([*sweep, "--overwrite"]) == 0
    assert [accuracies(path.parent) for path in project.glob("sweep/*/results.json")] == [[0]] * 3


def test_an_edit_during_the_first_stage_is_refused_too(project, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        tiny.signal_at_poll(patch, 3, signal.SIGTERM)
        assert main([*RUN, "--overwrite"]) == 143
    assert "the same command without --overwrite goes on" in capsys.readouterr().err
    assert list(project.glob("run/checkpoints/jobs/0/*/*")) and not (project / "run" / "results.json").exists()
    edit(project / "signs.py", "1", "-1")
    assert "signs.py" in tiny.refusal(capsys, RUN)


def test_a_module_that_python_has_not_reloaded_is_not_taken_for_its_edit(project, capsys):
    sys.path.insert(0, str(project))
    assert main([*RUN, "--config.stages=1"]) == 0
    edit(project / "signs.py", "1", "-1")
    assert "signs.py changed after Python loaded it" in tiny.refusal(capsys, RUN)
    assert main([*RUN, "--config.stages=1", "--overwrite"]) == 0
    del sys.modules["signs"]
    assert "has changed" in tiny.refusal(capsys, RUN)


def test_a_method_typed_into_a_notebook_is_known_by_its_bytecode(project):
    def run_cell(sign):
        cell = (project / "mine.py").read_text().replace("from signs import SIGN", f"SIGN = {sign}")
        exec(cell, namespace := {"__name__": "__main__"})
        return cil_jax.run(namespace["get_config"](), "run", {"stages": 1})

    assert run_cell(1) == run_cell(1)
    with pytest.raises(cil_jax.InputError, match="has changed: the method's interactive definition"):
        run_cell(-1)


def test_every_command_can_be_given_the_file_that_registers_a_method(project, capsys):
    def without_then_with(*argv):
        sys.modules["cil_jax.core.catalogue"]._registered.clear()
        assert "--import FILE" in tiny.refusal(capsys, list(argv))
        assert main([*argv, "--import", "mine.py"]) == 0
        return capsys.readouterr().out

    assert main([*RUN, "--config.stages=1"]) == 0
    without_then_with("run", "run", "--config.stages=2")
    assert len(accuracies("run")) == 2
    assert json.loads(without_then_with("predict", "run", "data/test/car/50.png", "--json"))["labels"] == ["car"]
    without_then_with("export", "run", "model.jax")
    sys.modules["cil_jax.core.catalogue"]._registered.clear()
    assert main(["report", "run", "--import", "mine.py"]) == 0
    assert (project / "report" / "confusion.png").exists()

    edit(project / "signs.py", "1", "-1")
    notes = cil_jax.compare("run", imports="mine.py").notes
    assert any(note.startswith("No figures") and "signs.py" in note for note in notes)
    assert not (project / "report" / "confusion.png").exists()
    without_then_with("learn", "run", "data/test")
    assert "`cil learn` has taught" in tiny.refusal(capsys, [*RUN, "--overwrite"])
    assert cil_jax.load_model("run").stages == 3


@pytest.mark.slow
def test_the_librarys_code_is_refused_in_a_checkout_and_announced_once_installed(values, tmp_path):
    def cil(stages):
        argv = ["run", "cecplus/folders", "--workdir", "run", *small_runs.flags(values | {"stages": stages})]
        environment = os.environ | {"PYTHONPATH": str(library)}
        command = [sys.executable, "-m", "cil_jax", *argv]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    library = tmp_path / "library"
    for package in PACKAGES:
        shutil.copytree(Path(cil_jax.__file__).parents[1] / package, library / package)
    cil_jax.run("cecplus/folders", tmp_path / "run", values | {"stages": 1})
    for file in ("cil_jax/parts/geometry.py", "cil_jax/report/plots.py", "cecplus_jax/methods/fact.py"):
        with (library / file).open("a") as source:
            source.write("EDITED = True\n")
    refused = cil(2)
    assert refused.returncode == 2
    assert f"has changed: {library / 'cil_jax/parts/geometry.py'}. " in refused.stderr

    (library / "another_package-1.0.dist-info").mkdir()
    (library / "another_package-1.0.dist-info" / "METADATA").write_text("Name: another-package\nVersion: 1.0\n")
    upgraded = cil(2)
    assert upgraded.returncode == 0
    assert "The installed cil-jax has changed" in upgraded.stderr
    assert [entry["stages"] for entry in results(tmp_path / "run")["code"]] == [[0], [1]]
