"""The two cross-entropies of the UAHR paper."""

import jax
from jaxtyping import Array, Int

from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Columns, Probabilities, Scalar, binary_cross_entropy

# Where the paper and its released code differ, a function takes one of these.
FORMS = ("paper", "released")


def classification_loss(logits: Logits, labels: Int[Array, "n"], columns: Columns) -> Scalar:
    """On the new columns (UAHR, Eq. 2). A replayed sample is a negative for all of them."""
    return binary_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1]), columns.new)


def distillation_loss(logits: Logits, taught: Probabilities, columns: Columns) -> Scalar:
    """On the old columns, against the teacher's probabilities (Eq. 3) or their aligned form (Eq. 4)."""
    return binary_cross_entropy(logits, taught, columns.old)
