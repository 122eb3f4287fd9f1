"""Methods that go on training a network at every stage, on its images and on a few old ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.networks.encoder import Features
from cil_jax.parts.heads import Head, HeadParams, Logits, imprinted, mean_directions
from cil_jax.parts.losses import Columns
from cil_jax.parts.memory import Memory, MemoryOptions, Selection, herding
from cil_jax.parts.method import Method, Scores, Setup, Stage, State
from cil_jax.parts.terms import Term
from cil_jax.parts.trainer import Regime, Trainer, columns_of

Train = Callable[[Trainer, State, Stage, PRNGKeyArray], Jobs[State]]
Update = Callable[[State, Stage, Features], State]


class Predictor(NamedTuple):
    """What answers in place of the head.

    Attributes:
        init: `state -> state`, with the predictor's own arrays.
        update: `(state, stage, features) -> state` after each stage, from the features of `stage.train`.
        scores: `(state, features) -> logits`.
    """

    init: Callable[[State], State]
    update: Update
    scores: Scores


def imprint_means(state: State, stage: Stage, features: Features) -> State:
    """The state with each new column of its head along its class's mean feature."""
    return replace(state, head=_imprinted(state.head, features, stage.train.labels, columns_of(state, stage)))


def rehearsal(
    setup: Setup,
    *,
    terms: Sequence[Term] = (),
    head: Head | None = None,
    memory: Selection | None = herding,
    temperature: float = 1.0,
    imprint: Update | None = None,
    hold_old: bool = False,
    train: Train | None = None,
    predictor: Predictor | None = None,
    regime: Regime | None = None,
) -> Method:
    """A method that trains on each stage and its exemplars, and then chooses the new classes' exemplars.

    It works in every setting. In the few-shot one, the base session is the pretraining that all methods share.

    Args:
        terms: The loss from the second stage on. The first stage, and with no terms all, train on `cross_entropy`.
        head: By default the setting's: cosine for few shots, and otherwise linear.
        memory: How a class's exemplars are chosen: `herding`, `at_random`, `by_class(...)` or None.
        temperature: Divides the logits in distillation.
        imprint: Sets the new columns before training, as `imprint_means` does.
        hold_old: The old columns are not trained.
        train: `(trainer, state, stage, key)`, a generator that trains in place of `terms` and returns the state.
        predictor: Answers in place of the head.
        regime: In place of `setup.regime(setup)`.

    Example:
        >>> rehearsal(setup, terms=[term(cross_entropy), term(drift, weight=2.0)], memory=at_random)
    """
    require_terms(terms)
    encoder, classes = setup.encoder, setup.spec.classes
    regime = regime or setup.regime(setup)
    trainer = Trainer(regime, head or regime.head, float(temperature), hold_old)
    pretrain, budget = regime.pretrain, setup.options(regime.memory) if memory else MemoryOptions(per_class=0)
    per_class = budget.quota(setup.spec.base_classes)  # No later quota is larger.
    imprint = imprint or (imprint_means if pretrain else None)

    def init(key: PRNGKeyArray) -> State:
        # With pretraining, the encoder starts as that of any other method that shares it.
        encoder_key, head_key = (key, key) if pretrain else jax.random.split(key)
        weights = trainer.head.init(head_key, regime.encoder.width, classes)
        unseen = jnp.full(classes, -1, jnp.int32)
        state = State(encoder.init(encoder_key), weights, unseen, Memory.empty(classes, per_class))
        return predictor.init(state) if predictor else state

    def train_network(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        if stage.index and imprint:
            state = imprint(state, stage, (yield encoder.job("teacher-features", state.encoder, stage.own)))
        if train:
            return (yield from train(trainer, state, stage, key))
        return (yield from trainer.fit(state, stage, trainer.loss(state, stage, terms if stage.index else ())))

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        pretraining = None if stage.index else pretrain
        state = yield from (pretraining or train_network)(with_new_columns(state, stage), stage, key)
        features: Features = jnp.empty((0, 0))
        if pretraining or predictor or (memory and memory.needs_features):
            features = yield encoder.job("features", state.encoder, stage.train if predictor else stage.own)
        if pretraining and imprint:
            state = imprint(state, stage, features)
        if memory:
            state = with_exemplars(state, stage, memory, features, key)
            state = replace(state, memory=state.memory and state.memory.cut_to(budget.quota(stage.classes.stop)))
        return predictor.update(state, stage, features) if predictor else state

    def scores(state: State, features: Features) -> Logits:
        return jnp.where(state.arrival >= 0, trainer.head(state.head, features), -jnp.inf)

    return Method(encoder, init, learn, predictor.scores if predictor else scores)


def with_new_columns(state: State, stage: Stage) -> State:
    """The state with the stage's classes marked as seen."""
    return replace(state, arrival=state.arrival.at[jnp.asarray(stage.classes, int)].set(stage.index))


def with_exemplars(state: State, stage: Stage, selection: Selection, features: Features, key: PRNGKeyArray) -> State:
    """The state with exemplars of the classes that the stage has taught."""
    assert state.memory
    learned = [*stage.revised, *stage.classes]
    return replace(state, memory=state.memory.chosen(selection, features, stage.train, learned, key))


def require_terms(terms: Sequence[Term]) -> None:
    """Refuse a bare function among the terms."""
    if not isinstance(terms, Sequence) or not all(isinstance(one, Term) for one in terms):
        raise InputError("terms must be a list of cil_jax.parts.term(function, weight)")


def with_parents(method: Method) -> Method:
    """The method with `state.parents`, at first all -1."""

    def init(key: PRNGKeyArray) -> State:
        state = method.init(key)
        return replace(state, parents=jnp.full_like(state.arrival, -1))

    return replace(method, init=init)


@jax.jit
def _imprinted(head: HeadParams, features: Features, labels: Int[Array, "n"], columns: Columns) -> HeadParams:
    return imprinted(head, mean_directions(features, labels, len(columns.arrival)), columns.new, columns.old)
