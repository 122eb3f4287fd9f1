"""How a network is trained on a task, and how many old images it may keep."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Job, Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Encoder
from cil_jax.parts import CosineHead, LinearHead, Objective, OptimiserOptions, Setup, Stage, State, training_job
from cil_jax.parts.memory import MemoryOptions
from cil_jax.parts.method import Learn
from cil_jax.parts.optimisers import Optimiser
from cil_jax.parts.prototypes import ScaleOptions, untrained
from cil_jax.parts.schedules import SCHEDULES
from cil_jax.parts.softening import SofteningOptions
from cil_jax.parts.trainer import Regime, Trainer
from cil_jax.parts.training import Loss, on_images, require_divisible


@options("memory")
class SharedMemoryOptions(MemoryOptions):
    """A memory of a fixed size, or one that grows with the classes."""

    total: int | None = option(None, "Exemplars in all, shared equally among the classes seen", low=1, high=1_000_000)
    per_class: int = option(20, "Unless there is a total", high=10_000, when=lambda own: own.total is None)

    def quota(self, classes: int) -> int:
        """Each class's share."""
        return self.per_class if self.total is None else self.total // classes


def _has_milestones(own: "TrainOptions") -> bool:
    return own.schedule == "milestones"


@options("train", nesterov=False, weight_decay=2e-4)
class TrainOptions(OptimiserOptions):
    """A task's training. The optimiser starts afresh in each. The defaults are those of PyCIL's iCaRL."""

    schedule: str = option("milestones", "How the rate changes", choices=(*SCHEDULES, "milestones"))
    decay_factor: float = option(
        0.1, "What `step` and `milestones` multiply it by", high=1, when=lambda o: o.schedule in ("step", "milestones")
    )
    epochs: int = option(170, "Of each later task", low=1, high=10_000)
    milestones: str = option(
        "0.47,0.706", "The shares of those epochs after which the rate decays: 80 and 120 of 170", when=_has_milestones
    )
    first_epochs: int = option(200, "Of the first task", low=1, high=10_000)
    first_milestones: str = option("0.3,0.6,0.85", "The same for it: 60, 120 and 170 of 200", when=_has_milestones)
    first_weight_decay: float = option(5e-4, "In place of `weight_decay`", when=lambda own: own.takes("weight_decay"))
    batch_size: int = option(128, "The global batch. The device count must divide it", low=1, high=65_536)

    def __post_init__(self) -> None:
        super().__post_init__()
        _shares("train.milestones", self.milestones)
        _shares("train.first_milestones", self.first_milestones)

    def for_task(self, index: int, steps_per_epoch: int) -> Optimiser:
        """The optimiser of the first task or of a later one."""
        own = self
        if index == 0:
            own = replace(
                self, epochs=self.first_epochs, milestones=self.first_milestones, weight_decay=self.first_weight_decay
            )
        optimiser = own.optimiser(own.epochs * steps_per_epoch, steps_per_epoch)
        epochs = [max(round(share * own.epochs), 1) for share in _shares("train.milestones", own.milestones)]
        steps = tuple(epoch * steps_per_epoch for epoch in epochs)
        return replace(optimiser, schedule=replace(optimiser.schedule, milestones=steps))


def regime(setup: Setup, **fixed: object) -> Regime:
    """A softmax on a linear head, for a number of epochs. `fixed` values take the place of those under `train`."""
    options, softening = setup.options(TrainOptions, **fixed), setup.options(SofteningOptions).softening
    require_divisible("train.batch_size", options.batch_size)
    job = partial(_job, setup.encoder)
    return Regime(setup.encoder, LinearHead(), True, options, job, softening, memory=SharedMemoryOptions)


def train_first_task(setup: Setup) -> Learn:
    """For `on_prototypes`: training on the first task with a cosine head, which is then dropped."""
    if setup.encoder.frozen:
        return untrained
    first_only = regime(setup, epochs=1, milestones="1", weight_decay=0.0)  # So the later tasks' keys are not read.
    trainer = Trainer(first_only, CosineHead(setup.options(ScaleOptions).scale), temperature=1.0, hold_old=False)

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        classes = len(stage.classes)
        network = State(state.encoder, trainer.head.init(key, setup.encoder.width, classes), jnp.zeros(classes, int))
        network = yield from trainer.fit(network, stage, trainer.loss(network, stage))
        return replace(state, encoder=network.encoder)

    return train_encoder


def _job(encoder: Encoder, options: TrainOptions, stage: Stage, loss: Loss, params: PyTree, stats: PyTree) -> Job:
    per_epoch = stage.train.batches(options.batch_size)
    objective = Objective(loss, options.for_task(stage.index, per_epoch))
    job = training_job("train", objective, params, stats, encoder.feed(stage.train, options.batch_size), per_epoch)
    return replace(on_images(job, options.batch_size, encoder.frozen), shared=stage.index == 0)


def _shares(key: str, text: str) -> list[float]:
    problem = InputError(f"{key} takes shares of the epochs, above 0 and at most 1, as in 0.5,0.75; not {text!r}")
    try:
        shares = [float(part) for part in text.split(",")]
    except ValueError:
        raise problem from None
    if not all(0 < share <= 1 for share in shares):
        raise problem
    return shares
