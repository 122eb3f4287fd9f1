"""Workdirs that earlier code wrote, each with the scores that the same code gave on two images of noise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cil_jax
from cil_jax.engine.workdir import check_config
from tests import photos

FIXTURES = Path(__file__).parents[2] / "fixtures"
STORED = {1: ["cecplus", "uahr"], 2: ["prototypes", "tree"], 3: ["cecplus", "prototypes", "uahr", "icarl_cnn", "tree"]}
NOISE = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in STORED for name in STORED[version]])
def test_a_stored_workdir_opens_whole(version, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / f"format{version}.zip")
    expected = json.loads(Path("expected.json").read_text())[name]
    check_config(Path(name), cil_jax.load_config(expected["config"], expected["overrides"]))
    model = cil_jax.load_model(name)
    assert list(model.classes) == expected["classes"]
    scores = model.method.scores(model.state, model.method.encoder.embedder(model.state.encoder)(NOISE))
    np.testing.assert_allclose(scores[:, : len(model.classes)], expected["scores"], atol=2e-3)
    if version > 1:
        assert cil_jax.learn(name, photos.folder(tmp_path / "more", snow=2))["classes"] == [*model.classes, "snow"]
