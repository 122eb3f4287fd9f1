"""How good a model of `cil learn` is: accuracy, calibration, unknown classes and inferred parents, over three draws.

    python -m benchmarks.model_quality GroceryStoreDataset/dataset CIFAR_DIR

Every model is learned in three calls. Its rivals get the same features. Each image is encoded once, and then cached.
"""

import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.data import items
from cil_jax.data.sources import DataOptions, load_dataset
from cil_jax.models import mistakes
from cil_jax.models.model import Model
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.discriminant import sum_by_class, unit
from uahr_jax.tree.containment import infer_parents

OUTPUT = Path(__file__).parent / "out" / "model-quality.json"
DRAWS, CALLS = 3, 3
CIFAR_CLASSES, POOL = 30, 15
# The most images of a class at each level of the hierarchy.
LEVEL_SIZES = {"many": (100, 20, 10), "few": (30, 10, 5)}


@dataclass(frozen=True)
class Part:
    """Images as `learn` takes them, with their classes and their features."""

    images: np.ndarray
    labels: np.ndarray
    features: np.ndarray

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray) -> "Part":
        """With the default encoder's features."""
        embedder = Encoder.from_options(Reader(cil_jax.load_config("cecplus/folders"))).embedder({})
        return cls(images, labels.astype(str), embedder(items.encoded(list(items.expand(images)))))

    def __getitem__(self, rows: np.ndarray) -> "Part":
        return Part(self.images[rows], self.labels[rows], self.features[rows])


def groceries(root: Path, split: str) -> Part:
    """Each class is named by its place in `train/`, such as Fruit/Apple/Pink-Lady."""
    listed = {
        name: [line.split(", ") for line in (root / f"{name}.txt").read_text().splitlines()]
        for name in ("train", split)
    }
    places = {label: "/".join(path.split("/")[1:-1]) for path, label, _ in listed["train"]}
    paths, labels = zip(*((str(root / path), places[label]) for path, label, _ in listed[split]), strict=True)
    return Part.of(np.array(paths, object), np.array(labels))


def cifar(root: Path) -> list[Part]:
    """The first images of the first classes, for training and for testing."""
    dataset, parts = load_dataset(DataOptions(name="cifar100", dir=str(root))), []
    for split in (dataset.train, dataset.test):
        rows = np.concatenate([np.flatnonzero(split.labels == label)[:POOL] for label in range(CIFAR_CLASSES)])
        parts.append(Part.of(split.images[rows], split.labels[rows]))
    return parts


def digits() -> list[Part]:
    """Scikit-learn's handwritten digits of 8 pixels a side (Alpaydin and Kaynak, 1998), which are no photos."""
    stored, parts = load_digits(), []
    pixels = np.rint(stored.images * 255 / 16).astype(np.uint8)
    for places in (np.linspace(0, 170, 30).astype(int), np.linspace(0, 170, 30).astype(int)[::2] + 2):
        rows = np.concatenate([np.flatnonzero(stored.target == label)[places] for label in range(10)])
        parts.append(Part.of(pixels[rows, :, :, None], stored.target[rows]))
    return parts


def taught(calls: list[Part], config: str = "cecplus/folders") -> Model:
    """A new model, after one call for each part."""
    with tempfile.TemporaryDirectory() as folder:
        for part in calls:
            cil_jax.learn(folder, {name: part.images[part.labels == name] for name in np.unique(part.labels)}, config)
        return cil_jax.load_model(folder)


def in_calls(part: Part, random: np.random.Generator) -> list[Part]:
    """Each with a third of the classes."""
    thirds = np.array_split(random.permutation(np.unique(part.labels)), CALLS)
    return [part[np.isin(part.labels, names)] for names in thirds]


def drawn(part: Part, shots: int, random: np.random.Generator) -> Part:
    """So many images of each class."""
    rows = [random.permutation(np.flatnonzero(part.labels == name))[:shots] for name in np.unique(part.labels)]
    return part[np.concatenate(rows)]


def classification(pool: Part, test: Part, shots: int, seed: int) -> dict[str, float]:
    """Ours, plain prototypes and, from ten images a class, logistic regression with a cross-validated C."""
    train = drawn(pool, shots, random := np.random.default_rng(seed))
    model = taught(in_calls(train, random))
    entries = [model.entry(answer) for answer in model.answer_each(test.features)]
    outcomes = [mistakes.Outcome.of("", label, entry) for label, entry in zip(test.labels, entries, strict=True)]
    names = np.unique(train.labels)
    means = np.stack([train.features[train.labels == name].mean(0) for name in names])
    scores = {
        "ours": mistakes.accuracy(outcomes),
        "prototypes": 100 * np.mean(names[(test.features @ unit(means).T).argmax(1)] == test.labels),
        "calibration_error": mistakes.calibration_error(outcomes),
        "flagged": 100 * np.mean([entry["unknown"] for entry in entries]),
    }
    if shots >= 10:
        peer = LogisticRegressionCV(Cs=np.logspace(0, 4, 5), scoring="accuracy", max_iter=1000)
        scores["regression"] = 100 * peer.fit(unit(train.features), train.labels).score(
            unit(test.features), test.labels
        )
    return scores


def unknown_half(pool: Part, test: Part, seed: int, at_random: bool) -> dict[str, float]:
    """A model of half of the classes, with ten images each, on the test images of all."""
    random, names = np.random.default_rng(seed), np.unique(pool.labels)
    known = (random.permutation(names) if at_random else names)[: (len(names) + 1) // 2]
    model = taught(in_calls(drawn(pool[np.isin(pool.labels, known)], 10, random), random))
    novelty = np.array([answer.novelty for answer in model.answer_each(test.features)])
    is_new = ~np.isin(test.labels, known)
    return {
        "auroc": roc_auc_score(is_new, novelty),
        "known_flagged": 100 * np.mean(novelty[~is_new] > 0.5),
        "new_flagged": 100 * np.mean(novelty[is_new] > 0.5),
    }


def hierarchy(photos: Part, sizes: tuple[int, ...], seed: int) -> dict[str, float]:
    """One call for each level. A product's photos are dealt out among it and its ancestors, so none is given twice."""
    random, true = np.random.default_rng(seed), {}
    names, levels = np.empty(len(photos.labels), object), np.empty(len(photos.labels), int)
    for place in np.unique(photos.labels):
        path = place.split("/")
        true |= dict(zip(path[1:], path, strict=False))
        for level, rows in enumerate(
            np.array_split(random.permutation(np.flatnonzero(photos.labels == place)), len(path))
        ):
            names[rows], levels[rows] = path[level], level
    relabelled = Part(photos.images, names.astype(str), photos.features)
    calls = [drawn(relabelled[levels == level], size, random) for level, size in enumerate(sizes)]
    found = {"ours": taught(calls, "uahr/folders").parents, "from_means": parents_from_means(calls)}
    right = {who: sum(parents.get(name) == true[name] for name in true) for who, parents in found.items()}
    return right | {"of": len(true)}


def parents_from_means(calls: list[Part]) -> dict[str, str]:
    """As a model without rows infers them."""
    names, labels = np.unique(np.concatenate([part.labels for part in calls]), return_inverse=True)
    sums = sum_by_class(np.concatenate([part.features for part in calls]), labels, len(names))
    arrival, parents = np.full(len(names), -1), np.full(len(names), -1)
    for phase, part in enumerate(calls):
        arrival = np.where(np.isin(names, part.labels), phase, arrival)
        parents = infer_parents(sums, np.bincount(labels).astype(np.float32), arrival, parents, phase, 0.7)
    return {names[child]: names[parent] for child, parent in enumerate(parents.tolist()) if parent >= 0}


def main(grocery_root: Path, cifar_root: Path) -> None:
    """Measure, print and store."""
    sets = {
        "groceries": [groceries(grocery_root, split) for split in ("train", "test")],
        "cifar100": cifar(cifar_root),
        "digits": digits(),
    }
    results = defaultdict(dict)

    def record(kind: str, name: str, draws: list[dict[str, float]]) -> None:
        results[kind][name] = {key: [round(float(draw[key]), 4) for draw in draws] for key in draws[0]}
        print(kind, name, results[kind][name], flush=True)

    seeds = range(DRAWS)
    for name, (pool, test) in sets.items():
        for shots in (1, 2, 5, 10):
            record("accuracy", f"{name}/{shots}", [classification(pool, test, shots, seed) for seed in seeds])
        record("unknown", name, [unknown_half(pool, test, seed, at_random=True) for seed in seeds])
    record("unknown", "groceries/first", [unknown_half(*sets["groceries"], seed, at_random=False) for seed in seeds])
    for name, sizes in LEVEL_SIZES.items():
        record("parents", name, [hierarchy(sets["groceries"][1], sizes, seed) for seed in seeds])
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
