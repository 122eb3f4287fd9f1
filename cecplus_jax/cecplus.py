"""CEC+: prototypes and test features refined by attention over base knowledge (KRRM), trained by PIRL."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax import krrm
from cecplus_jax.baselines.prototypes import Prototypes, State
from cecplus_jax.episodes import EpisodeFeed, cache_features, class_members
from cecplus_jax.pirl import PirlLoss
from cil_jax.backbones.encoder import Features
from cil_jax.config import require_choice, require_range
from cil_jax.errors import InputError
from cil_jax.interfaces import Spec, Stage
from cil_jax.training.geometry import cosine
from cil_jax.training.job import Job, Jobs
from cil_jax.training.memory import herd
from cil_jax.training.sgd import SgdStep, Training, sgd_hyper

KNOWLEDGE = ("prototypes", "trainable", "features")


class CecPlus(Prototypes):
    """Wang, Zhao and Qian, "Improved Continually Evolved Classifiers for Few-Shot Class-Incremental Learning"."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        super().__init__(config, spec)
        _check(config, spec)
        self._step = SgdStep.from_config(PirlLoss(config.krrm.form), config, "pirl")

    def init(self, key: PRNGKeyArray) -> State:
        """The same encoder as plain prototypes start from, and an untrained KRRM."""
        options, width = self.config.krrm, self.encoder.network.width
        known = self.spec.base_classes * (options.exemplars if options.knowledge == "features" else 1)
        params = krrm.init(jax.random.fold_in(key, 1), width, options.form)
        return replace(super().init(key), module=params | {"knowledge": jnp.zeros((known, width))})

    def train_module(self, state: State, stage: Stage, features: Features) -> Jobs[krrm.Params]:
        """Build the knowledge and run PIRL (Algorithm 1)."""
        options, pirl, base = self.config.krrm, self.config.pirl, len(stage.classes)
        prototypes = knowledge = state.prototypes[:base]
        if options.knowledge == "features":
            knowledge = features[herd(features, stage.train.labels, jnp.arange(base), options.exemplars).ravel()]
        module = state.module | {"knowledge": knowledge}
        if not pirl.episodes:
            return module

        table = yield from cache_features(self.encoder, state.encoder, stage.train, features, pirl.views)
        members = class_members(np.asarray(stage.train.labels), base)
        params = {name: x for name, x in module.items() if name != "knowledge" or options.knowledge == "trainable"}
        hyper = {
            "sgd": sgd_hyper(pirl, pirl.episodes, pirl.episodes_per_epoch),
            "prototypes": prototypes,
            "knowledge": knowledge,
            "scale": np.float32(self.config.model.scale),
            "top_k": np.int32(pirl.top_k),
            "local_weight": np.float32(pirl.local_weight),
            "global_weight": np.float32(pirl.global_weight),
        }
        trained = yield Job(
            "pirl",
            self._step,
            Training.start(params),
            EpisodeFeed(table, members, pirl.ways, pirl.shots, pirl.queries),
            hyper,
            pirl.episodes,
            pirl.episodes_per_epoch,
            unit="episode",
            convolutional=False,
        )
        return module | trained.params

    def similarity(self, state: State, features: Features) -> Float[Array, "n classes"]:
        """The cosine between refined features and refined prototypes."""
        module, form = state.module, self.config.krrm.form
        return cosine(*krrm.refine_together(module, (features, state.prototypes), module["knowledge"], form))


def _check(config: ConfigDict, spec: Spec) -> None:
    pirl = config.pirl
    require_choice(config, "krrm.form", krrm.FORMS)
    require_choice(config, "krrm.knowledge", KNOWLEDGE)
    require_range(config, "pirl.episodes", "pirl.local_weight", "pirl.global_weight")
    require_range(config, "pirl.views", high=64)
    require_range(config, "pirl.ways", "pirl.shots", "pirl.queries", "pirl.episodes_per_epoch", low=1)
    require_range(config, "pirl.top_k", low=2)
    if config.krrm.knowledge == "features":
        require_range(config, "krrm.exemplars", low=1, high=spec.smallest_base_class)
    if pirl.episodes and pirl.ways > spec.base_classes:
        raise InputError(f"pirl.ways is {pirl.ways}, but there are only {spec.base_classes} base classes")
    if pirl.episodes and pirl.shots + pirl.queries > spec.smallest_base_class:
        raise InputError(
            f"pirl.shots + pirl.queries is {pirl.shots + pirl.queries},"
            f" but a base class has only {spec.smallest_base_class} images"
        )
