"""How the classical methods go through the sessions: by training the whole network on each."""

from dataclasses import replace
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax.baselines.prototypes import require_off
from cecplus_jax.pretraining import Pretraining
from cil_jax.core.config import require_range
from cil_jax.core.job import Job, Jobs
from cil_jax.data.feeds import Samples
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts import learner
from cil_jax.parts.heads import cosine_head
from cil_jax.parts.network import NetworkLoss, supervised
from cil_jax.parts.sgd import Loss, SgdStep, Training, require_batch_size, sgd_hyper


@struct.dataclass
class State(learner.State):
    """With each class's mean exemplar, for a method that predicts by it."""

    means: Any = None


class SessionLearner(learner.Learner):
    """The protocol of Tao et al. (2020), whose published rows these methods are.

    Unlike there, the base session is the pretraining that all few-shot methods here share, new columns are imprinted
    from class means, every layer trains, and BatchNorm keeps the base session's statistics.
    """

    imprints = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_batch_size(config, "tuning.batch_size")
        require_range(config, "tuning.steps", low=1, high=100_000)
        require_range(config, "tuning.temperature", low=0.01)
        require_range(config, "memory.per_class", low=int(self.replays), high=10_000)
        require_off(config, "whiten", "all_groups", "calibration", "bonus")
        super().__init__(config, spec)
        self.pretrain = Pretraining(config, self.encoder)
        self.step = SgdStep.from_config(self.loss(), config, "tuning")

    def loss(self) -> Loss:
        """With the stored BatchNorm statistics."""
        return NetworkLoss(self.encoder.settled, type(self).objective or supervised, exclusive=True)

    def init(self, key: PRNGKeyArray) -> State:
        """The same encoder as plain prototypes start from."""
        head = cosine_head(key, self.encoder.network.width, self.spec.classes, self.config.model.scale)
        return State(self.encoder.init(key), head, *self.blank())

    def learn(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Pretrain or train, then choose exemplars."""
        state = self.opened(state, stage)
        if stage.index:
            state = yield from self.train(state, stage, key)
            if not self.replays:
                return state
        else:
            state = replace(state, encoder=(yield from self.pretrain(state.encoder, stage, key)))
        features = yield self.encoder.job("features", state.encoder, self.remembered(stage))
        return self.remember(state if stage.index else self.imprint(state, stage, features), stage, features)

    def remembered(self, stage: Stage) -> Samples:
        """The samples whose features `remember` needs."""
        return stage.own

    def remember(self, state: State, stage: Stage, features: Features) -> State:
        """The state with the new classes' exemplars."""
        return replace(state, memory=state.memory.herded(features, stage.train, [*stage.revised, *stage.classes]))

    def job(self, stage: Stage, start: Training) -> Job:
        """A fixed number of steps. The schedule counts each as an epoch, because the new images fit in one batch."""
        tuning = self.config.tuning
        return Job(
            "train",
            self.step,
            start,
            self.encoder.feed(stage.train, tuning.batch_size),
            {"sgd": sgd_hyper(tuning, tuning.steps, 1), "temperature": np.float32(tuning.temperature)},
            tuning.steps,
            stage.train.batches(tuning.batch_size),
            items_per_step=tuning.batch_size,
            convolutional=not self.encoder.frozen,
        )
