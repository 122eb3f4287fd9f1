"""Workdirs that earlier code wrote, each with the scores that the same code gave on two images of noise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.engine import migrations
from cil_jax.engine.building import build_method
from cil_jax.engine.workdir import check_config, stored_config
from cil_jax.parts import Spec
from tests import photos

FIXTURES = Path(__file__).parents[2] / "fixtures"
STORED = {3: ["cecplus", "prototypes", "uahr", "icarl_cnn", "tree"]}
NOISE = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in STORED for name in STORED[version]])
def test_a_stored_workdir_opens_whole(version, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / f"format{version}.zip")
    expected = json.loads(Path("expected.json").read_text())[name]
    config, stored = cil_jax.load_config(expected["config"], expected["overrides"]), stored_config(Path(name))
    build_method(
        config := migrations.with_earlier_defaults(config, cil_jax.load_config(stored)),
        Spec(99, 9, 60, 9, 99),
        read := Reader(config),
    )
    check_config(Path(name), config, read.keys | {f"data.{key}" for key in stored.data})
    model = cil_jax.load_model(name)
    assert list(model.classes) == expected["classes"]
    scores = model.method.scores(model.state, model.method.encoder.embedder(model.state.encoder)(NOISE))
    np.testing.assert_allclose(scores[:, : len(model.classes)], expected["scores"], atol=2e-3)
    assert cil_jax.learn(name, photos.folder(tmp_path / "more", snow=2))["classes"] == [*model.classes, "snow"]
