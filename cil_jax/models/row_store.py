"""A model's rows on disk.

Each stage holds only what it changed, and one rename of a folder makes it count. The classifier is kept once, under the
hash of the stages that it was fitted to. If it is not there, it is fitted again.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from cil_jax.core.errors import InputError
from cil_jax.core.types import Json
from cil_jax.engine import checkpoints
from cil_jax.models.fitting import Fitted
from cil_jax.models.rows import Key, Rows
from cil_jax.parts.discriminant import Discriminant, Space
from cil_jax.provenance.history import History

_CHANGES, _FEATURES, _CLASSIFIER = "changes.json", "features.f32", "classifier.safetensors"


@dataclass(frozen=True)
class Version:
    """A model as it is after one stage.

    Attributes:
        first: The stage from which its rows are built up.
        digest: A hash of the stages from `first` to `stage`.
    """

    stage: int
    first: int
    digest: str


def newest(folder: Path) -> Version | None:
    """The model's version, or None if it has no finished stage or keeps no rows."""
    stages = checkpoints.stages(folder)
    if not (numbers := stages.numbers()):
        return None
    stored = stages.notes(numbers[-1]).get("learned", {}).get("rows")
    return stored and Version(**stored)


def read(folder: Path, version: Version) -> Rows:
    """The rows of that version."""
    stages, rows, digest = checkpoints.stages(folder), Rows(), ""
    if missing := set(range(version.first, version.stage)) - set(stages.numbers()):
        raise InputError(f"the model {folder} is damaged: it lacks stage {min(missing)}, on which later ones build")
    for number in range(version.first, version.stage + 1):
        changes, features = (stages.file(number, name) for name in (_CHANGES, _FEATURES))
        _apply(json.loads(changes), features, rows)
        digest = _chained(digest, changes)
    if digest != version.digest:
        raise InputError(f"the model {folder} is damaged: its stages are not all of one model")
    return rows


def read_fitted(folder: Path, version: Version) -> Fitted | None:
    """The classifier of that version, if it is there and whole."""
    with suppress(checkpoints.DamagedError):
        notes = _fitted(folder).notes(version.stage)
        if notes["digest"] == version.digest:
            arrays = safetensors.numpy.load(_fitted(folder).file(version.stage, _CLASSIFIER))
            space = Space(*(arrays[name] for name in Space._fields))
            classifier = Discriminant(space, arrays["parents"], radii=arrays["radii"], **notes["numbers"])
            return Fitted(tuple(notes["classes"]), classifier)
    return None


def code_history(folder: Path) -> History:
    """The versions of the code that have worked on the model."""
    return (_fitted(folder).newest_notes() or {}).get("code", [])


def save(folder: Path, version: Version | None, old: Rows | None, new: Rows, fitted: Fitted, code: History) -> Version:
    """Add the stage after `version`. The caller holds the lock.

    Args:
        old: The rows of `version`. Without them the stage holds every row, and all earlier stages are removed.
    """
    stage = version.stage + 1 if version else 0
    first, earlier = (version.first, version.digest) if version and old else (stage, "")
    changes = _changes(old or Rows(), new)
    text = json.dumps(changes).encode()
    saved = Version(stage, first, _chained(earlier, text))
    features = b"".join(new.features[content].astype("<f4").tobytes() for content in changes["contents"])
    try:
        _save_fitted(folder, saved, fitted, code)
        files = {_CHANGES: text, _FEATURES: features}
        checkpoints.stages(folder).save_files(stage, files, {"learned": {"rows": asdict(saved)}})
    finally:
        tidy(folder)
    return saved


def tidy(folder: Path) -> None:
    """Remove all that the newest version does not need. A command that was killed may have left some."""
    version = newest(folder)
    checkpoints.stages(folder).keep_only(range(version.first, version.stage + 1) if version else ())
    _fitted(folder).keep_only([version.stage] if version else ())


def _fitted(folder: Path) -> checkpoints.Series:
    return checkpoints.Series(folder / "checkpoints" / "fitted")


def _save_fitted(folder: Path, version: Version, fitted: Fitted, code: History) -> None:
    classifier = fitted.classifier
    arrays = classifier.space._asdict() | {"parents": classifier.parents, "radii": classifier.radii}
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    numbers = {"power": classifier.power, "limit": classifier.limit, "reach": classifier.reach}
    notes = {"digest": version.digest, "classes": fitted.classes, "numbers": numbers, "code": code}
    _fitted(folder).save_files(version.stage, {_CLASSIFIER: content}, notes)


def _chained(digest: str, changes: bytes) -> str:
    return hashlib.sha256(digest.encode() + changes).hexdigest()[:32]


def _changes(old: Rows, new: Rows) -> Json:
    """`contents` are the images whose features the stage holds, in their order."""
    return {
        "removed": sorted(old.names.keys() - new.names.keys()),
        "added": [[*key, new.names[key]] for key in new.keys if key not in old.names],
        "contents": sorted(new.contents - old.contents),
        "stated": _edits(old.stated, new.stated),
        "arrivals": _edits(old.arrivals, new.arrivals),
    }


def _edits(old: Json, new: Json) -> Json:
    changed = {name: value for name, value in new.items() if name not in old or old[name] != value}
    return {"removed": sorted(old.keys() - new.keys()), "set": changed}


def _apply(changes: Json, features: bytes, rows: Rows) -> None:
    """In place, on rows that nothing has looked at yet."""
    for label, content in changes["removed"]:
        del rows.names[Key(label, content)]
    rows.names.update((Key(label, content), name) for label, content, name in changes["added"])
    if contents := changes["contents"]:
        rows.features.update(zip(contents, np.frombuffer(features, "<f4").reshape(len(contents), -1), strict=True))
    for values, edits in ((rows.stated, changes["stated"]), (rows.arrivals, changes["arrivals"])):
        for name in edits["removed"]:
            del values[name]
        values.update(edits["set"])
