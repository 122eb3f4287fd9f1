"""What every contender is timed on: the paper configs, on noise in the shape of CIFAR-100."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

import cil_jax
from benchmarks import photos
from cil_jax.core.cache import cache_dir

BASE_CLASSES, CLASSES = 60, 100
VARIANTS = 32
PHOTOS = 256
# A phase in the middle of IIRC-CIFAR.
PHASE, PHASES, OLD_COLUMNS, NEW_COLUMNS, COLUMNS = 11, 22, 60, 5, 115

_SMALL = {"model.stem": "cifar", "augment.size": 32, "augment.crop": "pad", "augment.centre": 1.0}
_TOY = {"model.backbone": "resnet8", "augment.size": 16, "train.batch_size": 8, "model.encode_batch_size": 8}
_TOY_EPISODE = {"pirl.ways": 4, "pirl.queries": 3, "pirl.top_k": 3}


class Timed(NamedTuple):
    """A call that does `units` steps, images or episodes, and returns when the device has finished."""

    call: Callable[[], Any]
    units: int


@dataclass(frozen=True)
class Workload:
    """How much each timed call does. A step on CPU takes seconds, and on a GPU milliseconds.

    Attributes:
        steps: Of ResNet-18. `small_steps` are ResNet-32's.
        batches: Of encoding at 224 px. `small_batches` are at 32 px.
        episodes: On cached features. `encoded_episodes` encode their images.
        turns: Timed calls of each contender, after the one that compiles.
        precision: With `float32`, no contender uses bfloat16.
        start_together: The contenders compile at the same time, which needs cores to spare.
    """

    steps: int
    small_steps: int
    batches: int
    small_batches: int
    episodes: int
    encoded_episodes: int
    turns: int
    toy: bool = False
    precision: str = "auto"
    start_together: bool = False

    def config(self, task: str) -> ConfigDict:
        """The config of a task."""
        few_shot = not task.startswith("uahr")
        changes: dict[str, Any] = {"model.precision": self.precision} | (_SMALL if task == "pretrain_32" else {})
        if self.toy:
            changes = changes | _TOY | (_TOY_EPISODE if few_shot else {})
        return cil_jax.load_config("cecplus/cifar100" if few_shot else "uahr/cifar100", changes)

    def images(self, task: str) -> tuple[np.ndarray, np.ndarray]:
        """Images and labels: the base session, or a phase with its replay memory."""
        if task.startswith("uahr"):
            labels = np.r_[np.arange(1700) % NEW_COLUMNS + OLD_COLUMNS, np.arange(20 * OLD_COLUMNS) % OLD_COLUMNS]
        else:
            labels = np.arange(600 if self.toy else 30_000) % BASE_CLASSES
        return np.random.default_rng(0).integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8), labels


WORKLOADS = {
    "cpu": Workload(steps=2, small_steps=6, batches=1, small_batches=8, episodes=200, encoded_episodes=1, turns=3),
    "gpu": Workload(
        steps=60,
        small_steps=100,
        batches=20,
        small_batches=40,
        episodes=1000,
        encoded_episodes=8,
        turns=3,
        start_together=True,
    ),
    "toy": Workload(
        steps=2, small_steps=2, batches=2, small_batches=2, episodes=2, encoded_episodes=1, turns=1, toy=True
    ),
}


def arrival(first_phase: bool = False) -> np.ndarray:
    """The phase in which each column came, or -1. In a first phase, every seen column is new."""
    columns = np.arange(COLUMNS)
    phases = np.maximum(columns // NEW_COLUMNS - 1, 0) * (not first_phase)
    return np.where(columns < OLD_COLUMNS + NEW_COLUMNS, phases, -1).astype(np.int32)


def photo_folders(workload: Workload, name: str) -> Iterator[Path]:
    """A folder of two classes of new photos for each turn, inside the benchmark's cache."""
    folders = [cache_dir() / "photos" / name / str(turn) for turn in range(1 + workload.turns)]
    for folder in folders:
        for label in ("first", "second"):
            photos.write(folder / label, PHOTOS // 2)
    return iter(folders)
