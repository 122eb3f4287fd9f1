"""Scores of the few-shot setting, as percentages."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


def session_scores(
    predicted: Int[np.ndarray, "n"], true: Int[np.ndarray, "n"], base_classes: int
) -> dict[str, float | None]:
    """Accuracy on all test images, on those of base and of new classes, and the harmonic mean of those two.

    Every prediction is among all the classes seen. The base session has no new classes, so its last two are None.
    """
    right, is_new = 100.0 * (predicted == true), true >= base_classes
    base = float(right[~is_new].mean())
    new = float(right[is_new].mean()) if is_new.any() else None
    harmonic = 2 * base * new / (base + new) if new else new
    return {"accuracy": float(right.mean()), "base": base, "new": new, "harmonic": harmonic}


def run_scores(accuracies: Sequence[float]) -> dict[str, float]:
    """The last session's accuracy, the mean over sessions, and the fall from the first to the last."""
    return {
        "last_accuracy": accuracies[-1],
        "average_accuracy": float(np.mean(accuracies)),
        "performance_drop": accuracies[0] - accuracies[-1],
    }
