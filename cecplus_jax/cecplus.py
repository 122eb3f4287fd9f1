"""CEC+: prototypes and test features refined by attention over base knowledge (KRRM), trained by PIRL."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax import attention, krrm
from cecplus_jax.baselines.prototypes import Prototypes, State
from cecplus_jax.episodes import EpisodeFeed, cache_features, shortfall
from cecplus_jax.pirl import MODULES, PirlLoss
from cil_jax.core.config import require_choice, require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Job, Jobs
from cil_jax.data.feeds import PADDING
from cil_jax.data.orders import class_members
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import cosine
from cil_jax.parts.memory import herd
from cil_jax.parts.sgd import SgdStep, Training, sgd_hyper

KNOWLEDGE = ("prototypes", "trainable", "features")


class CecPlus(Prototypes):
    """Wang, Zhao and Qian, "Improved Continually Evolved Classifiers for Few-Shot Class-Incremental Learning"."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        super().__init__(config, spec)
        _check(config, spec)
        self._step = SgdStep.from_config(PirlLoss(config.krrm.form, config.pirl.module), config, "pirl")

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
            picked = herd(features, stage.train.labels, np.arange(base), options.exemplars)
            knowledge = state.whitened(features[picked.ravel()])
        module = state.module | {"knowledge": knowledge}
        if not pirl.episodes or _shortfall(pirl, self.spec):
            return module

        samples = stage.train
        if pirl.per_class:
            first = class_members(samples.labels, base)[:, : pirl.per_class]
            samples, features = samples.select(first[first != PADDING]), features[first[first != PADDING]]
        table = yield from cache_features(self.encoder, state.encoder, samples, features, pirl.views, state.whitening)
        members = class_members(samples.labels, base)
        params = {name: x for name, x in module.items() if name != "knowledge" or options.knowledge == "trainable"}
        hyper = {
            "sgd": sgd_hyper(pirl, pirl.episodes, pirl.episodes_per_epoch),
            "prototypes": prototypes,
            "knowledge": knowledge,
            "scale": np.float32(self.config.model.scale),
            "rotation": np.bool_(pirl.rotation),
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

    def similarity(self, state: State, features: Features, prototypes: Features) -> Float[Array, "n classes"]:
        """The cosine between refined features and refined prototypes."""
        module, form = state.module, self.config.krrm.form
        if self.config.pirl.module == "attention":
            return attention.similarity(module, prototypes, features, state.counts > 0).T
        return cosine(*krrm.refine_together(module, (features, prototypes), module["knowledge"], form))

    def spaces(self, state: State, features: Features) -> dict[str, tuple[Features, Features]]:
        """Before and after refinement. CEC's module has no single space after it: each query makes its own."""
        (before,) = super().spaces(state, features).values()
        if self.config.pirl.module == "attention":
            return {"Before refinement": before}
        after = krrm.refine_together(state.module, before, state.module["knowledge"], self.config.krrm.form)
        return {"Before refinement": before, "After refinement": (after[0], after[1])}


def _check(config: ConfigDict, spec: Spec) -> None:
    pirl = config.pirl
    require_choice(config, "krrm.form", krrm.FORMS)
    require_choice(config, "pirl.module", MODULES)
    if pirl.module == "attention" and config.krrm.form != "layernorm":
        raise InputError("pirl.module=attention has only the form krrm.form=layernorm")
    require_choice(config, "krrm.knowledge", KNOWLEDGE)
    require_range(config, "pirl.episodes", "pirl.local_weight", "pirl.global_weight")
    require_range(config, "pirl.views", high=64)
    require_range(config, "pirl.ways", "pirl.shots", "pirl.queries", "pirl.episodes_per_epoch", low=1)
    require_range(config, "pirl.top_k", low=2)
    if config.krrm.knowledge == "features":
        require_range(config, "krrm.exemplars", low=1, high=spec.smallest_base_class)
    require_range(config, "pirl.per_class", low=pirl.shots + pirl.queries)
    if config.model.frozen and pirl.views:
        raise InputError("a frozen encoder takes no augmentation, so pirl.views must be 0")
    if pirl.episodes and not spec.open_ended and (reason := _shortfall(pirl, spec)):
        raise InputError(reason)


def _shortfall(pirl: ConfigDict, spec: Spec) -> str | None:
    """Why the base session cannot fill an episode. A benchmark then stops, and `cil learn` leaves KRRM untrained."""
    return shortfall(spec, "pirl.ways", pirl.ways, "pirl.shots + pirl.queries", pirl.shots + pirl.queries)
