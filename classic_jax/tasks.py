"""The ordinary class-incremental protocol: a first task and increments, each with all the images of its classes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int
from ml_collections import ConfigDict

from cil_jax.core.errors import InputError
from cil_jax.core.layout import Layout
from cil_jax.core.options import Reader, option, options
from cil_jax.data.feeds import Samples
from cil_jax.data.held_out import held_out
from cil_jax.data.sources import DataOptions, load_dataset
from cil_jax.engine.benchmark import COMMON_OPTIONS, Record, Scorer
from cil_jax.parts.heads import best_class
from cil_jax.parts.memory import replayed
from cil_jax.parts.method import History, Method, Setup, Spec, Stage, State
from cil_jax.parts.prototypes import ClassifierOptions, ScaleOptions
from classic_jax import metrics, published, training
from classic_jax.training import SharedMemoryOptions


@options("data")
class TaskOptions:
    """The classic protocol."""

    base_classes: int = option(10, "Classes of the first task", low=1)
    increment: int = option(10, "Classes of each later task. The last takes what is left", low=1)
    order: int | None = option(1993, "The seed of the class order, as in PyCIL. Unset, the data set's own order")
    evaluate_on: str = option(
        "test",
        "`held_out` is for choosing settings: each class's last fifth of training images is scored",
        choices=("test", "held_out"),
    )


def class_order(classes: int, seed: int | None) -> Int[np.ndarray, "classes"]:
    """The data set's label of each output column. PyCIL draws it from NumPy's legacy generator, which never changes."""
    return np.arange(classes) if seed is None else np.random.RandomState(seed).permutation(classes)


def task_columns(classes: int, first: int, increment: int) -> list[range]:
    """The output columns that each task adds."""
    if first > classes:
        raise InputError(f"data.base_classes is {first}, but there are only {classes} classes")
    return [range(*ends) for ends in pairwise([0, *range(first, classes, increment), classes])]


class Tasks:
    """Output columns follow the class order. Each task is tested on every test image of the classes seen so far."""

    options = (
        *COMMON_OPTIONS,
        TaskOptions,
        SharedMemoryOptions,
        training.TrainOptions,
        ScaleOptions,
        ClassifierOptions,
    )
    regime = staticmethod(training.regime)
    decide = staticmethod(best_class)

    def __init__(self, config: ConfigDict) -> None:
        self.read = Reader(config)
        dataset, data = load_dataset(self.read(DataOptions)), self.read(TaskOptions)
        self.sources, classes = {"images": dataset.fingerprint()}, len(dataset.class_names)
        if data.evaluate_on == "held_out":
            dataset = held_out(dataset, classes)
        self._split, order = data.evaluate_on, class_order(classes, data.order)
        self.class_names = [dataset.class_names[label] for label in order]
        self.images, self.training_images = dataset.test.images, dataset.train.images
        column_of = np.argsort(order)
        self._train_labels, self._test_labels = column_of[dataset.train.labels], column_of[dataset.test.labels]
        for split, labels in (("training", self._train_labels), ("test", self._test_labels)):
            if not (counts := np.bincount(labels, minlength=classes)).all():
                raise InputError(f"class {self.class_names[counts.argmin()]!r} has no {split} images")

        # A reader of its own: the memory's size is part of a run's identity only if its method keeps one.
        self._memory = Reader(config)(SharedMemoryOptions)
        if self._memory.total and self._memory.total < classes:
            raise InputError(f"memory.total is {self._memory.total}, less than one for each of the {classes} classes")

        self._columns = task_columns(classes, data.base_classes, data.increment)
        self._rows = [np.flatnonzero(np.isin(self._train_labels, columns)) for columns in self._columns]
        smallest = int(np.bincount(self._train_labels[self._rows[0]]).min())
        most_new = max(map(len, self._columns[1:]), default=1)
        self.spec = Spec(classes, len(self._columns), data.base_classes, most_new, smallest)
        self.fingerprint = dataset.fingerprint(order, *self._rows)
        ordering = "its own class order" if data.order is None else f"class order {data.order}"
        self.layout = replace(self.presentation(config), data=f"{dataset.description}, {ordering}")

    @classmethod
    def begun_in_format_3(cls, config: ConfigDict) -> tuple["Tasks", str]:
        """The setting is newer than that format, so a workdir that claims both is damaged."""
        raise InputError("the workdir's manifest is damaged: no run of the setting classic has checkpoint format 3")

    @property
    def truth(self) -> Bool[np.ndarray, "n classes"]:
        """Each test image's one label."""
        return self._test_labels[:, None] == np.arange(self.spec.classes)

    @staticmethod
    def presentation(config: ConfigDict) -> Layout:
        """With PyCIL's curve, if the tasks are the same."""
        data = config.data
        curves = published.ACCURACY.get((data.name, data.base_classes, data.increment, data.order), {})
        return Layout(
            "Task",
            "",
            {"accuracy": "Accuracy", "old": "Old", "new": "New"},
            {"last_accuracy": "Last task", "average_accuracy": "Average incremental", "forgetting": "Forgetting"},
            {name: dict(enumerate(curve)) for name, curve in curves.items() if data.evaluate_on == "test"},
            published.CAVEAT,
            matrix="accuracy_by_task",
            trade_off=("new", "old"),
            over_stages={"Forgetting": metrics.forgetting_of},
        )

    @staticmethod
    def wrapped(method: Method, setup: Setup) -> Method:
        """This setting adds nothing to a method."""
        return method

    def stage(self, index: int, state: State | None = None, history: History | None = None) -> Stage:
        """The task's images, and then the exemplars of the state's memory or, with a `history`, all earlier images."""
        rows, labels, room = self._rows[index], self._train_labels, 0
        if index and history:
            rows, room = np.concatenate(self._rows[index::-1]), len(labels)
        elif index:
            room = max(map(len, self._rows[1:]))  # Every later task is padded to one size.
            if state and state.memory and state.memory.rows.size:
                shown = [(earlier, labels[earlier]) for earlier in self._rows[:index]]
                exemplars, _ = replayed(state.memory, self._memory.quota(self._columns[index].start), shown)
                rows, room = np.concatenate([rows, exemplars]), room + self._most_exemplars()
        return Stage(index, self._columns[index], Samples.gather(self.training_images, rows, labels[rows], room))

    def evaluate(self, index: int, scorer: Scorer, state: State, unwrapped: Scorer | None = None) -> Record:
        """The task's sizes and scores. Its `accuracy_by_task` is a row of the accuracy matrix."""
        seen = self._columns[index].stop
        rows = np.flatnonzero(self._test_labels < seen)
        scores = metrics.task_scores(scorer(rows).argmax(1), self._test_labels[rows], self._columns[: index + 1])
        return {"classes": seen, "train_size": len(self._rows[index]), "test_size": len(rows), **scores}

    def summarise(self, stages: Sequence[Record]) -> Record:
        """The last accuracy, its mean over all the tasks with the first, and forgetting."""
        accuracies = [record["accuracy"] for record in stages]
        return {
            "split": self._split,
            "last_accuracy": accuracies[-1],
            "average_accuracy": float(np.mean(accuracies)),
            "forgetting": metrics.forgetting_of(stages),
        }

    def _most_exemplars(self) -> int:
        most = max(columns.start * self._memory.quota(columns.start) for columns in self._columns[1:])
        return min(most, len(self._train_labels))
