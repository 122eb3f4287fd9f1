"""How a network with a sigmoid for each class goes through the phases."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import numpy as np
from flax import struct
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.job import Job, Jobs
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts import learner
from cil_jax.parts.heads import Head, Logits, linear_head
from cil_jax.parts.sgd import Plateau, SgdStep, Training, require_sizes, sgd_hyper
from uahr_jax.tree.readout import Readout, choose_parents
from uahr_jax.validation import FollowPlateau


@struct.dataclass
class State(learner.State):
    """With what a method knows of the hierarchy.

    Attributes:
        parents: Each column's inferred parent or -1, in methods that infer any.
        tree: With `tree.predict`, what predicts in place of the head.
    """

    parents: Any = None
    tree: Readout | None = None


class PhaseLearner(learner.Learner):
    """Train on the phase and the memory, then choose the new classes' exemplars.

    Attributes:
        herds: Choose them by herding, and not at random.
        tempered: Use `train.temperature`. The benchmark's own baselines use 1.
    """

    herds: ClassVar[bool] = True
    tempered: ClassVar[bool] = False
    always_tree: ClassVar[bool] = False

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_sizes(config)
        require_range(config, "train.temperature", low=0.01)
        require_range(config, "train.plateau_threshold", high=1)
        require_range(config, "train.max_decays", low=1)
        require_range(config, "tree.kinship")
        require_range(config, "tree.scale", low=0.01)
        super().__init__(config, spec)
        self.step = SgdStep.from_config(self.loss(), config, "train", validated=True)

    def init(self, key: PRNGKeyArray) -> State:
        """A random network, no classes and an empty memory."""
        encoder_key, head_key = jax.random.split(key)
        classes, width = self.spec.classes, self.encoder.network.width
        state = State(self.encoder.init(encoder_key), self.head(head_key, width, classes), *self.blank())
        if self.always_tree or self.config.tree.predict:
            return replace(state, parents=state.arrival, tree=Readout.empty(classes, width))
        return state

    def head(self, key: PRNGKeyArray, width: int, classes: int) -> Head:
        """The head's first weights."""
        return linear_head(key, width, classes)

    def learn(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """One phase."""
        before, learned = state.parents, [*stage.revised, *stage.classes]
        state = yield from self.train(self.opened(state, stage), stage, key)
        if self.herds or state.tree:
            features = yield self.encoder.job("features", state.encoder, stage.train if state.tree else stage.own)
        if state.tree:
            tree = state.tree.updated(features, stage.train.labels, state.arrival)
            parents = choose_parents(tree.kinship(state.arrival), before, self.config.tree.kinship)
            state = replace(state, tree=tree, parents=parents)
        if self.herds:
            return replace(state, memory=state.memory.herded(features, stage.train, learned))
        return replace(state, memory=state.memory.drawn(key, stage.train, learned))

    def job(self, stage: Stage, start: Training) -> Job:
        """The first phase has twice the epochs."""
        train = self.config.train
        per_epoch = stage.train.batches(train.batch_size)
        steps = per_epoch * train.epochs * (1 if stage.index else 2)
        hyper = {
            "sgd": sgd_hyper(train, steps, per_epoch),
            "temperature": np.float32(train.temperature if self.tempered else 1),
        }
        if validated := train.schedule == "plateau":
            hyper |= {
                "validation": self.encoder.held_feed(stage.validation or stage.own),
                "max_decays": np.int32(train.max_decays or steps),
                "patience": np.int32(train.decay_epochs),
                "plateau_threshold": np.float32(train.plateau_threshold),
            }
        return Job(
            "train",
            self.step,
            replace(start, plateau=Plateau() if validated else None),
            self.encoder.feed(stage.train, train.batch_size),
            hyper,
            steps,
            per_epoch,
            FollowPlateau(self.encoder) if validated else None,
            items_per_step=train.batch_size,
            convolutional=not self.encoder.frozen,
            shared=stage.index == 0,
        )

    def scores(self, state: State, features: Features) -> Logits:
        """The head's logits, or the tree's."""
        if state.tree:
            return state.tree.logits(features, state.arrival, state.parents, self.config.tree.scale)
        return super().scores(state, features)
