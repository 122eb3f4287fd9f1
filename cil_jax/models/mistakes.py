"""Counting a model's mistakes on images whose classes are known."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cil_jax.core.types import Json

_BINS = 15


class Outcome(NamedTuple):
    """One image.

    Attributes:
        right: Whether `label` is among those predicted, so a poodle that is called a dog and a poodle is a right dog.
        predicted: The finest label that was, or an empty text.
        score: That of `predicted`.
    """

    path: str
    label: str
    right: bool
    predicted: str
    score: float

    @classmethod
    def of(cls, path: str, label: str, entry: Json) -> "Outcome":
        """From an entry of `predict`."""
        labels, scores = entry["labels"] or [""], entry["scores"] or [0.0]
        return cls(path, label, label in labels, labels[-1], scores[-1])

    def as_json(self) -> Json:
        """For a list of wrong ones."""
        return {"path": self.path, "label": self.label, "predicted": self.predicted, "score": self.score}


def accuracy(outcomes: Sequence[Outcome]) -> float | None:
    """In per cent, if there are any."""
    return 100 * sum(outcome.right for outcome in outcomes) / len(outcomes) if outcomes else None


def by_class(outcomes: Sequence[Outcome]) -> dict[str, Json]:
    """Each class's `images` and `accuracy`."""
    images = Counter(outcome.label for outcome in outcomes)
    right = Counter(outcome.label for outcome in outcomes if outcome.right)
    return {name: {"images": count, "accuracy": 100 * right[name] / count} for name, count in sorted(images.items())}


def confusions(outcomes: Sequence[Outcome]) -> list[Json]:
    """How many `images` of each `label` were `predicted` as each other class, the most first."""
    pairs = Counter(sorted((outcome.label, outcome.predicted) for outcome in outcomes if not outcome.right))
    return [{"label": label, "predicted": other, "images": count} for (label, other), count in pairs.most_common()]


def surest_wrong(outcomes: Sequence[Outcome]) -> list[Json]:
    """The wrong ones, from the highest score down."""
    wrong = sorted((outcome for outcome in outcomes if not outcome.right), key=lambda outcome: -outcome.score)
    return [outcome.as_json() for outcome in wrong]


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """The mean gap between score and accuracy, over 15 equal ranges of the score (Guo et al., 2017)."""
    scores = np.array([outcome.score for outcome in outcomes])
    gaps = scores - [outcome.right for outcome in outcomes]
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, gaps)).sum() / len(outcomes))
