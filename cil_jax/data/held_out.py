"""Scoring on training images that are set aside, so that no setting is chosen on the test set."""

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.core.sharing import shared
from cil_jax.data.dataset import Dataset, Split


@shared
def held_out(dataset: Dataset, classes: int) -> Dataset:
    """A set of the first classes' training images alone. Each class's last fifth is its test split."""
    train, kind = dataset.train, "base class" if classes < len(dataset.class_names) else "class"
    members = [np.flatnonzero(train.labels == label) for label in range(classes)]
    if (fewest := min(map(len, members))) < 5:
        raise InputError(f"data.evaluate_on=held_out needs 5 training images in each {kind}, and one has {fewest}")
    parts = map(np.concatenate, zip(*(np.split(rows, [-(len(rows) // 5)]) for rows in members), strict=True))
    kept, held = (Split(train.images[rows], train.labels[rows]) for rows in parts)
    description = f"{dataset.description}, scored on held-out images of the {kind}es"
    as_listed = dataset.as_listed and held_out(dataset.as_listed, classes)
    return Dataset(description, dataset.class_names[:classes], kept, held, as_listed=as_listed)
