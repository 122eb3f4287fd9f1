"""NCM, which is the few-shot papers' name for LUCIR: features held to the teacher's, and a margin for exemplars.

Hou et al. (2019), with the deviations of `SessionLearner`. The head predicts, and there is no balanced finetuning.
The encoder's rate is divided by the weight of the features' loss.
"""

import numpy as np

from cecplus_jax.learner import SessionLearner, State
from cil_jax.engine.interfaces import Stage
from cil_jax.parts.lucir import Lucir
from cil_jax.parts.sgd import Hyper


class Ncm(Lucir, SessionLearner):
    """The scale starts at `model.scale`."""

    def values(self, state: State, stage: Stage) -> Hyper:
        """The weight grows with the old classes, and under fixed BatchNorm statistics a fixed rate would diverge."""
        values = super().values(state, stage)
        return values | {"sgd": {"factors": {"encoder": np.float32(1 / max(values["feature_weight"], 1))}}}
