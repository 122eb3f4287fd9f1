"""One call of `learn`: check the model and read the images, and only then lock the model and change it."""

import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core.config import changed, is_untouched, load_config, set_in_vain
from cil_jax.core.errors import InputError
from cil_jax.core.options import Reader
from cil_jax.core.types import Json
from cil_jax.data import folders, labelled, parent_files
from cil_jax.data.labelled import Labelled, LabelSource
from cil_jax.data.parent_files import ParentSource, Stated
from cil_jax.engine import checkpoints, locking, manifest, migrations, workdir
from cil_jax.engine.building import build_method, unread_notice
from cil_jax.models import adding, folding, intake, packing, row_store
from cil_jax.models.editing import Edit
from cil_jax.models.model import Model, no_rows, steadily
from cil_jax.models.rows import Rows
from cil_jax.parts.method import Method
from cil_jax.provenance.history import listing

_AMPLE = 2**31 - 1
# A model that began as a run may need that run's data, for its exemplars.
_PLACES_OF_DATA = ("data.dir", "data.splits", "data.hierarchy", "data.source")


@dataclass(frozen=True)
class Lesson:
    """What the user gives. `cil_jax.learn` explains each."""

    images: LabelSource | None
    hierarchy: ParentSource | None = None
    nested: bool = False
    skip_unreadable: bool = False


def learn(folder: Path, lesson: Lesson, config: ConfigDict) -> Json:
    """See `cil_jax.learn`."""
    # A run's key for its hierarchy says the same as --hierarchy. A stored value, and that of a run's workdir, does not.
    file = config.data.get("hierarchy")
    if file and not is_untouched(config, "data.hierarchy") and "data" not in manifest.read(folder):
        lesson, config = replace(lesson, hierarchy=lesson.hierarchy or file), changed(config, {"data.hierarchy": None})
    given, stated = _read_labels(folder, lesson)
    config = _suited_to(folder, config)
    method, read = _checked_method(folder, config, given)
    known = steadily(folder, _stored_rows).with_stated(stated)  # A cycle is refused before any image is read.
    if stated and not _keeps_rows(folder, method):
        raise no_rows(folder, "be told a hierarchy")
    images = intake.read(given, method.encoder, known.features, lesson.skip_unreadable)
    del known

    with locking.lock(folder, wait=True):
        # Another call may have made the model while this one read its images.
        workdir.check_config(folder, config, read.keys)
        manifest.check_weights(folder, stored := manifest.read(folder), method.encoder)
        if not (finished := checkpoints.stages(folder).numbers()) and "data" in stored:
            raise InputError(f"the run in {folder} has not finished its first stage; resume it with `cil run`")
        _say(unread_notice(config.method, set_in_vain(config, {*read.keys, *_PLACES_OF_DATA})))
        if not (finished and packing.own_weights(folder)):
            workdir.record(folder, config, method.encoder, unread=stored.get("unread", ()))
        model = Model.open(folder) if finished else None
        if _keeps_rows(folder, method):
            edit = Edit.of(model) if model else Edit(folder, config, method, None, Rows(), {})
            report = adding.add(edit, images, stated)
        else:
            report = folding.add(folder, config, model, images)

    _say(intake.names_alike(report["classes"], report["learned"]))
    if waiting := sorted(stated.keys() - set(report["classes"])):
        _say([f"The hierarchy names classes that have no images yet: {listing(list(map(repr, waiting)))}"])
    return report | {"skipped": images.skipped}


def _read_labels(folder: Path, lesson: Lesson) -> tuple[Labelled, Stated]:
    stated = {} if lesson.hierarchy is None else parent_files.read(lesson.hierarchy)
    if lesson.images is None:
        if not stated:
            raise InputError("there is nothing to learn; give a folder of classes, a table of labels, or --hierarchy")
        Model.require(folder)
        return Labelled(), stated
    given = labelled.read(lesson.images, folder, lesson.nested)
    if not stated and isinstance(lesson.images, str | Path):
        unused = sorted(Path(lesson.images).expanduser().glob("hierarchy.*"))
        _say([f"Passing over {path}; --hierarchy takes the parents from it" for path in unused])
    return given, {**given.parents, **stated}


def _suited_to(folder: Path, config: ConfigDict) -> ConfigDict:
    """So that a model's first command still works, though a shipped value or its weights' place has changed."""
    if not (folder / "config.json").exists():
        return config
    config = migrations.with_earlier_defaults(config, load_config(workdir.stored_config(folder)))
    return packing.with_own_weights(folder, config) if is_untouched(config, "model.pretrained") else config


def _checked_method(folder: Path, config: ConfigDict, given: Labelled) -> tuple[Method, Reader]:
    """The method checks its config before any image is read."""
    workdir.check_config(folder, config, ("setting", "method"))
    contents = folders.entries(folder) if folder.exists() else []
    if (is_new := folder / "config.json" not in contents) and contents:
        raise InputError(f"{folder} is not a model and not empty; the model comes first, and then the images")
    spec = folding.spec_for(None, list(Counter(label for label, _ in given.images).values()) or [1])
    if not is_new:  # Its first stage has passed the checks of its sizes.
        spec = replace(spec, base_classes=_AMPLE, smallest_base_class=_AMPLE)
    method = build_method(config, spec, read := Reader(config))
    if method.history:
        raise InputError(
            f"{config.method} trains on all of a benchmark's earlier images, so it cannot learn from folders"
        )
    workdir.check_config(folder, config, read.keys)
    manifest.check_weights(folder, manifest.read(folder), method.encoder)
    return method, read


def _stored_rows(folder: Path) -> Rows:
    version = row_store.newest(folder)
    return row_store.read(folder, version) if version else Rows()


def _keeps_rows(folder: Path, method: Method) -> bool:
    """The first stage decides, for all the model's life."""
    if checkpoints.stages(folder).numbers():
        return steadily(folder, row_store.newest) is not None
    return method.keeps_rows


def _say(notices: list[str]) -> None:
    for notice in notices:
        print(notice, file=sys.stderr)
