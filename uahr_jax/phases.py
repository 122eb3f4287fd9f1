"""The IIRC protocol: phases of superclasses and subclasses, trained with one label and tested with all."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from cil_jax.core import checksums
from cil_jax.core.errors import InputError
from cil_jax.core.options import Reader, option, options
from cil_jax.core.sharing import shared
from cil_jax.data.dataset import HostImages
from cil_jax.data.feeds import Samples
from cil_jax.data.sources import DataOptions, load_dataset
from cil_jax.engine.benchmark import COMMON_OPTIONS, Record, Scorer
from cil_jax.parts.memory import Labelled, MemoryOptions, replayed
from cil_jax.parts.method import History, Spec, Stage, State
from uahr_jax import hierarchy, metrics, presentation, training
from uahr_jax.hierarchy import OrderOptions
from uahr_jax.splits import Splits, cut_to_size
from uahr_jax.tree.prediction import PredictionOptions, WrapperOptions, with_tree
from uahr_jax.tree.softmax import TreeTrainingOptions
from uahr_jax.unmix.first_phase import FirstPhaseOptions


@options("data")
class SplitOptions:
    """The IIRC split."""

    validation_share: float = option(0.1, "Of each class's training images, in each of two validation sets", high=0.49)
    class_size: int | None = option(None, "Cut every class and superclass to so many training images", low=1)
    evaluate_on: str = option("test", "`posttask_valid` is for choosing settings", choices=("test", "posttask_valid"))


class Phases:
    """Output columns follow the class order. A label is predicted when its score is at least 0.

    A method's state may have `memory`, a `Memory` whose images join the next phase, and `parents`, the column that it
    takes for each column's parent (-1 for none), which is scored against the true hierarchy.
    """

    options = (
        *COMMON_OPTIONS,
        OrderOptions,
        SplitOptions,
        training.TrainOptions,
        TreeTrainingOptions,
        FirstPhaseOptions,
        PredictionOptions,
        WrapperOptions,
    )
    regime = staticmethod(training.regime)
    wrapped = staticmethod(with_tree)

    def __init__(self, config: ConfigDict, as_written: bool = False) -> None:
        self.read = Reader(config)
        source, order, data = self.read(DataOptions), self.read(OrderOptions), self.read(SplitOptions)
        dataset = load_dataset(source, as_format_3=as_written)
        self._hierarchy, self._order = hierarchy.load(source, order, dataset, as_written)
        self.sources = {"images": dataset.fingerprint(), "hierarchy": checksums.of_json(self._hierarchy.parents)}
        self._splits = Splits(
            self._hierarchy, dataset.class_names, dataset.train.labels, dataset.test.labels, data.validation_share
        )
        self.class_names = [name for names in self._order for name in names]
        self._columns = [range(*ends) for ends in pairwise(accumulate(map(len, self._order), initial=0))]
        self.training_images, self._per_class = dataset.train.images, self.read(MemoryOptions).per_class
        self._train, self._validation = self._labelled("train"), self._labelled("intask_valid")
        if data.class_size:
            self._train = [cut_to_size(*phase, data.class_size) for phase in self._train]

        self._split = data.evaluate_on
        self._evaluation_rows = np.unique(self._splits.complete(self._split, self.class_names))
        evaluated = dataset.test if self._split == "test" else dataset.train
        self.images = _taken(evaluated.images, self._evaluation_rows)
        self._memberships, self._native_labels = self._splits.memberships(self.class_names), dataset.train.labels
        self.truth = self._memberships[evaluated.labels[self._evaluation_rows]]

        sizes = np.bincount(np.concatenate([labels for _, labels in self._train]), minlength=len(self.class_names))
        needs = {"train": sizes, self._split: self.truth.sum(0)}
        if config.train.schedule == "plateau":
            held_out = np.concatenate([labels for _, labels in self._validation])
            needs["intask_valid"] = np.bincount(held_out, minlength=len(sizes))
        for split, counts in needs.items():
            if not counts.all():
                raise InputError(f"class {self.class_names[counts.argmin()]!r} has no images in the split {split}")

        base, most_new = len(self._order[0]), max(map(len, self._order[1:]), default=1)
        self.spec = Spec(len(sizes), len(self._order), base, most_new, int(sizes[:base].min()))
        self.fingerprint = dataset.fingerprint(*chain(*self._train))
        self._as_listed = dataset.as_listed or dataset
        note = "" if self._split == "test" else ", scored on post-task validation"
        self.layout = replace(self.presentation(config), data=f"{dataset.description}, class order {order.order}{note}")

    presentation = staticmethod(presentation.layout)

    @classmethod
    def begun_in_format_3(cls, config: ConfigDict) -> tuple["Phases", str]:
        """A drawn order then followed the order of the hierarchy file, and a class that it left out was dropped."""
        phases = cls(config, as_written=True)
        return phases, phases._as_listed.fingerprint(*chain(*phases._train))

    @staticmethod
    def decide(scores: Float[Array, "n classes"]) -> tuple[Bool[Array, "n classes"], Float[Array, "n classes"]]:
        """Every label whose logit is at least 0, and the sigmoids."""
        return scores >= 0, jax.nn.sigmoid(scores)

    def stage(self, index: int, state: State | None = None, history: History | None = None) -> Stage:
        """The phase's images with its own labels only, and the exemplars that the state's memory names."""
        if index and history:
            return self._with_history(index, history)
        parts = [self._train[index]]
        if state and (memory := state.memory):
            parts.append(replayed(memory, self._per_class, self._train[:index]))
        # Every phase after the first is padded to one size.
        room = (_largest(self._train[1:]) + self._per_class * self._columns[-1].start) if index else 0
        train = Samples.gather(self.training_images, *_joined(parts), room)
        return Stage(index, self._columns[index], train, self._own_validation(index))

    def evaluate(self, index: int, scorer: Scorer, state: State, unwrapped: Scorer | None = None) -> Record:
        """R_j (Eq. 7) as `pw_js` and each R_jk (Eq. 6) as `pw_js_by_phase`, against every label seen so far."""
        seen = self._columns[index].stop
        rows = np.flatnonzero(self.truth[:, :seen].any(1))
        predicted, true = scorer(rows)[:, :seen] >= 0, self.truth[rows, :seen]
        scores = 100 * metrics.precision_weighted_jaccard(predicted, true)
        record = {
            "classes": seen,
            "train_size": len(self._train[index][0]),
            "test_size": len(rows),
            "pw_js": float(scores.mean()),
            "jaccard": float(100 * metrics.jaccard(predicted, true).mean()),
            "strict_accuracy": float(100 * metrics.strict_accuracy(predicted, true).mean()),
            "pw_js_by_phase": [float(scores[true[:, own].any(1)].mean()) for own in self._columns[: index + 1]],
        }
        if unwrapped:
            by_head = unwrapped(rows)[:, :seen] >= 0
            record["head_pw_js"] = float((100 * metrics.precision_weighted_jaccard(by_head, true)).mean())
        parents = state.parents
        return record if parents is None or not index else record | self._judge_parents(index, np.asarray(parents))

    def summarise(self, stages: Sequence[Record]) -> Record:
        """The last and the average pw-JS, and how many parents were right."""
        scores = [record["pw_js"] for record in stages]
        parents: Record = {key: stages[-1][key] for key in ("head_pw_js", "parent_accuracy") if key in stages[-1]}
        return {"split": self._split, "last_pw_js": scores[-1], "average_pw_js": float(np.mean(scores)), **parents}

    def _labelled(self, split: str) -> list[Labelled]:
        phases = (self._splits.incomplete(split, names) for names in self._order)
        return [(rows, labels + columns.start) for (rows, labels), columns in zip(phases, self._columns, strict=True)]

    def _own_validation(self, index: int) -> Samples:
        room = _largest(self._validation[1:]) if index else 0
        return Samples.gather(self.training_images, *self._validation[index], room)

    def _with_history(self, index: int, history: History) -> Stage:
        """All images so far, the newest first. With complete labels each comes once, under its finest seen class."""
        seen, images = self._columns[index].stop, self.training_images
        train = _joined(self._train[index::-1])
        room, validation_room = (len(_joined(split)[0]) for split in (self._train, self._validation))
        if history == "incomplete":
            return Stage(index, self._columns[index], Samples.gather(images, *train, room), self._own_validation(index))

        # A class comes after its ancestors, so an image's finest is its last.
        finest = (self._memberships[:, :seen] * np.arange(seen)).argmax(1)[self._native_labels]
        rows, held_out = np.unique(train[0]), np.unique(_joined(self._validation[: index + 1])[0])
        lines = [{name, *self._hierarchy.ancestors(name)} for name in self.class_names]
        return Stage(
            index,
            self._columns[index],
            Samples.gather(images, rows, finest[rows], room),
            Samples.gather(images, held_out, finest[held_out], validation_room),
            implied=np.array(
                [[at < seen and name in line for name in self.class_names] for at, line in enumerate(lines)]
            ),
        )

    def _judge_parents(self, index: int, parents: np.ndarray) -> Record:
        """The new classes' parents, and the share right among the data set's own classes since the first phase."""
        names, truth = self.class_names, self._hierarchy.parents
        columns = range(self._columns[0].stop, self._columns[index].stop)
        inferred = {names[column]: names[parents[column]] if parents[column] >= 0 else None for column in columns}
        right = [parent == truth[name] for name, parent in inferred.items() if name in self._hierarchy.leaves]
        return {
            "parents": {name: inferred[name] for name in self._order[index]},
            "true_parents": {name: truth[name] for name in self._order[index]},
            "parent_accuracy": 100 * sum(right) / len(right) if right else None,
        } | ({"last_parents": inferred} if index == self.spec.stages - 1 else {})


@shared
def _taken(images: HostImages, rows: np.ndarray) -> HostImages:
    return images[rows]


def _largest(phases: Sequence[Labelled]) -> int:
    return max(len(rows) for rows, _ in phases)


def _joined(parts: Sequence[Labelled]) -> Labelled:
    rows, labels = zip(*parts, strict=True)
    return np.concatenate(rows), np.concatenate(labels)
