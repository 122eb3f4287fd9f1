"""An encoder and a head, as student and as teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from cil_jax.core.job import Metrics
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.heads import Head, Logits, head_logits, with_columns
from cil_jax.parts.losses import Probabilities, Scalar, binary_cross_entropy, softmax_cross_entropy
from cil_jax.parts.sgd import Hyper


class Outputs(NamedTuple):
    """The student's and the teacher's view of a batch. The first stage has no teacher, and `taught` is 0 there."""

    features: Features
    logits: Logits
    teacher_features: Features | None
    taught: Probabilities
    head: Head | None = None


Objective = Callable[[Outputs, Int[Array, "n"], Hyper, bool], tuple[Scalar, Metrics]]
"""`(outputs, labels, hyper, exclusive) -> (loss, metrics)`, pure. With `exclusive`, an image has only one class."""


def held(head: Head, hyper: Hyper) -> Head:
    """The head with the teacher's weights in the columns that `hyper["held"]` marks, if there is such an entry."""
    return with_columns(head, hyper["teacher"]["head"]["kernel"], hyper["held"]) if "held" in hyper else head


def forward(
    encoder: Encoder, params: Any, stats: Any, batch: Batch, hyper: Hyper, exclusive: bool = False
) -> tuple[Outputs, Any]:
    """Both passes over the same augmented images, and the student's new BatchNorm statistics."""
    features, stats = encoder.training_features(params["encoder"], stats, batch.images)
    logits = head_logits(head := held(params["head"], hyper), features)
    if (teacher := hyper["teacher"]) is None:
        return Outputs(features, logits, None, jnp.zeros_like(logits), head), stats
    teacher_features = encoder.features(teacher["encoder"], batch.images)
    softened = head_logits(teacher["head"], teacher_features) / hyper["temperature"]
    taught = jax.nn.softmax(softened, where=hyper["columns"].old) if exclusive else jax.nn.sigmoid(softened)
    if "revised" in hyper and not exclusive:  # A label that is given again outranks what the teacher makes of it.
        taught = jnp.maximum(taught, jax.nn.one_hot(batch.labels, taught.shape[1]) * hyper["revised"])
    return Outputs(features, logits, teacher_features, taught, head), stats


def label_sets(labels: Int[Array, "n"], hyper: Hyper) -> Probabilities:
    """1 for each label, and for whatever `hyper["implied"]` says that it implies."""
    if "implied" in hyper:
        return hyper["implied"][labels].astype(jnp.float32)
    return jax.nn.one_hot(labels, len(hyper["columns"].arrival))


def supervised(outputs: Outputs, labels: Int[Array, "n"], hyper: Hyper, exclusive: bool) -> tuple[Scalar, Metrics]:
    """The labels' cross-entropy over the seen columns. A softmax takes the temperature only where it distils."""
    targets, seen = label_sets(labels, hyper), hyper["columns"].seen
    if exclusive:
        return softmax_cross_entropy(outputs.logits, targets, seen), {}
    return binary_cross_entropy(outputs.logits / hyper["temperature"], targets, seen), {}


@dataclass(frozen=True)
class NetworkLoss:
    """`objective` where there is a teacher, and else `supervised`. So methods with one head share their first stage."""

    encoder: Encoder
    objective: Objective
    exclusive: bool = False

    def __call__(self, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Scalar, tuple[Any, Metrics]]:
        outputs, encoder_stats = forward(self.encoder, params, stats["encoder"], batch, hyper, self.exclusive)
        objective = self.objective if hyper["teacher"] else supervised
        loss, metrics = objective(outputs, batch.labels, hyper, self.exclusive)
        return loss, ({"encoder": encoder_stats}, metrics)
