"""How a network with a sigmoid for each class is trained on a phase."""

from dataclasses import replace
from functools import partial

from cil_jax.core.job import Job
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Encoder
from cil_jax.parts import LinearHead, Objective, OptimiserOptions, Setup, Stage, training_job
from cil_jax.parts.schedules import SCHEDULES, Plateau
from cil_jax.parts.softening import SofteningOptions
from cil_jax.parts.trainer import Regime
from cil_jax.parts.training import Loss, on_images, require_divisible
from uahr_jax.validation import Validation, follow_plateau


def _on_plateau(own: "TrainOptions") -> bool:
    return own.schedule == "plateau"


@options("train", learning_rate=1.0, decay_epochs=10, nesterov=False, weight_decay=1e-5)
class TrainOptions(OptimiserOptions):
    """A phase's training. The optimiser starts afresh in each."""

    schedule: str = option("plateau", "`plateau` follows in-task validation", choices=(*SCHEDULES, "plateau"))
    epochs: int = option(140, "Of each phase. The first has twice as many", low=1, high=10_000)
    batch_size: int = option(128, "The global batch. The device count must divide it", low=1, high=65_536)
    plateau_threshold: float = option(
        1e-3, "The rise in validation pw-JS, from 0 to 1, that counts as progress", high=1, when=_on_plateau
    )
    max_decays: int | None = option(None, "End a phase once `plateau` has decayed so often", low=1, when=_on_plateau)


@options("train")
class TemperatureOptions:
    """For `icarl_cnn` and `uahr`. The benchmark's own baselines use 1."""

    temperature: float = option(
        2.5, "Divides the teacher's logits and, unless `uahr.loss=paper`, all the network's in the loss", low=0.01
    )


def regime(setup: Setup, **fixed: float) -> Regime:
    """Sigmoids on a linear head. `fixed` values take the place of those under `train`."""
    options, softening = setup.options(TrainOptions, **fixed), setup.options(SofteningOptions).softening
    require_divisible("train.batch_size", options.batch_size)
    return Regime(setup.encoder, LinearHead(), False, options, partial(_job, setup.encoder), softening)


def softmax_regime(setup: Setup, learning_rate: float, weight_decay: float) -> Regime:
    """For a softmax. `plateau` validates a head of sigmoids, so `one_cycle` takes its place."""
    own = regime(setup, learning_rate=learning_rate, weight_decay=weight_decay)
    schedule = "one_cycle" if own.options.schedule == "plateau" else own.options.schedule
    return replace(own, options=replace(own.options, schedule=schedule), exclusive=True)


def _job(encoder: Encoder, options: TrainOptions, stage: Stage, loss: Loss, params: PyTree, stats: PyTree) -> Job:
    per_epoch = stage.train.batches(options.batch_size)
    steps = per_epoch * options.epochs * (1 if stage.index else 2)
    objective = Objective(loss, options.optimiser(steps, per_epoch))
    if _on_plateau(options):
        held_out = encoder.held_feed(stage.validation or stage.own)
        validation = Validation(held_out, options.plateau_threshold, options.decay_epochs, options.max_decays or steps)
        objective = replace(objective, validation=validation)
    job = training_job("train", objective, params, stats, encoder.feed(stage.train, options.batch_size), per_epoch)
    if _on_plateau(options):
        job = replace(job, carry=replace(job.carry, plateau=Plateau()), end_epoch=follow_plateau)
    return replace(on_images(job, options.batch_size, encoder.frozen), shared=stage.index == 0)
