"""EEIL: distillation and herded exemplars, then finetuning on equally many images of every class.

Castro et al. (2018), with the deviations of `cecplus_jax.tuning`. One softmax distils all old classes, where the paper
has one for each session. Its gradient noise and twelvefold augmentation are left out, as in Tao et al. (2020).
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from cecplus_jax.tuning import TemperatureOptions
from cil_jax.core.job import Jobs
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.parts import (
    Columns,
    Method,
    Setup,
    Stage,
    State,
    Trainer,
    labels_and_teacher,
    rehearsal,
    term,
)

_SLOWER = 10


def balanced(labels: Int[np.ndarray, "n"]) -> Int[np.ndarray, "kept"]:
    """The first positions of each class, as many as the smallest has. Exemplars come in the order herded."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != PADDING])]
    return np.concatenate([group[: min(map(len, groups))] for group in groups])


def eeil(options: TemperatureOptions, setup: Setup) -> Method:
    """The head predicts."""
    return rehearsal(setup, temperature=options.temperature, train=_train)


def _train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
    terms, samples = [term(labels_and_teacher)], stage.train
    state = yield from trainer.fit(state, stage, trainer.loss(state, stage, terms))

    # The second part has a tenth of the rate, and distils the first part's network on the new classes too.
    kept, options = balanced(samples.labels), trainer.regime.options
    stage = replace(stage, train=Samples.gather(samples.images, kept, samples.labels[kept], len(samples.labels)))
    trainer = trainer.with_options(options.at_rate(options.learning_rate / _SLOWER))
    all_old = Columns(state.arrival, jnp.int32(stage.index + 1))
    loss = replace(trainer.loss(state, stage, terms), columns=all_old)
    result = yield replace(trainer.job(state, stage, loss), name="balance")
    return trainer.trained(state, loss, result)
