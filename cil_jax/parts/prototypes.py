"""Methods that train an encoder in the first stage alone, and from then on only average its features."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts import whitening
from cil_jax.parts.calibration import towards_base
from cil_jax.parts.geometry import class_means, class_sums, cosine
from cil_jax.parts.heads import Logits
from cil_jax.parts.method import Learn, Method, Setup, Stage, State
from cil_jax.parts.whitening import Whitening

Similarity = Callable[[State, Features, Features], Logits]


@options("model")
class ScaleOptions:
    """For cosine classifiers."""

    scale: float = option(16.0, "The factor on cosines in the softmax", low=0.01)


@options("classifier")
class ClassifierOptions:
    """For the methods that predict by prototypes."""

    all_groups: bool = option(False, "After training, take as features every group of a ResNet, in two halves")
    all_turns: bool = option(False, "After training, take the features of an image's four rotations side by side")
    power: float = option(1.0, "Raise each feature to this power, which evens out rectified ones", low=0.1, high=1)
    whiten: bool = option(False, "Whiten the features by the base classes' covariance")
    shrinkage: float = option(
        0.1, "The share of that covariance that its mean variance replaces", low=0.01, high=1, when=lambda o: o.whiten
    )
    calibration: float = option(0.0, "Move new prototypes by this share towards similar base ones", high=1)
    bonus: float = option(0.0, "Added to a class's cosines, over its number of images", high=1)


def prototypes_of(state: State) -> Float[Array, "classes features"]:
    """Each class's mean feature, or zeros if it is not seen yet."""
    return class_means(state.sums, state.counts)


def whitened(state: State, features: Features) -> Features:
    """Features as the prototypes have them."""
    return state.whitening(features) if state.whitening else features


def require_training_features(setup: Setup) -> None:
    """For a module that is trained with the encoder. It knows only those features, so they cannot change after."""
    classifier = setup.options(ClassifierOptions)
    for name in ("whiten", "all_groups", "all_turns", "power"):
        if getattr(classifier, name) != getattr(ClassifierOptions(), name):
            raise InputError(f"classifier.{name} does not work with the method {setup.name}; leave it at its default")


def untrained(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
    """The `train_encoder` of a frozen encoder."""
    yield from ()
    return state


def _read_out(encoder: Encoder, classifier: ClassifierOptions) -> Encoder:
    """The encoder as it is read after training."""
    if classifier.all_groups:
        encoder = encoder.with_all_groups()
    if classifier.all_turns:
        encoder = encoder.with_all_turns()
    return encoder if classifier.power == 1 else encoder.with_power(classifier.power)


def on_prototypes(
    setup: Setup,
    train_encoder: Learn,
    *,
    init_module: Callable[[PRNGKeyArray, int], PyTree] | None = None,
    train_module: Callable[[State, Stage, Features], Jobs[PyTree]] | None = None,
    update_module: Callable[[State, Stage, Features], PyTree] | None = None,
    learn_module: Callable[[State, Stage, Features, PRNGKeyArray], Jobs[PyTree]] | None = None,
    similarity: Similarity | None = None,
    classifier: ClassifierOptions | None = None,
) -> Method:
    """A method that keeps each class's mean feature, and perhaps a module of its own on top in `state.module`.

    Args:
        train_encoder: The first stage's training, such as `cecplus_jax.pretrain(setup)`.
        init_module: `(key, width) -> arrays`, at their final shapes. `width` is the length of a feature.
        train_module: `(state, stage, features)`, a generator that yields jobs and returns the module. It runs in the
            first stage, and gets the features before any whitening.
        update_module: `(state, stage, features) -> module`, in every stage, once `state.sums` and `state.counts` have
            the stage. The features are [samples, width], in the order of `stage.train.labels`, and 0 for padding.
        learn_module: `(state, stage, features, key)`, as `update_module`, but a generator that yields jobs.
        similarity: `(state, features, prototypes) -> [n, classes]` in place of the cosine. It is multiplied by
            `model.scale`, and unseen classes are masked.
        classifier: In place of the config's.
    """
    classifier = classifier or setup.options(ClassifierOptions)
    encoder = _read_out(setup.encoder, classifier)
    classes, width, scale = setup.spec.classes, encoder.width, setup.options(ScaleOptions).scale

    def init(key: PRNGKeyArray) -> State:
        return State(
            encoder.init(key),
            sums=jnp.zeros((classes, width)),
            counts=jnp.zeros(classes),
            whitening=Whitening.identity(width) if classifier.whiten else None,
            module=init_module(jax.random.fold_in(key, 1), width) if init_module else None,
        )

    def learn(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        is_first, labels = stage.index == 0, stage.train.labels
        if is_first:
            state = yield from train_encoder(state, stage, key)
        features = yield encoder.job("features", state.encoder, stage.train)
        if is_first and classifier.whiten:
            state = replace(state, whitening=whitening.fit(features, labels, classes, classifier.shrinkage))
        sums, counts = class_sums(whitened(state, features), labels, classes)
        state = replace(state, sums=state.sums + sums, counts=state.counts + counts)
        if is_first and train_module:
            state = replace(state, module=(yield from train_module(state, stage, features)))
        if update_module or learn_module:
            features = jnp.where(labels[:, None] >= 0, whitened(state, features), 0)
        if update_module:
            state = replace(state, module=update_module(state, stage, features))
        if learn_module:
            state = replace(state, module=(yield from learn_module(state, stage, features, jax.random.fold_in(key, 1))))
        return state

    def scores(state: State, features: Features) -> Logits:
        features, prototypes = whitened(state, features), prototypes_of(state)
        if classifier.calibration:
            prototypes = towards_base(prototypes, setup.spec.base_classes, classifier.calibration)
        alike = similarity(state, features, prototypes) if similarity else cosine(features, prototypes)
        # Noise in the mean of a few images lowers its cosines, about in proportion to 1 / count.
        alike += classifier.bonus / jnp.maximum(state.counts, 1)
        return jnp.where(state.counts > 0, scale * alike, -jnp.inf)

    def spaces(state: State, features: Features) -> dict[str, tuple[Features, Features]]:
        return {"Encoder": (whitened(state, features), prototypes_of(state))}

    return Method(encoder, init, learn, scores, spaces=spaces)
