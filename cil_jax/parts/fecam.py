"""FeCAM: the nearest prototype by each class's own Mahalanobis distance (Goswami et al., 2023).

The form `paper` is that of dipamgoswami/FeCAM. The first stage uses it too, where that code takes Euclidean distances
to its head's weights. The power keeps a feature's sign, and features that never vary count in the mean covariance.
The form `transformer` and the calibration are those of dipamgoswami/FSCIL-Calibration (Goswami et al., 2024), which
first tunes an adapter on the base classes. Here a frozen encoder stays as it is.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.networks.encoder import Features
from cil_jax.parts.calibration import base_weights
from cil_jax.parts.covariances import Matrix, Moments, with_base_covariances
from cil_jax.parts.geometry import EXACT, normalise
from cil_jax.parts.heads import Logits
from cil_jax.parts.method import Learn, Method, Setup, Stage, State
from cil_jax.parts.prototypes import ClassifierOptions, on_prototypes, prototypes_of

_LEAST_VARIANCE = 1e-8


def _is_papers(own: "FecamOptions") -> bool:
    return own.form == "paper"


@options("fecam")
class FecamOptions:
    """For `fecam`."""

    form: str = option("paper", "How a covariance is shrunk and normalised", choices=("paper", "transformer"))
    shrinkage: float = option(
        3.0, "`paper` adds so many times the mean variance and covariance. Its code adds 1 twice: 3", when=_is_papers
    )
    power: float = option(0.5, "`paper` first raises the features to this power", low=0.01, high=1, when=_is_papers)
    ridge: float = option(100.0, "`transformer` adds this to each variance", low=1e-4, when=lambda o: not _is_papers(o))
    calibrated: bool = option(False, "For few shots: later classes borrow from the base classes that resemble them")
    share: float = option(0.25, "Then in place of `classifier.calibration`", high=1, when=lambda own: own.calibrated)


def tukey(features: Features, power: float) -> Features:
    """Tukey's transformation, which makes rectified features more nearly Gaussian."""
    return jnp.sign(features) * jnp.abs(features) ** power


def shrunk(covariance: Matrix, shrinkage: float) -> Matrix:
    """With `shrinkage` times the mean variance added on the diagonal, and times the mean covariance off it."""
    on_diagonal = np.eye(len(covariance), dtype=bool)
    variance, between = covariance[on_diagonal].mean(), covariance[~on_diagonal].mean()
    return covariance + np.where(on_diagonal, shrinkage * variance + _LEAST_VARIANCE, shrinkage * between)


def correlation(covariance: Matrix) -> Matrix:
    """Scaled to variances of 1, so that distances to different classes compare."""
    deviations = np.sqrt(covariance.diagonal())
    return covariance / np.outer(deviations, deviations)


def precision(covariance: Matrix, options: FecamOptions) -> Matrix:
    """The matrix of a class's distance."""
    covariance, width = covariance.astype(np.float64), len(covariance)
    if options.form == "paper":
        normalised = correlation(shrunk(covariance, options.shrinkage))
    else:  # That code correlates the matrix's rows with each other. The result is always singular.
        normalised = np.corrcoef(covariance + options.ridge * np.eye(width))
    return np.linalg.pinv(normalised, rtol=width * np.finfo(np.float32).eps, hermitian=True)


def mahalanobis(
    features: Features, prototypes: Float[Array, "classes d"], precisions: Float[Array, "classes d d"]
) -> Float[Array, "n classes"]:
    """The squared distances between unit features and unit prototypes, one class at a time to save memory."""
    units = normalise(features)

    def to_class(one: tuple[Array, Array]) -> Float[Array, "n"]:
        prototype, matrix = one
        offsets = units - prototype
        return (jnp.matmul(offsets, matrix, precision=EXACT) * offsets).sum(1)

    return jax.lax.map(to_class, (normalise(prototypes), precisions)).T


def on_covariances(options: FecamOptions, setup: Setup, train_encoder: Learn) -> Method:
    """`state.module` holds each class's moments, and the precision made from them."""
    classes, base = setup.spec.classes, setup.spec.base_classes
    power = options.power if options.form == "paper" else 1.0

    def init_module(key: PRNGKeyArray, width: int) -> PyTree:
        return {"moments": Moments.empty(classes, width), "precisions": jnp.zeros((classes, width, width))}

    def update_module(state: State, stage: Stage, features: Features) -> PyTree:
        moments = state.module["moments"].updated(tukey(features, power), stage.train.labels)
        covariances, precisions = moments.covariances(), np.array(state.module["precisions"])
        weights = np.asarray(base_weights(prototypes_of(state), prototypes_of(state)[:base]))
        for label in (*stage.revised, *stage.classes):
            covariance = covariances[label]
            if options.calibrated and label >= base:
                covariance = with_base_covariances(covariance, covariances[:base], weights[label])
            precisions[label] = precision(covariance, options)
        return {"moments": moments, "precisions": jnp.asarray(precisions)}

    def similarity(state: State, features: Features, prototypes: Features) -> Logits:
        """Where the precision is the identity, this is the cosine."""
        return 1 - mahalanobis(tukey(features, power), tukey(prototypes, power), state.module["precisions"]) / 2

    classifier = setup.options(ClassifierOptions, calibration=options.share) if options.calibrated else None
    return on_prototypes(
        setup,
        train_encoder,
        init_module=init_module,
        update_module=update_module,
        similarity=similarity,
        classifier=classifier,
    )
