"""Hierarchical distribution alignment: finding each new class's parent, and shifting the teacher's targets to it.

`members` says which samples belong to each new class. Padding and replayed samples belong to none. `earlier` says
which columns belong to each earlier phase, and is all false for the current phase and later ones.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cil_jax.core.errors import require_known
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Probabilities
from uahr_jax.losses import FORMS

NO_PARENT = -1

Features = Float[Array, "n d"]
Members = Bool[Array, "new n"]
Earlier = Bool[Array, "phases classes"]
Parents = Int[Array, "new"]


def spread(features: Features, groups: Bool[Array, "*groups n"]) -> Float[Array, "*groups"]:
    """Each group's sample standard deviation, averaged over the dimensions. It is 0 for fewer than two samples."""
    weights, centred = groups.astype(features.dtype), features - features.mean(0)
    counts = weights.sum(-1, keepdims=True)
    sums, squares = (jnp.matmul(weights, moment, precision=EXACT) for moment in (centred, jnp.square(centred)))
    variance = (squares - jnp.square(sums) / jnp.maximum(counts, 1)) / jnp.maximum(counts - 1, 1)
    return jnp.sqrt(jnp.where(counts > 1, jnp.maximum(variance, 0), 0)).mean(-1)


def paper_parents(
    logits: Logits, features: Features, members: Members, earlier: Earlier, shuffled: Int[Array, "n"] | None = None
) -> Parents:
    """Algorithm 1, on the teacher's outputs for all of a phase's samples.

    In each earlier phase every sample votes for its highest class, and a class with half the votes is nominated.
    The nominees' voters are cut to one number, taking the first in the order `shuffled`. The nominee whose voters'
    spread is nearest to the whole class's is the parent. With no nominee there is none.

    Args:
        members: Which samples belong to each new class, as in `labels == new_classes[:, None]`.
        earlier: Which columns belong to each earlier phase.

    Returns:
        Each new class's parent column, or -1.
    """
    if shuffled is not None:
        logits, features, members = logits[shuffled], features[shuffled], members[:, shuffled]
    ballots = jax.lax.map(lambda columns: jnp.where(columns, logits, -jnp.inf).argmax(1), earlier)
    # In each phase, one bin for each pair of a new class and a column. Other samples go past the last bin.
    new, classes = len(members), logits.shape[1]
    bins = jnp.where(members.any(0), members.argmax(0), new) * classes + ballots
    tally = jax.vmap(lambda row: jnp.bincount(row, length=new * classes))(bins).reshape(-1, new, classes).swapaxes(0, 1)
    nominees, votes = tally.argmax(-1), tally.max(-1)
    nominated = earlier.any(1) & (votes > 0) & (2 * votes >= members.sum(1, keepdims=True))

    voters = members[:, None] & (ballots == nominees[..., None])
    fewest = votes.min(1, where=nominated, initial=len(logits))
    gaps = _gaps(features, voters & (voters.cumsum(-1) <= fewest[:, None, None]), members)
    return _nearest(nominees, nominated, jnp.where(nominated, gaps, jnp.inf))


def released_parents(taught: Probabilities, features: Features, members: Members, earlier: Earlier) -> Parents:
    """The released code's search, on the teacher's outputs for one minibatch.

    Each earlier phase nominates its class with the highest mean probability, if that mean and half of the samples
    are above 0.5. The nominee whose samples above 0.5 have the spread nearest to the whole class's is the parent.
    A phase with no nominee competes with spread 0, and if it wins there is no parent.

    Args:
        taught: The teacher's sigmoids. The other arguments and the result are those of `paper_parents`.
    """
    sizes = members.sum(1, keepdims=True)
    means = jnp.matmul(members.astype(taught.dtype), taught, precision=EXACT) / jnp.maximum(sizes, 1)
    candidates = jnp.where(earlier, means[:, None], -1)
    nominees = candidates.argmax(-1)
    voters = members[:, None] & (jnp.asarray(taught).T[nominees] > 0.5)
    nominated = (candidates.max(-1) > 0.5) & (2 * voters.sum(-1) >= sizes)
    gaps = _gaps(features, voters & nominated[..., None], members)
    return _nearest(nominees, nominated, jnp.where(earlier.any(1), gaps, jnp.inf))


def entropy_parents(logits: Logits, members: Members, old: Bool[Array, "classes"], threshold: float) -> Parents:
    """Our reading of Table 2's common uncertainty, on the teacher's outputs for all of a phase's samples.

    The old class with the highest mean softmax is the parent, if the mean entropy is below `threshold` times the most
    that it can be.
    """
    shares = members / jnp.maximum(members.sum(1, keepdims=True), 1)
    softmax = jax.nn.softmax(logits, where=old)
    entropy = jnp.matmul(shares, jax.scipy.special.entr(softmax).sum(1), precision=EXACT)
    likeliest = jnp.matmul(shares, softmax, precision=EXACT).argmax(1)
    return jnp.where(members.any(1) & (entropy < threshold * jnp.log(old.sum())), likeliest, NO_PARENT)


def align(
    taught: Probabilities,
    members: Members,
    parents: Parents,
    old: Bool[Array, "classes"],
    margin: float = 0.1,
    form: str = "released",
) -> Probabilities:
    """The targets of Eq. 4: for a new class's sample, its parent gains the margin and the top other old class loses it.

    The `released` form raises only a parent below 0.5, and lowers only a rival above it.

    Args:
        taught: The teacher's sigmoids.
        members, parents: As in `paper_parents`.
        old: A mask of the old columns.
    """
    is_parent = (members[..., None] & (parents[:, None, None] == jnp.arange(len(old)))).any(0)
    others = members.any(0)[:, None] & old & ~is_parent
    is_rival = others & (jnp.where(others, taught, -1).argmax(1, keepdims=True) == jnp.arange(len(old)))
    require_known("form", form, FORMS)
    if form == "released":
        is_parent, is_rival = is_parent & (taught < 0.5), is_rival & (taught > 0.5)
    return jnp.clip(taught + margin * is_parent - margin * is_rival, 0, 1)


def _gaps(features: Features, voters: Bool[Array, "new phases n"], members: Members) -> Float[Array, "new phases"]:
    gaps = jnp.abs(spread(features, voters) - spread(features, members)[:, None])
    # Unanimous phases tie exactly, so that the earliest wins whatever the rounding.
    return jnp.where(voters.sum(-1) == members.sum(1, keepdims=True), 0, gaps)


def _nearest(
    nominees: Int[Array, "new phases"], nominated: Bool[Array, "new phases"], gaps: Float[Array, "new phases"]
) -> Parents:
    return jnp.take_along_axis(jnp.where(nominated, nominees, NO_PARENT), gaps.argmin(1, keepdims=True), 1)[:, 0]
