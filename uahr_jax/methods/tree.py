"""Ours: class means, an inferred hierarchy, and one path through it as the prediction."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts import Method, Setup, Stage, State, Trainer, distillation, drift, rehearsal, term
from cil_jax.parts.heads import HeadParams, imprinted, mean_directions
from cil_jax.parts.memory import Memory, MemoryOptions, herding
from cil_jax.parts.rehearsal import with_exemplars, with_new_columns
from uahr_jax import training
from uahr_jax.tree.means import from_means
from uahr_jax.tree.paths import lineage
from uahr_jax.tree.prediction import PredictionOptions, tree_predictor
from uahr_jax.tree.readout import choose_parents
from uahr_jax.tree.softmax import FixedScaleHead, TreeTrainingOptions, tree_softmax

_TEMPERATURE = 2.0


@options("tree")
class TreeOptions:
    """For `tree`."""

    threshold: float | None = option(
        None, "Set, `tree` keeps no exemplars, and this is the containment that a parent needs. For a frozen encoder"
    )


def tree(options: TreeOptions, setup: Setup) -> Method:
    """From class means alone if `tree.threshold` is set, and else from exemplars and one label for each image."""
    if options.threshold is not None:
        return from_means(setup, options.threshold, setup.options(PredictionOptions, kinship=0.0).scale)
    if setup.encoder.frozen:
        return _on_frozen_encoder(setup)
    own = setup.options(TreeTrainingOptions)
    regime = training.softmax_regime(setup, own.learning_rate, own.weight_decay)
    if own.all_groups:
        setup = replace(setup, encoder=setup.encoder.with_all_groups())
    return rehearsal(
        setup,
        head=FixedScaleHead(),
        temperature=_TEMPERATURE,
        train=partial(_train, own, setup.encoder),
        predictor=tree_predictor(setup),
        regime=regime,
    )


def _on_frozen_encoder(setup: Setup) -> Method:
    """Nothing is trained: it only chooses exemplars, and predicts from them."""
    encoder, classes, predictor = setup.encoder, setup.spec.classes, tree_predictor(setup)
    memory = Memory.empty(classes, setup.options(MemoryOptions).per_class)

    def init(key: PRNGKeyArray) -> State:
        head = FixedScaleHead().init(key, encoder.width, classes)  # Unused, but stored models have one.
        return predictor.init(State(encoder.init(key), head, jnp.full(classes, -1, jnp.int32), memory))

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        features = yield encoder.job("features", state.encoder, stage.train)
        state = with_exemplars(with_new_columns(state, stage), stage, herding, features, key)
        return predictor.update(state, stage, features)

    return Method(encoder, init, learn, predictor.scores)


def _train(
    options: TreeTrainingOptions, encoder: Encoder, trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray
) -> Jobs[State]:
    """Train with each new class under its likeliest parent, so that it can claim that parent's exemplars."""
    labels, classes, optimiser = stage.train.labels, len(state.arrival), trainer.regime.options
    accepts, distilled = jnp.eye(classes, dtype=bool), []
    if stage.index:
        features = yield encoder.job("teacher-features", state.encoder, stage.train)
        head, accepts = _nominated(state, features, labels, stage.index)
        state = replace(state, head=head)
        distilled = [term(distillation, options.logit_weight * _TEMPERATURE**2), term(drift, options.feature_weight)]
        optimiser = optimiser.at_rate(options.later_learning_rate)
    counts = np.bincount(labels[labels >= 0], minlength=classes).astype(np.float32)
    loss = trainer.loss(state, stage, [term(tree_softmax, accepts=accepts, counts=counts), *distilled])
    return (yield from trainer.with_options(optimiser).fit(state, stage, loss))


@jax.jit
def _nominated(
    state: State, features: Features, labels: Int[Array, "n"], phase: int
) -> tuple[HeadParams, Bool[Array, "classes classes"]]:
    """The head with the new classes' means imprinted, and the columns that each label accepts."""
    readout, new = state.tree.updated(features, labels, state.arrival), state.arrival == phase
    parents = jnp.where(new, choose_parents(readout.kinship(state.arrival), state.parents, 0), state.parents)
    if (width := len(state.head["kernel"])) < features.shape[1]:  # The head reads the last group's two halves as one.
        features = features[:, -2 * width : -width] + features[:, -width:]
    directions = mean_directions(features, labels, len(new))
    return imprinted(state.head, directions, new, (state.arrival >= 0) & ~new), lineage(parents).T
