"""Scores of label sets, for each sample, from 0 to 1. They take NumPy or JAX arrays."""

from jaxtyping import Array, Bool, Shaped
from numpy import ndarray

Labels = Bool[Array | ndarray, "n classes"]
Scores = Shaped[Array | ndarray, "n"]


def jaccard(predicted: Labels, true: Labels) -> Scores:
    """The size of the sets' intersection over that of their union."""
    return (predicted & true).sum(-1) / (predicted | true).sum(-1).clip(min=1)


def precision_weighted_jaccard(predicted: Labels, true: Labels) -> Scores:
    """Jaccard similarity times precision (UAHR, Eq. 6).

    An empty prediction scores 0, as in the IIRC benchmark.
    """
    return jaccard(predicted, true) * (predicted & true).sum(-1) / predicted.sum(-1).clip(min=1)


def strict_accuracy(predicted: Labels, true: Labels) -> Scores:
    """Whether the sets are equal."""
    return (predicted == true).all(-1)
