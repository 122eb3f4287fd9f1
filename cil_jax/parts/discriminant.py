"""The classifier of `cil learn`: the nearest class mean, once the ways in which a class's images vary are shrunk.

It is a function of features and labels alone. Cross-validation then sets how sure its scores are, and when an image is
too strange for every class. The fit is in NumPy, which has nothing to compile; all the rest also runs under JAX.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cil_jax.parts.forest import NO_PARENT, AnyArray, Forest, Parents

Table = Float[np.ndarray, "n d"]
Labels = Int[np.ndarray, "n"]

_FOLDS, _CHUNK = 5, 4096
# Cross-validation scores at most so many images, and so many pairs of an image and a class.
_MOST_HELD_OUT, _MOST_PAIRS = 4096, 2_000_000
_LEAST_SHRINKAGE, _LEAST_DISTANCE = 0.05, 1e-5
# The first guess of the power: so much for each unit of distance between neighbouring classes, within these bounds.
_POWER_PER_SPACING, _POWERS = 24, (3, 16)
# The standard deviation of the logarithm of the power about that guess.
_POWER_DOUBT = 0.4
# A class's radius starts from the mean of all, as if that were so many images.
_RADIUS_PRIOR = 3
# The share of held-out images within the limit of strangeness. A few understate it, so that over their number, so many
# standard deviations are added. Novelty rises over about `_WIDTH`.
_FAMILIAR_SHARE, _SMALL_SAMPLE_MARGIN, _WIDTH = 0.99, 4, 0.05
# The share of held-out images within reach, and the shortest reach: a cosine of about 0.3.
_SHARE_IN_REACH, _SHORTEST_REACH = 0.97, 0.7
# Where no image can be held out.
_GUESSED_RADIUS, _GUESSED_LIMIT = 0.35, 0.25


class Space(NamedTuple):
    """A map of unit features, and each class's direction after it.

    Attributes:
        allowances: Divide a class's distances. The mean of a few images is noisy, and so further from every image.
    """

    centre: Float[np.ndarray, "d"]
    matrix: Float[np.ndarray, "d d"]
    directions: Float[np.ndarray, "classes d"]
    allowances: Float[np.ndarray, "classes"]

    @classmethod
    def of(cls, sums: AnyArray, counts: AnyArray, products: AnyArray) -> "Space":
        """From the unit features' sums and counts by class, and the sum of all their outer products.

        Where no class has two images, the nearest class is that of plain prototypes.
        """
        xp, seen = sums.__array_namespace__(), counts > 0
        means = sums / xp.maximum(counts, 1)[:, None]
        freedom = counts.sum() - seen.sum()
        variances, axes = xp.linalg.eigh((products - means.T @ sums) / xp.maximum(freedom, 1))
        variances = xp.maximum(variances, 0) * (freedom > 0) + 1e-9
        share = shrinkage(variances, freedom)
        matrix = axes / xp.sqrt((1 - share) * variances / variances.mean() + share)
        centre = (1 - share) * means.sum(0) / xp.maximum(seen.sum(), 1)
        allowances = xp.sqrt(1 + 1 / xp.maximum(counts, 1)) * seen
        centre, matrix, means, allowances = (one.astype(np.float32) for one in (centre, matrix, means, allowances))
        return cls(centre, matrix, unit((means - centre) @ matrix), allowances)

    def distances(self, features: AnyArray) -> AnyArray:
        """[n, classes]: 1 minus the cosine, over the class's allowance. A class without images is infinitely far."""
        xp, seen = features.__array_namespace__(), self.allowances > 0
        cosines = unit((unit(features) - self.centre) @ self.matrix) @ self.directions.T
        return xp.where(seen, xp.maximum(1 - cosines, _LEAST_DISTANCE) / (self.allowances + ~seen), np.inf)


@dataclass(frozen=True, eq=False)
class Discriminant:
    """A fitted classifier.

    Attributes:
        power: A class's probability is in proportion to its distance to the power of minus this.
        radii: How far a new image of each class usually is from it.
        limit: The strangeness beyond which an image is unknown.
        reach: So is one that is further than this from every class. Broad classes make no image very strange.
    """

    space: Space
    parents: Parents
    power: float
    radii: Float[np.ndarray, "classes"]
    limit: float
    reach: float

    @cached_property
    def forest(self) -> Forest:
        """The hierarchy."""
        return Forest.of(self.parents)

    def answer(self, features: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Whether each class is predicted, its probability, and a novelty from 0 to 1 that is above 0.5 if unknown."""
        xp, distances = features.__array_namespace__(), self.space.distances(features)
        own = probabilities(distances, self.power)
        totals = self.forest.totals(own)
        radii = xp.take(self.radii, xp.argmin(distances, axis=1), mode="clip")
        too_strange = strangeness(distances, radii, self.forest) - self.limit
        too_far = xp.log(xp.min(distances, axis=1) / self.reach)
        excess = xp.maximum(too_strange, too_far)
        return self.forest.path(own, totals), totals, (1 + xp.tanh(excess / (2 * _WIDTH))) / 2


def fit_discriminant(features: Table, labels: Labels, parents: Parents | None = None) -> Discriminant:
    """Fit the classifier of `cil learn`. Its `answer(features)` gives labels, probabilities and novelties.

    Args:
        labels: Columns, from 0.
        parents: Each column's parent, or -1. An image of a parent may be of any class below it.
    """
    parents = np.full(labels.max() + 1, NO_PARENT, np.int32) if parents is None else parents
    classes, forest = len(parents), Forest.of(parents)
    folds = _Folds(features, labels, classes)
    space = folds.space()
    held_out = list(folds.distances(min(_MOST_HELD_OUT, _MOST_PAIRS // classes)))
    spacing = _spacing(space)
    power = float(np.clip(_POWER_PER_SPACING * spacing, *_POWERS))
    if not held_out:
        radii = np.full(classes, min(spacing / math.sqrt(2), _GUESSED_RADIUS), np.float32)
        return Discriminant(space, parents, power, radii, _GUESSED_LIMIT, _SHORTEST_REACH)
    rows, distances = map(np.concatenate, zip(*held_out, strict=True))
    power = _likeliest_power(distances, labels[rows], forest, power)
    radii, limit = _radii_and_limit(distances, labels[rows], forest)
    reach = max(float(np.quantile(distances.min(1), _SHARE_IN_REACH)), _SHORTEST_REACH)
    return Discriminant(space, parents, power, radii, limit, reach)


def cross_validate(
    fitted: Discriminant, features: Table, labels: Labels
) -> Iterator[tuple[Labels, Bool[np.ndarray, "n classes"], Float[np.ndarray, "n classes"]]]:
    """Some rows at a time, with their labels and probabilities under a fit to the other four fifths of the rows."""
    for rows, distances in _Folds(features, labels, len(fitted.parents)).distances():
        own = probabilities(distances, fitted.power)
        totals = fitted.forest.totals(own)
        yield rows, fitted.forest.path(own, totals), totals


def shrinkage(variances: AnyArray, freedom: AnyArray) -> AnyArray:
    """The share of a covariance that its mean variance replaces (oracle approximating shrinkage; Chen et al., 2010)."""
    xp, relative = variances.__array_namespace__(), variances / variances.sum()
    squares = xp.square(relative).sum()
    unevenness = xp.maximum(squares - 1 / len(variances), 1e-12)
    return xp.clip((squares + 1) / ((freedom + 1) * unevenness), _LEAST_SHRINKAGE, 1)


def probabilities(distances: AnyArray, power: float) -> AnyArray:
    """Only the ratios of the distances count, so an image that is far from every class is sure of none."""
    xp = distances.__array_namespace__()
    weights = (xp.min(distances, axis=1, keepdims=True) / distances) ** power
    return weights / xp.sum(weights, axis=1, keepdims=True)


def strangeness(distances: AnyArray, radii: AnyArray, forest: Forest) -> AnyArray:
    """The logarithm of the distance to the nearest class, against both that class's radius and the next distance.

    The next is that of a class which is neither above nor below the nearest, and at most that of a right angle.
    """
    xp = distances.__array_namespace__()
    nearest = xp.argmin(distances, axis=1)
    start, stop = (xp.take(ends, nearest, mode="clip")[:, None] for ends in (forest.start, forest.stop))
    rival = xp.min(xp.where((start < forest.stop) & (stop > forest.start), 1, distances), axis=1)
    return xp.log(xp.min(distances, axis=1) / xp.sqrt(radii * rival))


def unit(vectors: AnyArray) -> AnyArray:
    """Scaled to length 1. A zero vector stays zero."""
    xp = vectors.__array_namespace__()
    return vectors / xp.sqrt(xp.maximum(xp.einsum("nd,nd->n", vectors, vectors), 1e-24))[:, None]


def sum_by_class(features: Table, labels: Labels, classes: int) -> Float[np.ndarray, "classes d"]:
    """Of the unit features."""
    from scipy.sparse import csr_array

    lengths = np.sqrt(np.maximum(np.einsum("nd,nd->n", features, features), 1e-24))
    return csr_array((1 / lengths, (labels, np.arange(len(labels)))), (classes, len(labels))) @ features


class _Folds:
    """Each class's rows dealt out in turn. A class's only row is never held out."""

    def __init__(self, features: Table, labels: Labels, classes: int) -> None:
        self._features, self._labels, self._classes = features, labels, classes
        self._counts = np.bincount(labels, minlength=classes)
        places = np.argsort(np.argsort(labels, stable=True))
        self._folds = np.where(self._counts[labels] > 1, places % _FOLDS, _FOLDS)
        self._parts = [self._statistics(np.flatnonzero(self._folds == fold)) for fold in range(_FOLDS + 1)]

    def space(self, without: int | None = None) -> Space:
        """Fitted to all the rows, or to all but one fold."""
        kept = [part for fold, part in enumerate(self._parts) if fold != without]
        sums, counts, products = (sum(values[1:], values[0]) for values in zip(*kept, strict=True))
        return Space.of(sums, counts, products)

    def distances(self, most: int | None = None) -> Iterator[tuple[Labels, Float[np.ndarray, "n classes"]]]:
        """At most about so many rows, evenly spread and a few at a time, with their distances when held out."""
        for fold in range(_FOLDS):
            if not len(rows := np.flatnonzero(self._folds == fold)):
                continue
            step = 1 if most is None else math.ceil(len(rows) * _FOLDS / max(most, _FOLDS))
            space = self.space(without=fold)
            for some in _chunks(rows[::step], max(_MOST_PAIRS // self._classes, 1)):
                yield some, space.distances(self._features[some])

    def _statistics(self, rows: Labels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In float64, because the covariance is a small difference of two large sums."""
        width = self._features.shape[1]
        sums, products = np.zeros((self._classes, width)), np.zeros((width, width))
        for some in _chunks(rows, _CHUNK):
            units = unit(self._features[some].astype(np.float64))
            np.add.at(sums, self._labels[some], units)
            products += units.T @ units
        return sums, np.bincount(self._labels[rows], minlength=self._classes), products


def _chunks(rows: Labels, size: int) -> list[Labels]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _likeliest_power(distances: Float[np.ndarray, "n classes"], true: Labels, forest: Forest, guess: float) -> float:
    """The one under which the held-out labels are likeliest, counting how far it is from the guess."""
    is_within = (forest.start >= forest.start[true, None]) & (forest.start < forest.stop[true, None])
    log_ratios = np.log(distances.min(1, keepdims=True) / distances, where=distances < np.inf, out=-distances)

    def cost(log_change: float) -> float:
        weights = np.exp(np.maximum(guess * float(np.exp(log_change)) * log_ratios, -60))
        chances = weights.sum(1, where=is_within) / weights.sum(1)
        # The floor keeps a few wrong labels from making every score timid.
        return float(-np.log(chances + 1e-4).sum() + (log_change / _POWER_DOUBT) ** 2 / 2)

    coarse = min(np.linspace(-2, 2, 9), key=cost)
    return guess * float(np.exp(min(coarse + np.linspace(-0.4, 0.4, 9), key=cost)))


def _radii_and_limit(
    distances: Float[np.ndarray, "n classes"], true: Labels, forest: Forest
) -> tuple[Float[np.ndarray, "classes"], float]:
    """From the distances of held-out images."""
    (count, classes), nearest = distances.shape, distances.argmin(1)
    own = distances[np.arange(count), true]
    totals = np.bincount(true, own, classes) + _RADIUS_PRIOR * own.mean()
    weights = np.bincount(true, minlength=classes) + _RADIUS_PRIOR
    is_right = nearest == true
    radii_without_itself = (totals[nearest] - is_right * own) / (weights[nearest] - is_right)
    found = strangeness(distances, radii_without_itself, forest)
    limit = np.quantile(found, _FAMILIAR_SHARE) + _SMALL_SAMPLE_MARGIN * max(found.std(), 2 * _WIDTH) / count
    return (totals / weights).astype(np.float32), float(limit)


def _spacing(space: Space) -> float:
    """The usual distance from a class to the nearest other, judged by the first few hundred."""
    seen = space.directions[space.allowances > 0]
    if len(seen) == 1:
        return 1.0
    nearest_other = np.partition(seen[:256] @ seen.T, -2, axis=1)[:, -2]
    return max(float(np.median(1 - nearest_other)), _LEAST_DISTANCE)
