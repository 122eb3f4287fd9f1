"""How the classical methods go through the sessions: by training the whole network on each.

This is the protocol of Tao et al. (2020), whose published rows those methods are. Unlike there, the base session is the
pretraining that all few-shot methods here share, new columns are imprinted from class means, every layer trains,
BatchNorm keeps the base session's statistics, and the last step is kept.
"""

import sys
from functools import partial

from cecplus_jax.pretraining import pretrain
from cil_jax.core.job import Job
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.devices import hosts
from cil_jax.networks.encoder import Encoder
from cil_jax.parts import CosineHead, Objective, OptimiserOptions, Setup, Stage, training_job
from cil_jax.parts.prototypes import ScaleOptions
from cil_jax.parts.trainer import Regime
from cil_jax.parts.training import Loss, on_images, require_divisible

_FEWEST_EPOCHS = 10


# Tao et al.'s rate of 0.1 is for the last block and the head alone. On the whole network even 0.01 raises the loss.
@options("tuning", learning_rate=0.003, decay_epochs=60)
class TuningOptions(OptimiserOptions):
    """How a rehearsal method, such as `icarl`, trains on a later session. The schedule counts a step as an epoch."""

    steps: int = option(70, "In each session", low=1, high=100_000)
    batch_size: int = option(128, "The global batch", low=1, high=65_536)


@options("tuning")
class TemperatureOptions:
    """For `icarl` and `eeil`."""

    temperature: float = option(2.0, "Divides the logits in distillation", low=0.01)


def regime(setup: Setup, **fixed: object) -> Regime:
    """A softmax on a cosine head, for a fixed number of steps. `fixed` values replace those under `tuning`."""
    options, encoder = setup.options(TuningOptions, **fixed), setup.encoder
    require_divisible("tuning.batch_size", options.batch_size)
    head = CosineHead(setup.options(ScaleOptions).scale)
    return Regime(
        encoder.with_stored_statistics(), head, True, options, partial(_job, encoder), pretrain=pretrain(setup)
    )


def _job(encoder: Encoder, options: TuningOptions, stage: Stage, loss: Loss, params: PyTree, stats: PyTree) -> Job:
    _warn_if_too_short(options, stage)
    objective = Objective(loss, options.optimiser(options.steps, 1))
    feed = encoder.feed(stage.train, options.batch_size)
    job = training_job("train", objective, params, stats, feed, stage.train.batches(options.batch_size))
    return on_images(job, options.batch_size, encoder.frozen)


def _warn_if_too_short(options: TuningOptions, stage: Stage) -> None:
    """A fixed number of steps suits a few shots, which fit in one batch."""
    epochs = options.steps * options.batch_size / int(stage.train.count)
    if stage.own.count > options.batch_size and epochs < _FEWEST_EPOCHS and hosts.is_first():
        print(
            f"Session {stage.index} has {stage.train.count:,} images, so its {options.steps} steps are only"
            f" {epochs:.1f} epochs. Raise tuning.steps, or for whole classes use the setting classic (see `cil list`)",
            file=sys.stderr,
        )
