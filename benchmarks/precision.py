"""What each precision of the default frozen encoder costs in accuracy, on any data sets in class folders.

    python -m benchmarks.precision NAME=TRAIN_FOLDER,TEST_FOLDER ...

A class is any folder that holds images. The classifier is plain prototypes: the class mean with the nearest cosine.
"""

import json
import sys
from pathlib import Path

import numpy as np

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.data.dataset import Encoded
from cil_jax.devices import mesh
from cil_jax.networks.encoder import Encoder

OUTPUT = Path(__file__).parent / "out" / "precision.json"
PRECISIONS = ("float32", "bfloat16", "int8")
SHOTS, DRAWS = 5, 50
TRAIN_PER_CLASS, TEST_PER_CLASS = 15, 40


def listed(root: Path, per_class: int) -> tuple[list[Path], np.ndarray]:
    """The first images of each class, and their classes' names."""
    folders = sorted({path.parent for path in root.rglob("*") if path.suffix in (".jpg", ".png")})
    paths = [path for folder in folders for path in sorted(folder.iterdir())[:per_class]]
    return paths, np.array([path.parent.name for path in paths])


def features(precision: str, paths: list[Path]) -> np.ndarray:
    """As `cil learn` and `cil predict` compute them."""
    config = cil_jax.load_config("cecplus/folders", {"model.precision": precision})
    return Encoder.from_options(Reader(config)).embedder({})(Encoded.of_paths(paths))


def right(train: np.ndarray, train_labels: np.ndarray, test: np.ndarray, test_labels: np.ndarray) -> np.ndarray:
    """For each test image, the percentage of the draws of shots that label it rightly."""
    random, classes, hits = np.random.default_rng(0), np.unique(train_labels), []
    for _ in range(DRAWS):
        means = np.stack([random.permutation(train[train_labels == name])[:SHOTS].mean(0) for name in classes])
        hits.append(classes[(test @ means.T / np.linalg.norm(means, axis=1)).argmax(1)] == test_labels)
    return 100 * np.mean(hits, 0)


def measure(train_folder: Path, test_folder: Path) -> dict[str, dict[str, float]]:
    """Each precision's accuracy, and its difference from float32 with a 95% interval over the test images."""
    (train, train_labels), (test, test_labels) = (
        listed(train_folder, TRAIN_PER_CLASS),
        listed(test_folder, TEST_PER_CLASS),
    )
    scores = {
        precision: right(features(precision, train), train_labels, features(precision, test), test_labels)
        for precision in PRECISIONS
    }
    return {
        precision: {
            "test_images": len(test),
            "accuracy": score.mean(),
            "difference": (score - scores["float32"]).mean(),
            "interval": 1.96 * (score - scores["float32"]).std() / len(test) ** 0.5,
        }
        for precision, score in scores.items()
    }


if __name__ == "__main__":
    mesh.prepare()
    named = dict(argument.split("=") for argument in sys.argv[1:])
    results = {name: measure(*map(Path, folders.split(","))) for name, folders in named.items()}
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(results, indent=1) + "\n")
    print(OUTPUT.read_text())
