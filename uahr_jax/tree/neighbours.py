"""Finding parents from every image's feature, for a model that keeps them.

A parent holds images of its child's kind. So the child's images find close neighbours among the parent's, even where
they are a small part of it and the two means are far apart. Distances are 1 minus a cosine.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cil_jax.parts.discriminant import sum_by_class, unit
from cil_jax.parts.forest import NO_PARENT, UNSTATED, Parents

PerClass = Float[np.ndarray, "classes"]

# These bound the time for any number of classes and images.
_SHORTLIST, _CHILD_IMAGES, _PARENT_IMAGES, _BLOCK = 16, 16, 2048, 512
# Over its image count, added to a parent's resemblance to itself, which a few images can put far too low.
_DOUBT = 0.3
# As shares of the child's spread: the gap that a parent may have, and the spread that it needs if earlier, or if not.
_GAP, _EARLIER_BREADTH, _OTHER_BREADTH = 0.8, 0.7, 1.4
# A broad class has few images of each kind. So an earlier one's gap may grow as this power of its breadth, up to this.
_GAP_GROWTH, _WIDEST_GAP = 0.7, 1.3
# A candidate stays in the running with a gap of up to so many times the smallest.
_NEARLY_AS_CLOSE = 1.5


class _Classes(NamedTuple):
    """`means` are of unit features, and `alike` is the mean cosine between two different images of a class."""

    members: list[Int[np.ndarray, "n"]]
    counts: Int[np.ndarray, "classes"]
    means: Float[np.ndarray, "classes d"]
    alike: PerClass
    spreads: PerClass


def find_parents(
    features: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, "n"],
    arrivals: Int[np.ndarray, "classes"],
    stated: Parents,
    threshold: float,
) -> Parents:
    """Each class's stated parent or else its narrowest likely one, if it has any.

    A class that came earlier needs less evidence, since labels usually grow finer. Any other must be clearly broader.

    Args:
        stated: `UNSTATED` for the classes to infer.
        threshold: An earlier and broader class is also a likely parent if its containment reaches this.
    """
    classes = _described(features, labels, len(stated))
    children, candidates, containments = _shortlist(classes, arrivals)
    gaps = _gaps(features, classes, children, candidates) / classes.spreads[children]
    breadths = classes.spreads[candidates] / classes.spreads[children]
    is_near = gaps <= np.minimum(_GAP * breadths**_GAP_GROWTH, _WIDEST_GAP)
    contains = (containments >= threshold) & (breadths >= 1)
    is_likely = np.where(arrivals[candidates] < arrivals[children], is_near | contains, gaps <= _GAP)

    likely: dict[int, dict[int, float]] = defaultdict(dict)
    for child, candidate, gap in zip(*(one[is_likely].tolist() for one in (children, candidates, gaps)), strict=True):
        likely[child][candidate] = gap
    for child in np.flatnonzero(stated != UNSTATED).tolist():
        likely[child] = {int(stated[child]): 0.0}

    parents = np.maximum(stated, NO_PARENT)
    for child in np.flatnonzero(stated == UNSTATED).tolist():
        options = {parent: gap for parent, gap in likely[child].items() if not _is_within(parent, child, parents)}
        parents[child] = _narrowest(options, likely)
    return parents


def _described(features: np.ndarray, labels: np.ndarray, columns: int) -> _Classes:
    counts, sums = np.bincount(labels, minlength=columns), sum_by_class(features, labels, columns)
    members = np.split(np.argsort(labels, stable=True), np.cumsum(counts)[:-1])
    alike = np.where(counts > 1, (np.square(sums).sum(1) - counts) / np.maximum(counts * (counts - 1), 1), 1)
    # A class of one image has no spread to measure, and is taken to be one of the narrow ones.
    narrow = np.quantile(1 - alike[counts > 1], 0.25) if (counts > 1).any() else 0
    spreads = np.maximum(np.where(counts > 1, 1 - alike, narrow), 1e-6)
    return _Classes(members, counts, sums / np.maximum(counts, 1, dtype=sums.dtype)[:, None], alike, spreads)


def _shortlist(classes: _Classes, arrivals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a child and a candidate, with their containment: 0 if they are unrelated, and about 1 for a parent."""
    present = np.flatnonzero(classes.counts)
    unrelated = _unrelated(classes.means[present])
    own = np.maximum(classes.alike - unrelated + _DOUBT / np.maximum(classes.counts, 1), 1e-3).astype(np.float32)
    pairs = []
    for block in np.split(present, range(_BLOCK, len(present), _BLOCK)):
        containment = (classes.means[block] @ classes.means.T - unrelated) / own
        containment[~_is_broad_enough(classes, arrivals, block)] = -np.inf
        kept = min(_SHORTLIST, len(own))
        best = np.argpartition(containment, -kept, axis=1)[:, -kept:]
        values = np.take_along_axis(containment, best, axis=1)
        rows, places = np.nonzero(values > -np.inf)
        pairs.append((block[rows], best[rows, places], values[rows, places]))
    children, candidates, containments = map(np.concatenate, zip(*pairs, strict=True))
    return children, candidates, containments


def _unrelated(means: np.ndarray) -> float:
    """How alike two unrelated classes are: the lower quartile over all pairs."""
    if len(means) < 3:
        return 0.0
    some = _evenly(means, _BLOCK)
    return float(np.quantile((some @ some.T)[np.triu_indices(len(some), 1)], 0.25))


def _is_broad_enough(classes: _Classes, arrivals: np.ndarray, children: np.ndarray) -> Bool[np.ndarray, "n classes"]:
    spreads = classes.spreads[children, None]
    as_earlier = (arrivals < arrivals[children, None]) & (classes.spreads >= _EARLIER_BREADTH * spreads)
    return (classes.counts > 0) & (as_earlier | (classes.spreads >= _OTHER_BREADTH * spreads))


def _gaps(features: np.ndarray, classes: _Classes, children: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each pair, the mean distance from an image of the child to the nearest one of the candidate."""
    samples = [_evenly(members, _CHILD_IMAGES) for members in classes.members]
    sizes, gaps = np.minimum(classes.counts, _CHILD_IMAGES), np.empty(len(children))
    for candidate in np.unique(candidates):
        theirs = unit(features[_evenly(classes.members[candidate], _PARENT_IMAGES)])
        pairs = np.flatnonzero(candidates == candidate)
        for some in np.split(pairs, range(_BLOCK, len(pairs), _BLOCK)):
            ours = unit(features[np.concatenate([samples[child] for child in children[some]])])
            counts = sizes[children[some]]
            gaps[some] = np.add.reduceat(1 - (ours @ theirs.T).max(1), np.cumsum(counts) - counts) / counts
    return np.maximum(gaps, 0)


def _narrowest(options: dict[int, float], likely: dict[int, dict[int, float]]) -> int:
    """Of the closest candidates, one that is no likely parent of another. A grandparent is often as close."""
    if not options:
        return NO_PARENT
    limit = _NEARLY_AS_CLOSE * min(options.values())
    close = [parent for parent, gap in options.items() if gap <= limit]
    above = {grandparent for parent in close for grandparent in likely.get(parent, ())}
    return min(close, key=lambda parent: (parent in above, options[parent], parent))


def _is_within(column: int, ancestor: int, parents: Parents) -> bool:
    while column not in (ancestor, NO_PARENT):
        column = parents[column]
    return column == ancestor


def _evenly(values: np.ndarray, most: int) -> np.ndarray:
    return values if len(values) <= most else values[np.linspace(0, len(values) - 1, most).astype(int)]
