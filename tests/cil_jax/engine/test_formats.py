"""Workdirs that earlier code wrote, each with the scores that the same code gave on two images of noise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.engine import checkpoints, migrations
from cil_jax.engine.building import build_method
from cil_jax.engine.workdir import check_config, stored_config
from cil_jax.parts import Spec
from tests import photos, stored

STORED = {3: ["cecplus", "prototypes", "uahr", "icarl_cnn", "tree"], 4: [*stored.RUNS]}


def unpacked(version, folder, monkeypatch):
    monkeypatch.chdir(folder)
    shutil.unpack_archive(stored.FIXTURES / f"format{version}.zip")
    return json.loads(Path("expected.json").read_text())


def test_todays_format_has_a_fixture():
    assert max(STORED) == checkpoints.FORMAT


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in STORED for name in STORED[version]])
def test_a_stored_workdir_opens_whole(version, name, tmp_path, monkeypatch):
    expected = unpacked(version, tmp_path, monkeypatch)[name]
    config, own = cil_jax.load_config(expected["config"], expected["overrides"]), stored_config(Path(name))
    config = migrations.with_earlier_defaults(config, cil_jax.load_config(own))
    build_method(config, Spec(99, 9, 60, 9, 99), read := Reader(config))
    check_config(Path(name), config, read.keys | {f"data.{key}" for key in own.data})
    model = cil_jax.load_model(name)
    assert list(model.classes) == expected["classes"]
    np.testing.assert_allclose(stored.scores(model), expected["scores"], atol=2e-3)
    assert cil_jax.learn(name, photos.folder(tmp_path / "more", snow=2))["classes"] == [*model.classes, "snow"]


@pytest.mark.parametrize("name", ["rows", "hierarchy"])
def test_a_stored_model_of_rows_answers_as_it_did_and_can_be_corrected(name, tmp_path, monkeypatch):
    expected = unpacked(4, tmp_path, monkeypatch)[name]
    assert cil_jax.load_model(name).parents == expected["parents"]
    for ours, theirs in zip(stored.answers(name), expected["answers"], strict=True):
        assert (ours["labels"], ours["unknown"]) == (theirs["labels"], theirs["unknown"])
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=2e-3)
    cil_jax.forget(name, "night")
    assert cil_jax.load_model(name).classes == ("car", "cat", "dog", "poodle", "tabby")


def test_a_run_stopped_inside_a_job_ends_as_it_would_have(tmp_path, monkeypatch, capsys):
    expected = unpacked(4, tmp_path, monkeypatch)["unfinished"]["stages"]
    stages = cil_jax.run("unfinished", allow_code_change=True)["stages"]
    assert "resuming at step" in capsys.readouterr().err
    # Another CPU rounds otherwise, which can turn an image or two.
    assert [one["accuracy"] for one in stages] == pytest.approx([one["accuracy"] for one in expected], abs=1)
