"""What a method is, what it is made from, and what it sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import Reader
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Samples
from cil_jax.networks.encoder import Encoder, Features, Variables
from cil_jax.parts.heads import HeadParams, Logits
from cil_jax.parts.memory import Memory
from cil_jax.parts.whitening import Whitening

if TYPE_CHECKING:
    from cil_jax.parts.trainer import Regime

History = Literal["incomplete", "complete"]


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
        index: From 0.
        classes: The output columns that this stage adds. Earlier stages had those below them.
        train: The stage's own samples, then any that the method's replay memory names. Its `labels` are columns, and
            -1 for the padding at the end.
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


@struct.dataclass
class State:
    """Everything that a method keeps from one stage to the next. `state.replace(...)` gives a changed copy.

    Each array has its final shape from the start. A method leaves the fields that it has no use for at None.

    Attributes:
        encoder: The encoder's variables. While these stay the same arrays, test images are not encoded again.
        head: The weights of a trained head.
        arrival: The stage in which each column was added, or -1.
        memory: The exemplars that the benchmark adds to the next stage's samples.
        parents: Each column's inferred parent, or -1. A hierarchical benchmark scores them.
        sums, counts: Each class's sum of features, and its number of images.
        means: Each class's mean exemplar.
        whitening: Where there is one, every feature passes through it first.
        tree: The readout of the method `tree`.
        module: Any other arrays, such as those of a method of your own.
    """

    encoder: Variables
    head: HeadParams = None
    arrival: Int[Array, "classes"] = None  # type: ignore[assignment]
    memory: Memory | None = None
    parents: Int[Array, "classes"] = None  # type: ignore[assignment]
    sums: Float[Array, "classes features"] = None  # type: ignore[assignment]
    counts: Float[Array, "classes"] = None  # type: ignore[assignment]
    means: Float[Array, "classes features"] = None  # type: ignore[assignment]
    whitening: Whitening | None = None
    tree: PyTree = None
    module: PyTree = None


Learn = Callable[[State, Stage, PRNGKeyArray], Jobs[State]]
Scores = Callable[[State, Features], Logits]


@dataclass(frozen=True)
class Method:
    """Three pure functions and an encoder. `dataclasses.replace` swaps any of them.

    Attributes:
        init: `key -> state`, before the first stage.
        learn: `(state, stage, key)`, a generator that yields jobs, is sent their results, and returns the next state.
            On resuming it runs again from the top.
        scores: `(state, features) -> logits`, with minus infinity for the classes not yet seen.
        history: For an upper bound. Each stage then brings all earlier images too, with the labels that they came with
            (`incomplete`) or with all that have been seen (`complete`).
        unwrapped_scores: Where a wrapper has replaced `scores`, the method's own, which are reported beside them.
        spaces: For a report's t-SNE: `(state, features)` to the features and the prototypes, by the name of each space
            in which they meet.
        keeps_rows: A new model of `cil learn` keeps a row for each image, and fits `fit_discriminant` to all of them in
            place of calling `learn`. For a frozen encoder.
        find_parents: For such a model with a hierarchy: `(features, labels, arrivals, stated) -> parents`, in NumPy.
    """

    encoder: Encoder
    init: Callable[[PRNGKeyArray], State]
    learn: Learn
    scores: Scores
    history: History | None = None
    unwrapped_scores: Scores | None = None
    spaces: Callable[[State, Features], dict[str, tuple[Features, Features]]] | None = None
    keeps_rows: bool = False
    find_parents: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Setup:
    """What a method is made from.

    Attributes:
        name: The method's, for errors.
        spec: The benchmark's sizes.
        encoder: That of the config. `encoder.width` is the length of a feature, and
            `features = yield encoder.job(name, state.encoder, stage.train)` encodes a stage's images.
        options: `options(cls)` gives a class of options with the config's values.
        regime: `regime(setup)` says how the setting trains a network on a stage.
    """

    name: str
    spec: Spec
    encoder: Encoder
    options: Reader
    regime: Callable[["Setup"], "Regime"]
