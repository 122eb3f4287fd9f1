"""A hierarchy of classes, in time and memory that grow only with their number. It takes NumPy's arrays or JAX's."""

from collections import defaultdict
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Int

Parents = Int[np.ndarray, "classes"]
AnyArray = TypeVar("AnyArray", np.ndarray, Array)

NO_PARENT = -1
UNSTATED = -2


class Forest(NamedTuple):
    """Classes in a depth-first `order`, in which a class and its descendants take the places `start` up to `stop`."""

    parents: Parents
    depths: Int[np.ndarray, "classes"]
    order: Int[np.ndarray, "classes"]
    start: Int[np.ndarray, "classes"]
    stop: Int[np.ndarray, "classes"]

    @classmethod
    def of(cls, parents: Parents) -> "Forest":
        """From each class's parent, or `NO_PARENT`."""
        children = defaultdict(list)
        for child, parent in enumerate(parents.tolist()):
            children[parent].append(child)
        order, waiting = [], children[NO_PARENT]
        while waiting:
            order.append(waiting.pop())
            waiting += children[order[-1]]

        depths, sizes = np.zeros_like(parents), np.ones_like(parents)
        below_another = [column for column in order if parents[column] != NO_PARENT]
        for column in below_another:
            depths[column] = depths[parents[column]] + 1
        for column in reversed(below_another):
            sizes[parents[column]] += sizes[column]
        start = np.argsort(order).astype(np.int32)
        return cls(parents, depths, np.array(order, np.int32), start, start + sizes)

    def totals(self, own: AnyArray) -> AnyArray:
        """[n, classes]: the probability of each class or any below it, from that of each class and none below it."""
        if not self.depths.any():
            return own
        xp = own.__array_namespace__()
        running = xp.cumsum(xp.take(own, self.order, axis=1, mode="clip"), axis=1)
        through_last = xp.take(running, self.stop - 1, axis=1, mode="clip")
        through_first = xp.take(running, self.start, axis=1, mode="clip")
        return xp.clip(own + (through_last - through_first), 0, 1)

    def path(self, own: AnyArray, totals: AnyArray) -> AnyArray:
        """[n, classes]: true from the top down through the likeliest children, until a class itself is likelier."""
        xp, columns = own.__array_namespace__(), np.arange(len(self.parents), dtype=np.int32)
        labels, candidates, staying = own < 0, self.parents == NO_PARENT, xp.zeros((), own.dtype)
        for _ in range(self.depths.max() + 1):
            offers = xp.where(candidates, totals, -1)
            best = xp.argmax(offers, axis=1, keepdims=True)
            goes_on = xp.max(offers, axis=1, keepdims=True) >= staying
            labels = labels | (goes_on & (best == columns))
            candidates = goes_on & (best == self.parents)
            staying = xp.sum(xp.where(best == columns, own, 0), axis=1, keepdims=True)
        return labels
