"""Training a state's encoder and head on one stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np

from cil_jax.core.job import Job, Jobs
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Encoder, split_variables
from cil_jax.parts.heads import Head
from cil_jax.parts.losses import Columns
from cil_jax.parts.memory import MemoryOptions
from cil_jax.parts.method import Learn, Stage, State
from cil_jax.parts.network_loss import NetworkLoss
from cil_jax.parts.optimisers import OptimiserOptions
from cil_jax.parts.softening import Softening
from cil_jax.parts.terms import Term, cross_entropy, term
from cil_jax.parts.training import Training


@dataclass(frozen=True)
class Regime:
    """How a setting trains a network on a stage, whatever the method.

    Attributes:
        encoder: As it is trained.
        head: For a method that names none.
        exclusive: An image has only one class.
        options: The optimiser's, and whatever else `job` reads.
        job: `(options, stage, loss, params, stats) -> job`.
        pretrain: Given, it trains the encoder in the first stage, and new columns are always imprinted.
        memory: The class of options that says how many exemplars there may be.
    """

    encoder: Encoder
    head: Head
    exclusive: bool
    options: OptimiserOptions
    job: Callable[..., Job]
    softening: Softening = field(default_factory=Softening)
    pretrain: Learn | None = None
    memory: type[MemoryOptions] = MemoryOptions


def columns_of(state: State, stage: Stage) -> Columns:
    """Which columns are old and which new."""
    return Columns(state.arrival, jnp.int32(stage.index))


@dataclass(frozen=True)
class Trainer:
    """What `rehearsal` hands to a method's `train`. The attributes are those of `rehearsal`."""

    regime: Regime
    head: Head
    temperature: float
    hold_old: bool

    def loss(self, state: State, stage: Stage, terms: Sequence[Term] = ()) -> NetworkLoss:
        """The sum of `terms`, with the state as the teacher from the second stage on. With none, the labels alone."""
        regime, classes = self.regime, len(state.arrival)
        teacher = {"encoder": state.encoder, "head": state.head} if stage.index and terms else None
        return NetworkLoss(
            regime.encoder,
            self.head,
            regime.exclusive,
            tuple(terms) or (term(cross_entropy),),
            columns_of(state, stage),
            self.temperature,
            regime.softening,
            teacher,
            hold_old=self.hold_old,
            revised=jnp.asarray(np.isin(np.arange(classes), stage.revised)) if stage.revised else None,
            implied=None if stage.implied is None else jnp.asarray(stage.implied),
        )

    def job(self, state: State, stage: Stage, loss: NetworkLoss, **stats: PyTree) -> Job:
        """Minimising the loss, from the state's weights. `stats` are what it keeps beside the encoder's statistics."""
        params, encoder_stats = split_variables(state.encoder)
        params, stats = {"encoder": params, "head": state.head}, stats | {"encoder": encoder_stats}
        return self.regime.job(self.regime.options, stage, loss, params, stats)

    def trained(self, state: State, loss: NetworkLoss, result: Training) -> State:
        """The state with a job's weights."""
        encoder = {"params": result.params["encoder"], **result.stats["encoder"]}
        return replace(state, encoder=encoder, head=loss.head_in_use(result.params["head"]))

    def fit(self, state: State, stage: Stage, loss: NetworkLoss) -> Jobs[State]:
        """Yield the job, and return the trained state."""
        return self.trained(state, loss, (yield self.job(state, stage, loss)))

    def with_options(self, options: OptimiserOptions) -> "Trainer":
        """With other options than `regime.options`, of the same class."""
        return replace(self, regime=replace(self.regime, options=options))
