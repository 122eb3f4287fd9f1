"""From a model's rows to its hierarchy and its classifier."""

from typing import NamedTuple

import numpy as np

from cil_jax.data.parent_files import Stated
from cil_jax.models.rows import Rows
from cil_jax.parts.discriminant import Discriminant, fit_discriminant
from cil_jax.parts.forest import NO_PARENT, UNSTATED, Parents
from cil_jax.parts.method import Method


class Fitted(NamedTuple):
    """All that a model needs in order to answer."""

    classes: tuple[str, ...]
    classifier: Discriminant

    @property
    def parents(self) -> dict[str, str]:
        """Of the classes that have one."""
        return by_name(self.classes, self.classifier.parents)


def fit(rows: Rows, method: Method) -> Fitted:
    """The same rows always give the same result."""
    features, labels = rows.table()
    return Fitted(rows.classes, fit_discriminant(features, labels, _parents(rows, method, features, labels)))


def parents_of(rows: Rows, method: Method) -> dict[str, str]:
    """The parents that `fit` would find."""
    return by_name(rows.classes, _parents(rows, method, *rows.table()))


def by_name(classes: tuple[str, ...], parents: Parents) -> dict[str, str]:
    """From columns to names, for the classes that have a parent."""
    return {name: classes[parent] for name, parent in zip(classes, parents.tolist(), strict=False) if parent >= 0}


def _parents(rows: Rows, method: Method, features: np.ndarray, labels: np.ndarray) -> Parents:
    stated = _by_column(rows.classes, rows.stated)
    if method.find_parents is None:
        return np.maximum(stated, NO_PARENT)
    arrivals = np.array([rows.arrivals.get(name, 0) for name in rows.classes])
    return method.find_parents(features, labels, arrivals, stated)


def _by_column(classes: tuple[str, ...], stated: Stated) -> Parents:
    columns = {None: NO_PARENT} | {name: column for column, name in enumerate(classes)}
    return np.array([columns[stated[name]] if name in stated else UNSTATED for name in classes], np.int32)
