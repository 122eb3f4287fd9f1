"""Parents and paths from any encoder's features of a phase's images and of the exemplars.

A class claims an image as far as a softmax over the class means gives it the image. A child claims some of its parent's
exemplars, the parent some of the child's, and a parent loses many to later classes. Claims are averaged over all the
phases, because twenty exemplars are noisy evidence under any one encoder.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from cil_jax.networks.encoder import Features
from cil_jax.parts import whitening
from cil_jax.parts.geometry import class_means, class_sums, cosine, normalise
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Probabilities
from cil_jax.parts.whitening import Whitening
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.paths import Parents, lineage, path_logits

Pairs = Float[Array, "classes classes"]
Arrival = Int[Array, "classes"]

_CLAIMS_SCALE = 12
# A class is surely a mixture if this many later ones have this much kinship with it. A look-alike sibling has fewer.
_SURE_CHILDREN, _SURE_KINSHIP = 3, 2.5


@struct.dataclass
class Readout:
    """Class means under the latest encoder, and the evidence for parents.

    Attributes:
        means: Of unit features, before whitening.
        claims: Each column's claim on the row's images over the row's own, summed over `visits` phases.
    """

    whitening: Whitening
    means: Float[Array, "classes d"]
    claims: Pairs
    visits: Pairs

    @classmethod
    def empty(cls, classes: int, width: int) -> "Readout":
        """No classes."""
        pairs = jnp.zeros((classes, classes))
        return cls(Whitening.identity(width), jnp.zeros((classes, width)), pairs, pairs)

    def probabilities(self, features: Features, seen: Bool[Array, "classes"], scale: float) -> Probabilities:
        """A softmax of the whitened cosines to the class means."""
        return jax.nn.softmax(scale * cosine(self.whitening(features), self.whitening.linear(self.means)), where=seen)

    def logits(
        self, features: Features, arrival: Arrival, parents: Parents, scale: float, cautious: bool = True
    ) -> Logits:
        """At least 0 along one path."""
        seen = arrival >= 0
        return jnp.where(seen, path_logits(self.probabilities(features, seen, scale), parents, cautious), -jnp.inf)

    @jax.jit
    def updated(
        self, features: Features, labels: Int[Array, "n"], arrival: Arrival, shrinkage: float | Array | None = None
    ) -> "Readout":
        """After a phase. A class with no images in it keeps its mean. By default few images are whitened less."""
        classes, width = self.means.shape
        sums, counts = class_sums(normalise(features), labels, classes)
        shrinkage = width / (width + counts.sum()) if shrinkage is None else shrinkage
        fitted = whitening.fit(features, labels, classes, shrinkage)
        means = jnp.where(counts[:, None] > 0, class_means(sums, counts), self.means)
        fresh = Readout(fitted, means, self.claims, self.visits)
        claims, _ = class_sums(fresh.probabilities(features, arrival >= 0, _CLAIMS_SCALE), labels, classes)
        claims /= jnp.diagonal(claims).clip(1e-6)[:, None]
        return Readout(fitted, means, self.claims + claims, self.visits + (counts[:, None] > 0) * (arrival >= 0))

    def kinship(self, arrival: Arrival) -> Pairs:
        """The evidence that each column is the row's parent. It is 0 unless the column came in an earlier phase."""
        claims, earlier = self.claims / self.visits.clip(1), (arrival >= 0) & (arrival < arrival[:, None])
        by_child, by_parent = jnp.where(earlier, claims.T, 0), jnp.where(earlier, claims, 0)
        # Blurred features raise every claim. Dividing by this lets one threshold serve weak and strong encoders.
        blur = jnp.nan_to_num(jnp.nanmedian(jnp.where(earlier.any(1), by_parent.max(1), jnp.nan))).clip(1e-6)
        return by_child * by_parent**0.25 * by_child.sum(0) ** 0.5 / blur


@jax.jit
def choose_parents(kinship: Pairs, before: Parents, threshold: float) -> Parents:
    """For each class the earlier one of most kinship, if that is above `threshold`.

    A grandparent often has the most, so the choice then moves down to the deepest sure mixture that also passes.

    Args:
        before: The parents after the phase before.
    """
    best, ancestors, passes = kinship.argmax(1), lineage(before), kinship > threshold
    mixtures = (kinship > _SURE_KINSHIP).sum(0) >= _SURE_CHILDREN
    eligible = passes & ancestors.T[best] & (mixtures | (jnp.arange(len(best)) == best[:, None]))
    return jnp.where(passes.any(1), (eligible * (ancestors.sum(1) + kinship / (1 + kinship))).argmax(1), NO_PARENT)
