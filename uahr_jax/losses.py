"""The two cross-entropies of the UAHR paper."""

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Columns, Probabilities, Scalar, binary_cross_entropy

# Where the paper and its released code differ, a function takes one of these.
FORMS = ("paper", "released")

Mask = Bool[Array, "classes"]


def classification_loss(logits: Logits, labels: Int[Array, "n"] | Probabilities, columns: Mask | Columns) -> Scalar:
    """Binary cross-entropy on the new columns (UAHR, Eq. 2). A replayed sample is a negative for all of them.

    Args:
        labels: Each sample's column, or its targets for all columns.
        columns: A mask of the new columns, or the stage's `Columns`.
    """
    targets = jax.nn.one_hot(labels, logits.shape[1]) if labels.ndim == 1 else labels
    return binary_cross_entropy(
        logits, targets, columns if isinstance(columns, jax.Array | np.ndarray) else columns.new
    )


def distillation_loss(logits: Logits, taught: Probabilities, columns: Mask | Columns) -> Scalar:
    """Binary cross-entropy on the old columns (UAHR, Eq. 3, and with aligned targets Eq. 4).

    Args:
        taught: The teacher's sigmoids, or those that `align` gives.
        columns: A mask of the old columns, or the stage's `Columns`.
    """
    return binary_cross_entropy(logits, taught, columns if isinstance(columns, jax.Array | np.ndarray) else columns.old)
