"""What every method does that trains its network on each stage and a replay memory."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.job import Job, Jobs
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features, Variables
from cil_jax.parts.heads import Head, Logits, head_logits, imprinted, mean_directions
from cil_jax.parts.losses import Columns
from cil_jax.parts.memory import Memory
from cil_jax.parts.network import NetworkLoss, Objective, held, supervised
from cil_jax.parts.sgd import Hyper, Loss, Training


@struct.dataclass
class State:
    """The network and its replay memory.

    Attributes:
        arrival: The stage in which each column was added, or -1.
    """

    encoder: Variables
    head: Head
    arrival: Int[Array, "classes"]
    memory: Memory

    def columns(self, stage: Stage) -> Columns:
        """Which columns are old and which new."""
        return Columns(self.arrival, jnp.int32(stage.index))

    @property
    def teacher(self) -> dict[str, Any]:
        """The network, as a loss reads it from `hyper["teacher"]`."""
        return {"encoder": self.encoder, "head": self.head}


class Learner(ABC):
    """A setting's subclass gives the state, the order of a stage's work and the job. A method's gives the objective.

    Attributes:
        objective: The loss against the stage before's network. None trains on the labels alone.
        replays: Keep `memory.per_class` exemplars of each class.
        imprints: Start new columns from their classes' features.
    """

    objective: ClassVar[Objective | None] = None
    replays: ClassVar[bool] = True
    imprints: ClassVar[bool] = False

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.encoder = Encoder.from_config(config)

    def loss(self) -> Loss:
        """The loss of every stage, with a sigmoid for each column."""
        return NetworkLoss(self.encoder, type(self).objective or supervised)

    def blank(self) -> tuple[Int[Array, "classes"], Memory]:
        """A state's `arrival` and `memory` before any class."""
        classes, per_class = self.spec.classes, self.config.memory.per_class if self.replays else 0
        return jnp.full(classes, -1, jnp.int32), Memory.empty(classes, per_class)

    def opened(self, state: Any, stage: Stage) -> Any:
        """The state with the stage's columns marked as new."""
        return replace(state, arrival=state.arrival.at[jnp.asarray(stage.classes, int)].set(stage.index))

    def train(self, state: Any, stage: Stage, key: PRNGKeyArray) -> Jobs[Any]:
        """The state with its network trained on the stage."""
        if stage.index and self.imprints:
            features = yield self.encoder.job("teacher-features", state.encoder, stage.own)
            state = self.imprint(state, stage, features)
        state, _ = yield from self.fit(state, stage, self.values(state, stage) if stage.index else {}, {})
        return state

    def imprint(self, state: Any, stage: Stage, features: Features) -> Any:
        """The state with each new column along its class's mean feature."""
        return replace(state, head=_imprinted(state.head, features, stage.train.labels, state.columns(stage)))

    def values(self, state: Any, stage: Stage) -> Hyper:
        """The objective's own entries of `hyper`, in the stages after the first."""
        return {}

    def fit(self, state: Any, stage: Stage, hyper: Hyper, stats: dict[str, Any], **changes: Any) -> Jobs[Any]:
        """The trained state and the job's last `stats`. The optimiser starts afresh.

        Args:
            hyper: Further entries, and any that replace the usual ones.
            stats: What the loss keeps beside the encoder's statistics.
            changes: Fields of the job to replace.
        """
        usual = {
            "columns": state.columns(stage),
            "teacher": state.teacher if stage.index and type(self).objective else None,
        }
        if stage.revised:
            usual["revised"] = np.isin(np.arange(self.spec.classes), stage.revised)
        if stage.implied is not None:
            usual["implied"] = stage.implied
        params = {"encoder": state.encoder["params"], "head": state.head}
        job = self.job(stage, Training.start(params, stats | {"encoder": state.encoder["batch_stats"]}))
        hyper = job.hyper | usual | hyper | {"sgd": job.hyper["sgd"] | hyper.get("sgd", {})}
        trained = yield replace(job, hyper=hyper, **changes)
        encoder = {"params": trained.params["encoder"], "batch_stats": trained.stats["encoder"]}
        return replace(state, encoder=encoder, head=held(trained.params["head"], hyper)), trained.stats

    @abstractmethod
    def job(self, stage: Stage, start: Training) -> Job:
        """A stage's training, with `sgd` and `temperature` in its `hyper`."""

    def scores(self, state: Any, features: Features) -> Logits:
        """The head's logits."""
        return jnp.where(state.arrival >= 0, head_logits(state.head, features), -jnp.inf)


@jax.jit
def _imprinted(head: Head, features: Features, labels: Int[Array, "n"], columns: Columns) -> Head:
    return imprinted(head, mean_directions(features, labels, len(columns.arrival)), columns.new, columns.old)
