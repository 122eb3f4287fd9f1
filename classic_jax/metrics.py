"""Scores of the classic setting, as percentages."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from cil_jax.core.types import Json


def task_scores(predicted: Int[np.ndarray, "n"], true: Int[np.ndarray, "n"], tasks: Sequence[range]) -> Json:
    """Accuracy on all test images, on those of the earlier tasks and of the last, and on each task's.

    Every prediction is among the classes of all these tasks. The first task has no earlier one, so its `old` is None.
    """
    right, is_old = 100.0 * (predicted == true), true < tasks[-1].start
    by_task = [float(right[np.isin(true, classes)].mean()) for classes in tasks]
    old = float(right[is_old].mean()) if is_old.any() else None
    return {"accuracy": float(right.mean()), "old": old, "new": by_task[-1], "accuracy_by_task": by_task}


def forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """How far each earlier task's accuracy has ended below its best, as a mean over those tasks.

    As in PyCIL, the best may be the last, so a task that has improved counts as 0.

    Args:
        matrix: Row j has the accuracy on each of the tasks 0 to j, after training on task j.

    Returns:
        None if there is only one task.
    """
    falls = [max(row[task] for row in matrix[task:]) - matrix[-1][task] for task in range(len(matrix) - 1)]
    return float(np.mean(falls)) if falls else None


def forgetting_of(stages: Sequence[Json]) -> float | None:
    """`forgetting`, from the records of `results.json`."""
    return forgetting([record["accuracy_by_task"] for record in stages])
