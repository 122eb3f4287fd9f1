"""The prediction of `tree`, for itself and around any other method."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.networks.encoder import Features
from cil_jax.parts import Method, Predictor, Setup, Stage, State
from cil_jax.parts.heads import Logits
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.readout import Readout, choose_parents


@options("tree")
class PredictionOptions:
    """For `tree`, and for `tree.predict`."""

    kinship: float = option(1.1, "The kinship that a parent needs")
    scale: float = option(12.0, "The factor on cosines in prediction", low=0.01)


@options("tree")
class WrapperOptions:
    """For every other method."""

    predict: bool = option(False, "Give the method the prediction of `tree`, and report both scores")


def tree_predictor(setup: Setup) -> Predictor:
    """Class means and parents, found again after every phase, and one path through them."""
    options, classes, width = setup.options(PredictionOptions), setup.spec.classes, setup.encoder.width

    def init(state: State) -> State:
        return replace(state, parents=jnp.full(classes, NO_PARENT, jnp.int32), tree=Readout.empty(classes, width))

    def update(state: State, stage: Stage, features: Features) -> State:
        readout = state.tree.updated(features, stage.train.labels, state.arrival)
        parents = choose_parents(readout.kinship(state.arrival), state.parents, options.kinship)
        return replace(state, tree=readout, parents=parents)

    def scores(state: State, features: Features) -> Logits:
        return state.tree.logits(features, state.arrival, state.parents, options.scale)

    return Predictor(init, update, scores)


def with_tree(method: Method, setup: Setup) -> Method:
    """If `tree.predict` is set, the method with its training unchanged, and with the tree's parents and prediction."""
    if setup.name == "tree" or not setup.options(WrapperOptions).predict:
        return method
    predictor = tree_predictor(replace(setup, encoder=method.encoder))

    def init(key: PRNGKeyArray) -> State:
        return predictor.init(method.init(key))

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        learned = yield from method.learn(state, stage, key)
        features = yield method.encoder.job("tree-features", learned.encoder, stage.train)
        return predictor.update(replace(learned, parents=state.parents), stage, features)

    return replace(method, init=init, learn=learn, scores=predictor.scores, unwrapped_scores=method.scores)
