import json
import shutil
from pathlib import Path

import pytest

import cil_jax
from cil_jax.cli.main import main
from tests import photos, small_runs, tiny

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_a_workdir_goes_on_from_its_own_config_after_a_default_has_changed(encoder, tmp_path, capsys):
    values, run = small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data")), tmp_path / "run"
    values |= {"method": "prototypes"}
    earlier = values | {"classifier.bonus": 0.9}
    whole = cil_jax.run("cecplus/folders", tmp_path / "whole", earlier)
    cil_jax.run("cecplus/folders", run, earlier | {"stages": 1})
    line = tiny.refusal(capsys, ["run", "cecplus/folders", "--workdir", str(run), *small_runs.flags(values)])
    assert f"`cil run {run}` goes on" in line
    assert main(["run", str(run), "--config.stages=None"]) == 0
    assert small_runs.results(run)["stages"] == whole["stages"]
    assert cil_jax.run(run, tmp_path / "other", {"seed": 5, "stages": 1})["seed"] == 5
    assert "not the workdir of one run" in tiny.refusal(capsys, ["run", str(tmp_path / "data")])


def test_overwrite_removes_nothing_unless_the_new_run_can_start_and_the_folder_is_a_runs(encoder, tmp_path, capsys):
    def refusal(folder, *more):
        before = tiny.contents(folder)
        argv = ["run", "cecplus/folders", "--workdir", str(folder), "--overwrite", *small_runs.flags(values), *more]
        line = tiny.refusal(capsys, argv)
        assert tiny.contents(folder) == before
        return line

    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data")) | {"stages": 1}
    cil_jax.run("cecplus/folders", tmp_path / "run", values)
    assert "data.shots is 99" in refusal(tmp_path / "run", "--config.data.shots=99")
    cil_jax.learn(tmp_path / "model", tmp_path / "data" / "test", overrides=photos.overrides(encoder))
    assert "`cil learn` has taught" in refusal(tmp_path / "model")
    for name, cause in (("results.json", "no config.json"), ("config.json", "not a cil-jax config")):
        (tmp_path / "data" / name).write_text("{}")
        assert cause in refusal(tmp_path / "data")


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """Unfinished runs in checkpoint format 3, with their data and the scores with which that code finished them."""
    monkeypatch.chdir(tmp_path)
    for name in ("format3.zip", "format3_runs.zip"):
        shutil.unpack_archive(FIXTURES / name)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", ["between_stages", "within_a_job", "hierarchy"])
@pytest.mark.slow
def test_a_run_begun_in_format_3_ends_as_it_would_have(earlier, name, capsys):
    expected = earlier[name]
    cil_jax.run(name, overrides={"stages": 2})
    assert "an earlier cil-jax" in capsys.readouterr().err
    results = cil_jax.run(expected["config"], name, expected["overrides"])
    assert results["stages"] == expected["stages"]
    assert list(cil_jax.load_model(name).classes) == expected["classes"]
    assert [bool(entry["files"]) for entry in results["code"]] == [False, True]


def test_a_run_begun_in_format_3_still_refuses_other_data(earlier, capsys):
    Path("pets/hierarchy.json").write_text(Path("pets/hierarchy.json").read_text().replace('"dog"', '"hound"'))
    with pytest.raises(cil_jax.InputError, match="'dog' is no longer one"):
        cil_jax.run("hierarchy")
    cil_jax.run("between_stages")
    photos.picture("snow", 0).save("CUB_200_2011/images/beagle/beagle0.png")
    assert "other images" in tiny.refusal(capsys, ["run", "between_stages"])
