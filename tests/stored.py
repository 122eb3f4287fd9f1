"""Write the fixture of today's checkpoint format. Do it once, when a format is released.

python -m tests.stored
"""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

import cil_jax
from cil_jax.engine.checkpoints import FORMAT
from tests import photos, tiny, weights

FIXTURES = Path(__file__).resolve().parent / "fixtures"
NOISE = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
RUNS = {"cecplus": "cecplus/demo", "uahr": "uahr/demo", "unmix": "uahr/demo:unmix", "icarl": "classic/demo"}
SHORT = {"stages": 2, "train__epochs": 1, "model__precision": "float32", "reuse": False}


def scores(model):
    features = model.method.encoder.embedder(model.state.encoder)(NOISE)
    return np.asarray(model.method.scores(model.state, features))[:, : len(model.classes)]


def answers(name):
    return cil_jax.predict(name, "questions", top=3)


def write_run(name, config):
    overrides = tiny.overrides(config, **SHORT)
    cil_jax.run(config, name, overrides)
    shutil.rmtree(Path(name, "checkpoints", "shared"), ignore_errors=True)
    shutil.rmtree(Path(name, "checkpoints", "stages", "0"))
    Path(name, "report.html").unlink()
    model = cil_jax.load_model(name)
    return {"config": config, "overrides": overrides, "classes": model.classes, "scores": scores(model).tolist()}


def write_unfinished_run(name):
    overrides = tiny.overrides("cecplus/demo", **SHORT | {"method": "prototypes", "train__optimizer": "adamw"})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(cil_jax.Preempted):
        tiny.signal_at_poll(patch, 20, signal.SIGTERM)
        cil_jax.run("cecplus/demo", name, overrides)
    return {"stages": cil_jax.run(shutil.copytree(name, "../finished"))["stages"]}


def write_model(name, config, overrides):
    cil_jax.learn(name, photos.folder(Path("..", name, "a"), dog=9, cat=8, car=3), config, overrides)
    cil_jax.learn(name, photos.folder(Path("..", name, "b"), 20, poodle=4, tabby=4, coal=2))
    cil_jax.rename(name, "coal", "night")
    cil_jax.pack(name)
    return {"answers": answers(name), "parents": cil_jax.load_model(name).parents}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kept").mkdir()
        os.chdir(Path(scratch, "kept"))
        expected = {name: write_run(name, config) for name, config in RUNS.items()}
        expected["unfinished"] = write_unfinished_run("unfinished")
        photos.folder(Path("questions"), 50, poodle=1, tabby=1, snow=1)
        Path(scratch, "weights").mkdir()
        tiny_encoder = photos.overrides(weights.write("dinov2", Path(scratch, "weights"))) | {
            "model.precision": "float32"
        }
        expected["rows"] = write_model("rows", "cecplus/folders", tiny_encoder)
        expected["hierarchy"] = write_model("hierarchy", "uahr/folders", tiny_encoder)
        Path("expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(FIXTURES / f"format{FORMAT}"), "zip")
