"""CEC+: prototypes and test features refined by attention over base knowledge (KRRM), trained by PIRL."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cecplus_jax import attention, krrm
from cecplus_jax.episodes import Episode, EpisodeFeed, cache_features, shortfall
from cecplus_jax.pirl import MODULES, PirlLoss
from cecplus_jax.pretraining import pretrain
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.data.orders import class_members
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts import (
    Method,
    Objective,
    OptimiserOptions,
    Setup,
    Stage,
    State,
    bind,
    cosine,
    on_prototypes,
    training_job,
)
from cil_jax.parts.binding import in_32_bits
from cil_jax.parts.heads import Logits
from cil_jax.parts.memory import herd
from cil_jax.parts.prototypes import ScaleOptions, prototypes_of, whitened
from cil_jax.parts.training import LossResult


@options("krrm")
class KrrmOptions:
    """The refinement module."""

    form: str = option("layernorm", "Eq. 5, or CEC's block", choices=krrm.FORMS)
    knowledge: str = option("prototypes", "Table III's choices", choices=("prototypes", "trainable", "features"))
    exemplars: int = option(
        5, "Herded features of each base class", low=1, when=lambda own: own.knowledge == "features"
    )


@options("pirl", learning_rate=2e-4, decay_epochs=20, decay_factor=0.5, weight_decay=1e-4)
class PirlOptions(OptimiserOptions):
    """The episodes that train the module."""

    module: str = option("krrm", "`attention` is CEC's module", choices=MODULES)
    episodes: int = option(10_000, "In all. 0 leaves the module untrained")
    episodes_per_epoch: int = option(200, "The unit of the schedule, the log and checkpoints", low=1)
    ways: int = option(25, "An episode's classes", low=1)
    shots: int = option(1, "Support images of each", low=1)
    queries: int = option(15, "Query images of each", low=1)
    views: int = option(2, "Augmented views cached for each image and rotation. 0 uses the plain image", high=64)
    per_class: int | None = option(None, "Draw episodes from only the first so many images of each class")
    rotation: bool = option(True, "Add the rotated classes to each episode")
    top_k: int = option(20, "Hard concepts kept for each query", low=2)
    local_weight: float = option(1.0, "In Eq. 7")
    global_weight: float = option(1.0, "In Eq. 7")


def cecplus(options: KrrmOptions, pirl: PirlOptions, setup: Setup) -> Method:
    """Wang, Zhao and Qian, "Improved Continually Evolved Classifiers for Few-Shot Class-Incremental Learning"."""
    base, has_episodes = setup.spec.base_classes, _check(options, pirl, setup)
    scale = setup.options(ScaleOptions).scale

    def init_module(key: PRNGKeyArray, width: int) -> krrm.Params:
        known = base * (options.exemplars if options.knowledge == "features" else 1)
        return krrm.init(key, width, options.form) | {"knowledge": jnp.zeros((known, width))}

    def train_module(state: State, stage: Stage, features: Features) -> Jobs[krrm.Params]:
        """Build the knowledge and run PIRL (Algorithm 1)."""
        prototypes = knowledge = prototypes_of(state)[:base]
        if options.knowledge == "features":
            picked = herd(features, stage.train.labels, np.arange(base), options.exemplars)
            knowledge = whitened(state, features[picked.ravel()])
        module = state.module | {"knowledge": knowledge}
        if not has_episodes:
            return module

        feed = yield from _episodes(pirl, method.encoder, state, stage.train, features, base)
        weights = {"local_weight": pirl.local_weight, "global_weight": pirl.global_weight}
        loss = PirlLoss(options.form, pirl.module, scale, pirl.top_k, pirl.rotation, **weights)
        objective = Objective(
            bind(_step_loss, loss=in_32_bits(loss), prototypes=prototypes, knowledge=knowledge),
            pirl.optimiser(pirl.episodes, pirl.episodes_per_epoch),
        )
        params = {name: x for name, x in module.items() if name != "knowledge" or options.knowledge == "trainable"}
        job = training_job("pirl", objective, params, None, feed, pirl.episodes_per_epoch)
        result = yield replace(job, unit="episode", convolutional=False)
        return module | result.params

    def refined(state: State, features: Features, prototypes: Features) -> list[Features]:
        return krrm.refine_together(state.module, (features, prototypes), state.module["knowledge"], options.form)

    def similarity(state: State, features: Features, prototypes: Features) -> Logits:
        if pirl.module == "attention":
            return attention.similarity(state.module, prototypes, features, state.counts > 0).T
        return cosine(*refined(state, features, prototypes))

    def spaces(state: State, features: Features) -> dict[str, tuple[Features, Features]]:
        before = whitened(state, features), prototypes_of(state)
        if pirl.module == "attention":  # It has no single space after it: each query makes its own.
            return {"Before refinement": before}
        after = refined(state, *before)
        return {"Before refinement": before, "After refinement": (after[0], after[1])}

    method = on_prototypes(
        setup, pretrain(setup), init_module=init_module, train_module=train_module, similarity=similarity
    )
    return replace(method, spaces=spaces)


def _episodes(
    pirl: PirlOptions, encoder: Encoder, state: State, samples: Samples, features: Features, base: int
) -> Jobs[EpisodeFeed]:
    if pirl.per_class:
        first = class_members(samples.labels, base)[:, : pirl.per_class]
        samples, features = samples.select(first[first != PADDING]), features[first[first != PADDING]]
    table = yield from cache_features(encoder, state.encoder, samples, features, pirl.views, state.whitening)
    return EpisodeFeed(table, class_members(samples.labels, base), pirl.ways, pirl.shots, pirl.queries)


def _step_loss(
    params: krrm.Params, stats: None, episode: Episode, *, loss: PirlLoss, prototypes: Features, knowledge: Features
) -> LossResult:
    """The knowledge is trained if it is among the parameters."""
    total, parts = loss(params, episode, prototypes, params.get("knowledge", knowledge))
    return total, (stats, parts)


def _check(options: KrrmOptions, pirl: PirlOptions, setup: Setup) -> bool:
    """Whether PIRL runs. If the base session cannot fill an episode a benchmark stops, and `cil learn` goes without."""
    spec, images = setup.spec, pirl.shots + pirl.queries
    if pirl.module == "attention" and options.form != "layernorm":
        raise InputError("pirl.module=attention has only the form krrm.form=layernorm")
    if options.knowledge == "features" and options.exemplars > spec.smallest_base_class:
        raise InputError(f"krrm.exemplars must be at most {spec.smallest_base_class}, not {options.exemplars}")
    if pirl.per_class is not None and pirl.per_class < images:
        raise InputError(f"pirl.per_class must be at least {images}, not {pirl.per_class}")
    if setup.encoder.frozen and pirl.views:
        raise InputError("a frozen encoder takes no augmentation, so pirl.views must be 0")
    reason = shortfall(spec, "pirl.ways", pirl.ways, "pirl.shots + pirl.queries", images)
    if pirl.episodes and reason and not spec.open_ended:
        raise InputError(reason)
    return bool(pirl.episodes and not reason)
