"""What every data source returns."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, UInt8


@dataclass(frozen=True)
class Split:
    """Images and labels on the host, in the official file order that split files index."""

    images: UInt8[np.ndarray, "n height width 3"]
    labels: Int[np.ndarray, "n"]


@dataclass(frozen=True)
class Dataset:
    """A labelled image set.

    Attributes:
        description: One line for reports, with the data's credit.
        class_names: The name of each label.
        families: Superclasses that the source itself defines, with their classes.
    """

    description: str
    class_names: tuple[str, ...]
    train: Split
    test: Split
    families: dict[str, list[str]] | None = None

    def fingerprint(self, *selections: np.ndarray) -> str:
        """A hash of the images, their labels and a benchmark's choices among them."""
        digest = hashlib.sha256()
        numbers = (array.astype("<i8") for array in (self.train.labels, self.test.labels, *selections))
        for array in (self.train.images, self.test.images, *numbers):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]
