"""LUCIR (Hou et al., 2019): a cosine head, features held to the teacher's, and a margin over the new classes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.job import Metrics
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import normalise
from cil_jax.parts.heads import Logits
from cil_jax.parts.learner import Learner
from cil_jax.parts.losses import Columns, Scalar
from cil_jax.parts.network import Outputs, supervised
from cil_jax.parts.sgd import Hyper

_RIVALS = 2


def feature_drift(features: Features, before: Features) -> Scalar:
    """The less-forget constraint (Eq. 6): 1 less the cosine to the teacher's feature, as a mean over the batch."""
    return 1 - (normalise(features) * normalise(before)).sum(1).mean()


def ranking_loss(cosines: Logits, labels: Int[Array, "n"], columns: Columns, margin: Scalar) -> Scalar:
    """Eq. 8: by how much each replayed sample's class fails to lead its two nearest new classes by `margin`.

    It is the mean over those pairs, as in the authors' code, and 0 if there are none.
    """
    own = jnp.take_along_axis(cosines, labels[:, None], 1)
    rivals, _ = jax.lax.top_k(jnp.where(columns.new, cosines, -2), _RIVALS)
    pairs = columns.old[labels, None] & (jnp.arange(_RIVALS) < columns.new.sum())
    return jax.nn.relu(margin - own + rivals).sum(where=pairs) / jnp.maximum(pairs.sum(), 1)


def unified(outputs: Outputs, labels: Int[Array, "n"], hyper: Hyper, exclusive: bool) -> tuple[Scalar, Metrics]:
    """Eq. 9."""
    assert outputs.head and outputs.teacher_features is not None
    entropy, _ = supervised(outputs, labels, hyper, exclusive)
    drift = feature_drift(outputs.features, outputs.teacher_features)
    # As in the authors' code, the cosines are taken back out of the logits, so this loss also trains the scale.
    cosines = outputs.logits / jax.lax.stop_gradient(outputs.head["scale"])
    ranking = ranking_loss(cosines, labels, hyper["columns"], hyper["margin"])
    metrics = {"cross_entropy": entropy, "drift": drift, "ranking": ranking}
    return entropy + hyper["feature_weight"] * drift + ranking, metrics


class Lucir(Learner):
    """To be combined with a setting's learner that has a cosine head. New columns are imprinted, and old ones held."""

    objective = unified
    imprints = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, "lucir.feature_weight")
        require_range(config, "lucir.margin", high=2)
        super().__init__(config, spec)

    def values(self, state: Any, stage: Stage) -> Hyper:
        """The features' weight grows with sqrt(old / new), as in the code. The paper's Eq. 7 has the ratio inverted."""
        options, ratio = self.config.lucir, stage.classes.start / max(len(stage.classes), 1)
        return {
            "held": state.columns(stage).old,
            "feature_weight": np.float32(options.feature_weight * ratio**0.5),
            "margin": np.float32(options.margin),
        }
