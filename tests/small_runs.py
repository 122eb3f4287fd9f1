"""Benchmarks on a few generated photos and a frozen encoder, which train nothing and so run in a second."""

import json

from tests import photos

KINDS = ["beagle", "car", "collie", "poodle", "siamese", "tabby"]
SESSIONS = {"data.base_classes": 4, "data.ways": 1, "data.shots": 2}


def benchmark(root, first=0):
    photos.folder(root / "train", first, **dict.fromkeys(KINDS, 5))
    photos.folder(root / "test", first + 50, **dict.fromkeys(KINDS, 3))
    (root / "hierarchy.json").write_text(json.dumps({"super_classes": photos.KINDS}))
    return root


def overrides(encoder, data, few_shot=True):
    located = photos.overrides(encoder) | {"data.dir": str(data), "model.precision": "float32"}
    return located | SESSIONS if few_shot else located


def flags(values):
    return [f"--config.{key}={value}" for key, value in values.items()]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def flipped(content, at, bit=0):
    return content[:at] + bytes([content[at] ^ (1 << bit)]) + content[at + 1 :]
