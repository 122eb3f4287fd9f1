"""RanPAC: ridge regression on a wide random ReLU layer, from sums that forget nothing (McDonnell et al., 2023).

As in dipamgoswami/FSCIL-Calibration (Goswami et al., 2024), with its calibration. That code first tunes an adapter on
the base classes, and here a frozen encoder stays as it is. It weights base classes by their prototypes' raw products
for RanPAC and by cosines for FeCAM. We take cosines for both.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.core.job import Job, Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import PADDING
from cil_jax.networks.encoder import Features
from cil_jax.parts.binding import bind
from cil_jax.parts.calibration import base_weights
from cil_jax.parts.covariances import Moments, with_base_covariances
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import Logits
from cil_jax.parts.loops import loop_job
from cil_jax.parts.memory import Labels
from cil_jax.parts.method import Learn, Method, Setup, Stage, State
from cil_jax.parts.prototypes import ClassifierOptions, on_prototypes

Projection = Float[Array, "d width"]
Weights = Float[Array, "width classes"]
Examples = tuple[Float[np.ndarray, "n d"], Labels]

RIDGES = np.logspace(1, 8, 8, dtype=np.float32)
_BATCH = 1024
_COVARIANCE_FACTOR = 0.5


def _is_calibrated(own: "RanpacOptions") -> bool:
    return own.calibrated


@options("ranpac")
class RanpacOptions:
    """For `ranpac`."""

    width: int = option(10_000, "Random features. The state holds its square in floats", low=1, high=30_000)
    ridge: float | None = option(
        None, "Unset, the power of ten from 1e1 to 1e8 that best predicts a fifth of the first stage", low=1e-6
    )
    calibrated: bool = option(False, "For few shots: later classes are Gaussians that borrow from the base classes")
    share: float = option(0.25, "The base classes' share in such a class's mean", high=1, when=_is_calibrated)
    samples: int = option(800, "Drawn from each in place of its images", low=1, high=100_000, when=_is_calibrated)


class Sums(NamedTuple):
    """Over every sample so far: the products of its random features with themselves, and with its one-hot label."""

    gram: Float[Array, "width width"]
    targets: Weights


def random_features(features: Features, projection: Projection) -> Float[Array, "n width"]:
    """The layer that is never trained."""
    return jax.nn.relu(jnp.matmul(features, projection, precision=EXACT))


def ridge_weights(sums: Sums, ridge: Float[Array, ""]) -> Weights:
    """Least squares with a penalty. A Cholesky factor would fail where rounding outweighs the ridge."""
    return jnp.linalg.solve(sums.gram + ridge * jnp.eye(len(sums.gram)), sums.targets)


def predictions(features: Features, projection: Projection, weights: Weights) -> Logits:
    """Estimates of the one-hot labels."""
    return jnp.matmul(random_features(features, projection), weights, precision=EXACT)


def calibrated_gaussian(
    moments: Moments, label: int, base: int, share: float
) -> tuple[Float[np.ndarray, "d"], Float[np.ndarray, "d d"]]:
    """A later class's mean and covariance, each mixed with those of the base classes that resemble it."""
    means, covariances = np.asarray(moments.means), moments.covariances()
    weights = np.asarray(base_weights(moments.means[label, None], moments.means[:base]))[0]
    mean = (1 - share) * means[label] + share * weights @ means[:base]
    return mean, _COVARIANCE_FACTOR * with_base_covariances(covariances[label], covariances[:base], weights)


def on_random_features(options: RanpacOptions, setup: Setup, train_encoder: Learn) -> Method:
    """`state.module` holds the projection, the sums, the ridge and the weights, and for calibration the moments."""
    classes, base = setup.spec.classes, setup.spec.base_classes

    def init_module(key: PRNGKeyArray, width: int) -> PyTree:
        weights = jnp.zeros((options.width, classes))
        return {
            "projection": jax.random.normal(key, (width, options.width)),
            "sums": Sums(jnp.zeros((options.width, options.width)), weights),
            "ridge": jnp.float32(options.ridge or 0),
            "weights": weights,
            "moments": Moments.empty(classes, width) if options.calibrated else None,
        }

    def learn_module(state: State, stage: Stage, features: Features, key: PRNGKeyArray) -> Jobs[PyTree]:
        module, count = dict(state.module), stage.train.count
        examples = np.asarray(features)[:count], stage.train.labels[:count]
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        if options.calibrated:
            module["moments"] = module["moments"].updated(features, stage.train.labels)
            examples = _with_drawn_classes(examples, module["moments"], base, options, generator)
        if stage.index == 0 and options.ridge is None:
            fitted, examples = _four_fifths_and_the_rest(examples, generator)
            module["sums"] = yield _adding("four-fifths", module, fitted)
            inputs = {"sums": module["sums"], "projection": module["projection"], "examples": examples}
            errors = yield loop_job("ridges", bind(_try_ridge, **inputs), np.zeros_like(RIDGES), len(RIDGES))
            module["ridge"] = jnp.asarray(RIDGES)[jnp.argmin(errors)]
        module["sums"] = yield _adding("sums", module, examples)
        solve = bind(_solve, sums=module["sums"], ridge=module["ridge"])
        return module | {"weights": (yield loop_job("weights", solve, module["weights"]))}

    def similarity(state: State, features: Features, prototypes: Features) -> Logits:
        return predictions(features, state.module["projection"], state.module["weights"])

    classifier = setup.options(ClassifierOptions, calibration=0.0)  # No prototype is used.
    return on_prototypes(
        setup,
        train_encoder,
        init_module=init_module,
        learn_module=learn_module,
        similarity=similarity,
        classifier=classifier,
    )


def _with_drawn_classes(
    examples: Examples, moments: Moments, base: int, options: RanpacOptions, generator: np.random.Generator
) -> Examples:
    """The base classes' own features, and samples in place of each later class's."""
    features, labels = examples
    parts = [(features[labels < base], labels[labels < base])]
    for label in np.unique(labels[labels >= base]):
        mean, covariance = calibrated_gaussian(moments, label, base, options.share)
        drawn = generator.multivariate_normal(mean, covariance, options.samples, check_valid="ignore", method="eigh")
        parts.append((drawn.astype(np.float32), np.full(options.samples, label, np.int32)))
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _four_fifths_and_the_rest(examples: Examples, generator: np.random.Generator) -> tuple[Examples, Examples]:
    features, labels = examples
    most, rest = np.split(generator.permutation(len(labels)), [len(labels) * 4 // 5])
    return (features[most], labels[most]), (features[rest], labels[rest])


def _adding(name: str, module: PyTree, examples: Examples) -> Job:
    """The job that adds examples to the sums. It pads with zeros, whose random features are zeros too."""
    features, labels = examples
    size = min(max(len(labels), 1), _BATCH)
    batches = max(-(-len(labels) // size), 1)
    padding = (0, batches * size - len(labels))
    features = np.pad(features, (padding, (0, 0))).reshape(batches, size, -1)
    labels = np.pad(labels, padding, constant_values=PADDING).reshape(batches, size)
    body = bind(_add_batch, projection=module["projection"], features=features, labels=labels)
    return loop_job(name, body, module["sums"], batches)


def _add_batch(sums: Sums, number: Int[Array, ""], *, projection: Projection, features: Array, labels: Array) -> Sums:
    hidden = random_features(features[number], projection)
    one_hot = jax.nn.one_hot(labels[number], sums.targets.shape[1])
    gram, targets = (jnp.matmul(hidden.T, other, precision=EXACT) for other in (hidden, one_hot))
    return Sums(sums.gram + gram, sums.targets + targets)


def _try_ridge(
    errors: Array, number: Int[Array, ""], *, sums: Sums, projection: Projection, examples: tuple[Array, Array]
) -> Array:
    features, labels = examples
    predicted = predictions(features, projection, ridge_weights(sums, jnp.asarray(RIDGES)[number]))
    error = jnp.square(predicted - jax.nn.one_hot(labels, predicted.shape[1])).mean()
    return errors.at[number].set(jnp.nan_to_num(error, nan=np.finfo(np.float32).max))  # A singular matrix loses.


def _solve(weights: Weights, number: Int[Array, ""], *, sums: Sums, ridge: Float[Array, ""]) -> Weights:
    return ridge_weights(sums, ridge)
