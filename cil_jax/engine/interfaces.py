"""What a method and a benchmark each give the runner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.job import Jobs
from cil_jax.core.layout import Layout
from cil_jax.data.dataset import HostImages
from cil_jax.data.feeds import Samples
from cil_jax.networks.encoder import Encoder, Features, Variables

Record = dict[str, Any]


class Scorer(Protocol):
    """From rows of the evaluation images to the scores of the stage's state, or of another with its encoder."""

    def __call__(self, rows: Int[np.ndarray, "n"], state: Any = ...) -> Float[np.ndarray, "n classes"]: ...


@dataclass(frozen=True)
class Spec:
    """The sizes that a method needs to shape its state.

    Attributes:
        classes: Output columns, for all stages together.
        stages: Sessions or phases in the whole benchmark.
        base_classes: Classes of the first stage.
        most_new_classes: The most classes that any later stage adds.
        smallest_base_class: Training images of the first stage's smallest class.
        open_ended: The stages come from `cil learn`. The sizes are capacities, and the first stage may be tiny.
    """

    classes: int
    stages: int
    base_classes: int
    most_new_classes: int
    smallest_base_class: int
    open_ended: bool = False


@dataclass(frozen=True)
class Stage:
    """All that a method sees of one session or phase.

    Attributes:
        classes: The output columns that this stage adds. Earlier stages had those below them.
        train: The stage's own samples, then any that the method's replay memory names.
        validation: Held-out samples of the stage's own classes, where the benchmark has them.
        revised: Earlier columns of which the stage brings more images. No benchmark does, but `cil learn` may.
        implied: Only for a method with a complete `history`: all the seen columns that each label stands for.
    """

    index: int
    classes: range
    train: Samples
    validation: Samples | None = None
    revised: tuple[int, ...] = ()
    implied: Bool[np.ndarray, "classes classes"] | None = None

    @property
    def own(self) -> Samples:
        """`train`, counting only the stage's own samples. With revised classes, whose exemplars count too, all."""
        if self.revised:
            return self.train
        return replace(self.train, count=np.int32(np.count_nonzero(self.train.labels >= self.classes.start)))


class State(Protocol):
    """An immutable pytree of arrays: everything that a method keeps from one stage to the next."""

    @property
    def encoder(self) -> Variables:
        """The encoder's weights. While these stay the same arrays, test images are not encoded again."""


class Method(Protocol):
    """Pure functions over a `State`. The constructor checks the config and raises `InputError`.

    An upper bound on IIRC may have the class attribute `history`. Each stage then brings all earlier images too, with
    the labels that they came with (`incomplete`) or with all that have been seen (`complete`).
    """

    encoder: Encoder

    def __init__(self, config: ConfigDict, spec: Spec) -> None: ...

    def init(self, key: PRNGKeyArray) -> State:
        """The state before the first stage."""

    def learn(self, state: Any, stage: Stage, key: PRNGKeyArray) -> Jobs[Any]:
        """Yield the stage's jobs and return the next state. On resuming it is run again from the top."""

    def scores(self, state: Any, features: Features) -> Float[Array, "n classes"]:
        """A score for every column, and minus infinity for classes not yet seen."""


class Benchmark(Protocol):
    """A setting's protocol. The constructor reads and checks the data, and raises `InputError`.

    Attributes:
        class_names: The name of each output column.
        images: The evaluation images, which a `Scorer` indexes.
        truth: Every label of each evaluation image.
        training_images: What the rows of a replay memory index.
        fingerprint: A hash of the data and its splits.
        sources: Hashes of the `images` and of any `hierarchy`. No draw or class order changes them.
    """

    spec: Spec
    class_names: Sequence[str]
    images: HostImages
    truth: Bool[np.ndarray, "n classes"]
    training_images: HostImages
    fingerprint: str
    sources: dict[str, str]
    layout: Layout

    def __init__(self, config: ConfigDict) -> None: ...

    @classmethod
    def begun_in_format_3(cls, config: ConfigDict) -> tuple["Benchmark", str]:
        """The benchmark with the classes and order that it had up to checkpoint format 3, and its fingerprint then."""

    @staticmethod
    def presentation(config: ConfigDict) -> Layout:
        """`layout` without its line on the data, which need not be at hand."""

    @staticmethod
    def decide(scores: Float[Array, "n classes"]) -> tuple[Bool[Array, "n classes"], Float[Array, "n classes"]]:
        """Which labels a method's scores predict, and each label's probability."""

    def stage(self, index: int, state: Any) -> Stage:
        """What the method may see at this stage."""

    def evaluate(self, index: int, scorer: Scorer, state: Any) -> Record:
        """The stage's entry in `results.json`."""

    def summarise(self, stages: Sequence[Record]) -> Record:
        """Figures for the run as a whole."""
