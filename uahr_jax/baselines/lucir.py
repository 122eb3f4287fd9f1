"""LUCIR: a cosine head, features held to the teacher's, and a margin for exemplars over the new classes.

Hou et al. (2019) as the IIRC benchmark runs it, with binary cross-entropy in place of the softmax's.
"""

from jaxtyping import PRNGKeyArray

from cil_jax.parts import lucir
from cil_jax.parts.heads import Head, cosine_head
from uahr_jax.learner import PhaseLearner


class Lucir(lucir.Lucir, PhaseLearner):
    """The scale starts at 1, and carries over from phase to phase."""

    def head(self, key: PRNGKeyArray, width: int, classes: int) -> Head:
        """A cosine head."""
        return cosine_head(key, width, classes)
