import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import cil_jax
from tests import photos, weights

EXAMPLE = Path(__file__).parents[3] / "examples" / "use_onnx.py"
ONLY_ONNX_RUNTIME = """
import runpy, sys
sys.modules.update(dict.fromkeys(["cil_jax", "jax", "onnx"]))
runpy.run_path(sys.argv.pop(1))
"""


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("cil_jax.devices.cpu.has_bfloat16", lambda: False)  # As an export is.


def assert_onnx_agrees(model, tmp_path):
    cil_jax.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    for kinds, size in ((["poodle", "tabby", "beagle"], (48, 40)), (["siamese"], (90, 200))):
        pixels = np.stack([photos.picture(kind, 51, size) for kind in kinds])
        labels, scores = session.run(["labels", "scores"], {"pixels": pixels})
        for chosen, row, ours in zip(labels, scores, cil_jax.predict(model, pixels), strict=True):
            expected = dict(zip(ours["labels"], ours["scores"], strict=True))
            assert dict(zip(classes[chosen], row[chosen], strict=True)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("kind", ["dinov2", "resnet18"])
def test_onnx_gives_the_labels_of_a_hierarchy(kind, tmp_path):
    overrides = photos.overrides(weights.write(kind, tmp_path / "encoder"))
    folder = photos.folder(tmp_path / "photos", dog=9, poodle=4, tabby=4)
    cil_jax.learn(tmp_path / "model", folder, None, overrides, hierarchy={"poodle": "dog", "dog": "animal"})
    assert_onnx_agrees(tmp_path / "model", tmp_path)


@pytest.mark.parametrize("name", ["cecplus", "prototypes", "uahr", "tree"])
def test_onnx_gives_the_labels_of_a_model_of_format_3(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).parents[2] / "fixtures" / "format3.zip")
    assert_onnx_agrees(name, tmp_path)


def test_the_example_needs_only_onnx_runtime(model, tmp_path):
    cil_jax.export(model, tmp_path / "model.onnx")
    files = sorted(photos.folder(tmp_path / "photos", 50, dog=1, cat=1, snow=1).glob("*/*"))
    lines = subprocess.check_output([sys.executable, "-c", ONLY_ONNX_RUNTIME, EXAMPLE, tmp_path / "model.onnx", *files])
    expected = [{key: one[key] for key in ("path", "labels", "unknown")} for one in cil_jax.predict(model, files)]
    assert list(map(json.loads, lines.splitlines())) == expected


def test_a_packed_model_works_anywhere_without_its_first_weights(encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "weights")
    folder = photos.folder(tmp_path / "photos", car=2, snow=2)
    cil_jax.learn(tmp_path / "model", folder, None, photos.overrides(own))
    expected = cil_jax.predict(tmp_path / "model", folder)
    cil_jax.pack(tmp_path / "model")
    shutil.rmtree(own)
    moved = (tmp_path / "model").rename(tmp_path / "elsewhere")
    assert cil_jax.predict(moved, folder) == expected
    assert cil_jax.learn(moved, photos.folder(folder, coal=1))["classes"] == ["car", "coal", "snow"]
