"""One change of a model that keeps rows: reading them, and saving the new ones with their classifier."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core.errors import InputError
from cil_jax.core.storage import in_bucket
from cil_jax.core.types import Json
from cil_jax.engine import locking
from cil_jax.models import fitting, row_store
from cil_jax.models.model import Model
from cil_jax.models.rows import Rows
from cil_jax.parts.method import Method
from cil_jax.provenance import history, sources


@dataclass(frozen=True)
class Edit:
    """A model as it is while the lock is held. A new one has no `version`."""

    folder: Path
    config: ConfigDict
    method: Method
    version: row_store.Version | None
    rows: Rows
    parents: dict[str, str]

    @classmethod
    def of(cls, model: Model) -> "Edit":
        """For a model that was opened under the lock."""
        row_store.tidy(model.folder)
        return cls(model.folder, model.config, model.method, model.version, model.read_rows(), model.parents)

    @property
    def stage(self) -> int:
        """The number of the stage that it would add."""
        return self.version.stage + 1 if self.version else 0

    def save(self, rows: Rows, erase_history: bool = False) -> Json:
        """Refit and save, if anything has changed.

        Returns:
            The new `stage` or None, the `classes` and `parents`, and the `changed_parents` and `removed` classes.
        """
        if not rows.names:
            raise InputError(f"that would leave {self.folder} with no images, so nothing is changed")
        stage, parents = None, self.parents
        if (rows.names, rows.stated) != (self.rows.names, self.rows.stated):
            fitted = fitting.fit(rows, self.method)
            code = code_history(self.folder, self.config, row_store.code_history(self.folder), self.stage)
            row_store.save(self.folder, self.version, None if erase_history else self.rows, rows, fitted, code)
            stage, parents = self.stage, fitted.parents
        return {
            "stage": stage,
            "classes": list(rows.classes),
            "parents": parents,
            "changed_parents": changed_parents(self.rows.classes, self.parents, rows.classes, parents),
            "removed": sorted(set(self.rows.classes) - set(rows.classes)),
        }


@contextmanager
def locked(folder: Path) -> Iterator[Model]:
    """An existing model, which no other command changes within the block."""
    refuse_bucket(folder)
    Model.require(folder)
    with locking.lock(folder, wait=True):
        yield Model.open(folder)


def refuse_bucket(folder: Path) -> None:
    """Only a model on a disk can be changed."""
    if in_bucket(folder):
        raise InputError(f"a bucket cannot be locked, so copy {folder} to a disk before changing it")


def changed_parents(
    old_classes: tuple[str, ...], old: dict[str, str], classes: tuple[str, ...], new: dict[str, str]
) -> dict[str, list[str | None]]:
    """The old and the new parent of each class that was known before, if they differ."""
    kept = sorted(set(old_classes) & set(classes))
    return {name: [old.get(name), new.get(name)] for name in kept if old.get(name) != new.get(name)}


def code_history(folder: Path, config: ConfigDict, earlier: history.History, stage: int) -> history.History:
    """A model outlives the code that began it, and its earlier images may be gone. So a change is said, not refused."""
    code = sources.code_of(config)
    if notice := history.check(folder, earlier, code, allow_change=True):
        print(notice, file=sys.stderr)
    return history.extended(earlier, code, stage)
