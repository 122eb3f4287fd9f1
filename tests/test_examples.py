import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cil_jax
from tests import photos

EXAMPLES = Path(__file__).parents[1] / "examples"
ONLY_JAX = """
import runpy, sys
sys.modules.update(dict.fromkeys(["cil_jax", "flax", "PIL"]))
runpy.run_path(sys.argv.pop(1))
"""


@pytest.fixture
def example(encoder, tmp_path, monkeypatch, capsys):
    """Runs a script in an empty folder, with the tiny encoder standing in the Hub's cache for the default one."""
    repository = tmp_path / "hub" / "models--facebook--dinov2-small"
    shutil.copytree(encoder, repository / "snapshots" / ("c" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("c" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.slow
def test_a_taught_model_and_its_export_agree_on_any_batch_and_size(example, tmp_path, monkeypatch):
    first, second = photos.folder(tmp_path / "a", car=2, snow=1), photos.folder(tmp_path / "b", **{"bücher 本": 2})
    lines = example("teach.py", first, second, photos.folder(tmp_path / "c", 50, car=1))
    assert lines == ["Learned {'car': 2, 'snow': 1}", "Learned {'bücher 本': 2}", f"{tmp_path}/c/car/50.png ['car']"]

    monkeypatch.setattr("cil_jax.devices.cpu.has_bfloat16", lambda: False)  # An export computes in float32.
    for kinds, size in ((["car", "bücher 本", "snow"], (48, 40)), (["snow"], (230, 500))):
        pictures = {f"{kind}.png": photos.picture(kind, 51, size) for kind in kinds}
        np.save("pixels.npy", np.stack(list(pictures.values())))
        for name, picture in pictures.items():
            picture.save(name)
        command = [sys.executable, "-c", ONLY_JAX, EXAMPLES / "use_export.py", "my-model.jax", "pixels.npy"]
        exported = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        assert [result["labels"] for result in exported] == [[kind] for kind in kinds]
        for theirs, ours in zip(exported, cil_jax.predict("my-model", pictures), strict=True):
            assert theirs == {"labels": ours["labels"], "scores": pytest.approx(ours["scores"], abs=1e-3)}


def test_own_benchmark(example, tmp_path):
    photos.folder(tmp_path / "train", car=2, coal=2, snow=2)
    photos.folder(tmp_path / "test", 50, car=1, coal=1, snow=1)
    assert example("own_benchmark.py", tmp_path, 2, 1, 1)[-1] == "Accuracy by session: [100.0, 100.0]"
