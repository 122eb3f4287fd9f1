"""The few-shot protocol: a large base session, then small sessions of new classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool
from ml_collections import ConfigDict

from cecplus_jax import metrics, published, splits, tuning
from cecplus_jax.pretraining import PretrainingOptions, TurnOptions
from cil_jax.core.errors import InputError
from cil_jax.core.layout import Layout
from cil_jax.core.options import Reader, option, options
from cil_jax.data.feeds import Samples
from cil_jax.data.held_out import held_out
from cil_jax.data.sources import DataOptions, load_dataset
from cil_jax.engine.benchmark import COMMON_OPTIONS, Record, Scorer
from cil_jax.parts.heads import best_class
from cil_jax.parts.memory import MemoryOptions, replayed
from cil_jax.parts.method import History, Method, Setup, Spec, Stage, State
from cil_jax.parts.prototypes import ClassifierOptions, ScaleOptions


@options("data")
class SessionOptions:
    """The few-shot protocol."""

    base_classes: int = option(60, "Classes of the base session", low=1)
    ways: int = option(5, "Classes of each later session", low=1)
    shots: int = option(5, "Images of each of those", low=1)
    draw: int | None = option(None, "A seed for a random draw of shots, in place of the standard split files")
    evaluate_on: str = option(
        "test",
        "`held_out` is for choosing settings: up to a third of the base classes stand in for new ones, and each"
        " class's last fifth of training images is scored",
        choices=("test", "held_out"),
    )


class Sessions:
    """Sessions in label order. Each is tested on every test image of the classes seen so far."""

    options = (
        *COMMON_OPTIONS,
        SessionOptions,
        ScaleOptions,
        PretrainingOptions,
        TurnOptions,
        ClassifierOptions,
        tuning.TuningOptions,
    )
    regime = staticmethod(tuning.regime)
    decide = staticmethod(best_class)

    def __init__(self, config: ConfigDict, as_format_3: bool = False) -> None:
        self.read = Reader(config)
        source, data = self.read(DataOptions), self.read(SessionOptions)
        dataset = load_dataset(source, as_format_3)
        self.sources = {"images": dataset.fingerprint()}
        base, draw, self._split = data.base_classes, data.draw, data.evaluate_on
        if self._split == "held_out":
            dataset, base, draw = held_out(dataset, base), base - _stand_ins(base, data.ways), draw or 0
        self._config, self._train, self._test = config, dataset.train, dataset.test
        self._classes = _session_classes(len(dataset.class_names), base, data.ways)
        if draw is None and (source.splits or not source.is_own):
            self._rows = splits.read(source.name, source.splits, self._train, self._classes, data.shots)
        else:
            self._rows = splits.draw(self._train.labels, self._classes, data.shots, draw or 0)

        smallest = int(np.bincount(self._train.labels[self._rows[0]]).min())
        self.spec = Spec(len(dataset.class_names), len(self._classes), base, data.ways, smallest)
        self.class_names = dataset.class_names
        self.images, self.training_images = self._test.images, self._train.images
        self.fingerprint = dataset.fingerprint(*self._rows)
        self.layout = replace(self.presentation(config), data=dataset.description)
        self._as_listed = dataset.as_listed or dataset

    @classmethod
    def begun_in_format_3(cls, config: ConfigDict) -> tuple["Sessions", str]:
        """Class folders were then sorted as text, and a published set's files were known by name alone."""
        sessions = cls(config, as_format_3=True)
        return sessions, sessions._as_listed.fingerprint(*sessions._rows)

    @property
    def truth(self) -> Bool[np.ndarray, "n classes"]:
        """Each test image's one label."""
        return self._test.labels[:, None] == np.arange(self.spec.classes)

    @staticmethod
    def presentation(config: ConfigDict) -> Layout:
        """With the paper's curves, if the sessions are the paper's."""
        data = config.data
        curves = published.ACCURACY.get((data.name, data.base_classes, data.ways, data.shots), {})
        return Layout(
            "Session",
            "",
            {"accuracy": "Accuracy", "base": "Base", "new": "New", "harmonic": "Harmonic"},
            {"last_accuracy": "Last session", "average_accuracy": "Average", "performance_drop": "Performance drop"},
            {name: dict(enumerate(curve)) for name, curve in curves.items() if data.evaluate_on == "test"},
            published.CAVEAT,
            recipes={f"cecplus/{name}": curves["CEC+"][-1] for (name, *_), curves in published.ACCURACY.items()},
            trade_off=("base", "new"),
        )

    @staticmethod
    def wrapped(method: Method, setup: Setup) -> Method:
        """This setting adds nothing to a method."""
        return method

    def stage(self, index: int, state: State | None = None, history: History | None = None) -> Stage:
        """The session's own training images, and the exemplars of a state that has a `memory`."""
        if history:
            raise InputError("a few-shot method is not given the images of earlier sessions, so it has no `history`")
        rows, labels, room = self._rows[index], self._train.labels, 0
        if index and state and (memory := state.memory):
            shown = [(earlier, labels[earlier]) for earlier in self._rows[:index]]
            room = len(rows) + memory.rows.size  # The same in every session.
            rows = np.concatenate([rows, replayed(memory, Reader(self._config)(MemoryOptions).per_class, shown)[0]])
        return Stage(index, self._classes[index], Samples.gather(self._train.images, rows, labels[rows], room))

    def evaluate(self, index: int, scorer: Scorer, state: State, unwrapped: Scorer | None = None) -> Record:
        """The session's sizes and scores."""
        seen = self._classes[index].stop
        rows = np.flatnonzero(self._test.labels < seen)
        scores = metrics.session_scores(scorer(rows).argmax(1), self._test.labels[rows], self.spec.base_classes)
        return {"classes": seen, "train_size": len(self._rows[index]), "test_size": len(rows), **scores}

    def summarise(self, stages: Sequence[Record]) -> Record:
        """Last and average accuracy, and the performance drop."""
        return {"split": self._split, **metrics.run_scores([record["accuracy"] for record in stages])}


def _stand_ins(base: int, ways: int) -> int:
    """How many base classes stand in for new ones: whole sessions, up to a third."""
    if base < 3 * ways:
        raise InputError(f"data.evaluate_on=held_out needs {3 * ways} base classes, three times data.ways, not {base}")
    return base // 3 // ways * ways


def _session_classes(classes: int, base: int, ways: int) -> list[range]:
    if base >= classes:
        raise InputError(f"data.base_classes is {base}, which leaves none of the {classes} classes to be new")
    if ways > classes - base:
        raise InputError(f"data.ways is {ways}, but only {classes - base} classes follow the {base} base classes")
    if (classes - base) % ways:
        raise InputError(f"data.ways is {ways}, which does not divide the {classes - base} new classes")
    return [range(base), *(range(first, first + ways) for first in range(base, classes, ways))]
