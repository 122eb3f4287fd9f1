"""How the classical methods go through the sessions: by training the whole network on each.

This is the protocol of Tao et al. (2020), whose published rows those methods are. Unlike there, the base session is the
pretraining that all few-shot methods here share, new columns are imprinted from class means, every layer trains,
BatchNorm keeps the base session's statistics, and the last step is kept.
"""

from functools import partial

from cecplus_jax.pretraining import pretrain
from cil_jax.core.job import Job
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Encoder
from cil_jax.parts import CosineHead, Objective, OptimiserOptions, Setup, Stage, training_job
from cil_jax.parts.prototypes import ScaleOptions
from cil_jax.parts.trainer import Regime
from cil_jax.parts.training import Loss, on_images, require_divisible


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


def regime(setup: Setup) -> Regime:
    """A softmax on a cosine head, for a fixed number of steps."""
    options, encoder = setup.options(TuningOptions), setup.encoder
    require_divisible("tuning.batch_size", options.batch_size)
    head = CosineHead(setup.options(ScaleOptions).scale)
    return Regime(
        encoder.with_stored_statistics(), head, True, options, partial(_job, encoder), pretrain=pretrain(setup)
    )


def _job(encoder: Encoder, options: TuningOptions, stage: Stage, loss: Loss, params: PyTree, stats: PyTree) -> Job:
    objective, feed = (
        Objective(loss, options.optimiser(options.steps, 1)),
        encoder.feed(stage.train, options.batch_size),
    )
    job = training_job("train", objective, params, stats, feed, stage.train.batches(options.batch_size))
    return on_images(job, options.batch_size, encoder.frozen)
