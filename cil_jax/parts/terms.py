"""The terms that a rehearsal method's loss is the sum of."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.job import Metrics
from cil_jax.core.types import PyTree
from cil_jax.networks.convolution import Maps
from cil_jax.networks.encoder import Features
from cil_jax.parts import losses
from cil_jax.parts.binding import Bound, bind
from cil_jax.parts.heads import HeadParams, Logits
from cil_jax.parts.losses import Columns, Probabilities, Scalar


class Outputs(NamedTuple):
    """What a term sees of a batch. The teacher is the network as the stage before left it.

    Attributes:
        features: [batch, width], of the network in training.
        logits: [batch, classes], with a column for every class, seen or not.
        labels: Each image's column. A batch has no padding, so none is -1.
        targets: The labels as [batch, classes], after any smoothing or mixup.
        columns: Its `old`, `new` and `seen` are masks over the classes.
        teacher_features, teacher_logits: For the same images. None in the first stage.
        teacher_targets: The teacher's probabilities at the temperature. Only the old columns mean anything.
        temperature: That of distillation.
        exclusive: An image has only one class, so probabilities are a softmax. Otherwise they are sigmoids.
        head: The head's weights.
        maps, teacher_maps: Each group's maps in a ResNet, if the method asked for them.
        key: For whatever a term draws.
    """

    features: Features
    logits: Logits
    labels: Int[Array, "n"]
    targets: Probabilities
    columns: Columns
    teacher_features: Features = None  # type: ignore[assignment]
    teacher_logits: Logits = None  # type: ignore[assignment]
    teacher_targets: Probabilities = None  # type: ignore[assignment]
    temperature: float = 1.0
    exclusive: bool = False
    head: HeadParams = None
    maps: Sequence[Maps] = ()
    teacher_maps: Sequence[Maps] = ()
    key: PRNGKeyArray | None = None


@struct.dataclass
class Term:
    """The result of `term`."""

    loss: Bound
    weight: float

    def __call__(self, outputs: Outputs) -> tuple[Scalar, Metrics]:
        name, result = self.loss.function.__name__, self.loss(outputs)
        value, metrics = result if isinstance(result, tuple) else (result, {})
        if not any(figure is value for figure in metrics.values()):
            metrics = {name: value, **metrics}
        if jnp.ndim(value):
            raise TypeError(f"the term {name} must give one number for the batch, not the shape {jnp.shape(value)}")
        return self.weight * value, metrics


def term(loss: Callable[..., PyTree], /, weight: float = 1.0, **values: object) -> Term:
    """`weight * loss(outputs, **values)`, as a part of a method's loss.

    The weight, and those values that are floats or arrays, are traced: a sweep over them compiles once.

    Args:
        loss: A pure function of `Outputs` that gives a scalar, which is logged under the function's name. It may also
            give the scalar and a dict of more figures to log. A dict that holds the scalar itself renames it.

    Example:
        >>> term(lambda outputs, most: (outputs.logits**2).mean().clip(max=most), weight=0.1, most=4.0)
    """
    return Term(bind(loss, **values), weight)


def cross_entropy(outputs: Outputs) -> Scalar:
    """Of the labels, over the seen columns. Sigmoids take the temperature here too, and a softmax does not."""
    if outputs.exclusive:
        return losses.softmax_cross_entropy(outputs.logits, outputs.targets, outputs.columns.seen)
    return losses.binary_cross_entropy(outputs.logits / outputs.temperature, outputs.targets, outputs.columns.seen)


def distillation(outputs: Outputs) -> Scalar:
    """The cross-entropy against the teacher's probabilities, over the old columns and at the temperature."""
    entropy = losses.softmax_cross_entropy if outputs.exclusive else losses.binary_cross_entropy
    return entropy(outputs.logits / outputs.temperature, outputs.teacher_targets, outputs.columns.old)


def labels_and_teacher(outputs: Outputs) -> tuple[Scalar, Metrics]:
    """iCaRL's loss. A softmax cannot mix targets by column, so there the labels and the teacher each have a part."""
    if outputs.exclusive:
        parts = {"cross_entropy": cross_entropy(outputs), "distillation": distillation(outputs)}
        return parts["cross_entropy"] + parts["distillation"], parts
    logits = outputs.logits / outputs.temperature
    return losses.icarl_loss(logits, outputs.targets, outputs.teacher_targets, outputs.columns), {}


def drift(outputs: Outputs) -> Scalar:
    """1 less the cosine between the features and the teacher's (LUCIR, Eq. 6)."""
    return losses.feature_drift(outputs.features, outputs.teacher_features)


def growing_drift(outputs: Outputs) -> tuple[Scalar, Metrics]:
    """`drift` times sqrt(old / new), as in LUCIR's code. Its paper's Eq. 7 has the ratio inverted."""
    ratio = outputs.columns.old.sum() / jnp.maximum(outputs.columns.new.sum(), 1)
    value = drift(outputs)
    return jnp.sqrt(ratio) * value, {"drift": value}


def ranking(outputs: Outputs, margin: float) -> Scalar:
    """LUCIR's margin for exemplars over the new classes (Eq. 8), for a `CosineHead`."""
    # As in the authors' code, the cosines are taken back out of the logits, so this term also trains the scale.
    cosines = outputs.logits / jax.lax.stop_gradient(outputs.head["scale"])
    return losses.ranking_loss(cosines, outputs.labels, outputs.columns, margin)
