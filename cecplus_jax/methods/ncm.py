"""NCM, which is the few-shot papers' name for LUCIR: features held to the teacher's, and a margin for exemplars.

Hou et al. (2019), with the deviations of `cecplus_jax.tuning`. The head predicts, and there is no balanced finetuning.
The encoder's rate is divided by the weight of the features' loss.
"""

from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.parts import (
    Method,
    Setup,
    Stage,
    State,
    Trainer,
    rehearsal,
)
from cil_jax.parts.lucir import LucirOptions, lucir_terms
from cil_jax.parts.training import with_factors


def ncm(options: LucirOptions, setup: Setup) -> Method:
    """The scale starts at `model.scale`."""

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        # The weight grows with the old classes, and under fixed BatchNorm statistics a fixed rate would diverge.
        weight = options.feature_weight * (stage.classes.start / max(len(stage.classes), 1)) ** 0.5
        loss = trainer.loss(state, stage, lucir_terms(options))
        result = yield with_factors(trainer.job(state, stage, loss), encoder=1 / max(weight, 1))
        return trainer.trained(state, loss, result)

    return rehearsal(setup, hold_old=True, train=train)
