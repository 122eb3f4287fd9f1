"""What a setting gives the runner."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from cil_jax.core.layout import Layout
from cil_jax.core.options import Reader
from cil_jax.core.types import Json
from cil_jax.data.augment import AugmentationOptions, ResizingOptions
from cil_jax.data.dataset import HostImages
from cil_jax.data.sources import DataOptions
from cil_jax.networks.backbones import ModelOptions
from cil_jax.parts.memory import MemoryOptions
from cil_jax.parts.method import History, Method, Setup, Spec, Stage, State
from cil_jax.parts.softening import SofteningOptions
from cil_jax.parts.trainer import Regime

Record = Json
Scorer = Callable[[Int[np.ndarray, "n"]], Float[np.ndarray, "n classes"]]
"""From rows of the evaluation images to their scores."""

COMMON_OPTIONS = (DataOptions, ModelOptions, ResizingOptions, AugmentationOptions, SofteningOptions, MemoryOptions)


class Benchmark(Protocol):
    """A setting's protocol. The constructor reads and checks the data, and raises `InputError`.

    Attributes:
        options: The classes of the keys that the setting and its methods' shared parts read.
        read: Has the keys that the benchmark itself has read.
        class_names: The name of each output column.
        images: The evaluation images, which a `Scorer` indexes.
        truth: Every label of each evaluation image.
        training_images: What the rows of a replay memory index.
        fingerprint: A hash of the data and its splits.
        sources: Hashes of the `images` and of any `hierarchy`. No draw or class order changes them.
    """

    options: ClassVar[tuple[type, ...]]
    read: Reader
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

    @staticmethod
    def regime(setup: Setup) -> Regime:
        """How a network is trained on one of the setting's stages."""

    @staticmethod
    def wrapped(method: Method, setup: Setup) -> Method:
        """Any method, with whatever the setting's config adds to it."""

    def stage(self, index: int, state: State | None = None, history: History | None = None) -> Stage:
        """What the method may see at this stage."""

    def evaluate(self, index: int, scorer: Scorer, state: State, unwrapped: Scorer | None = None) -> Record:
        """The stage's entry in `results.json`. `unwrapped` scores by the method's `unwrapped_scores`."""

    def summarise(self, stages: Sequence[Record]) -> Record:
        """Figures for the run as a whole."""
