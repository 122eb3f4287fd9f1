"""Forgetting images and renaming classes. Each gives the model that never saw the mistake."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cil_jax.core.errors import InputError, require_known, unknown
from cil_jax.core.types import Json
from cil_jax.data import folders, items
from cil_jax.models import editing
from cil_jax.models.editing import Edit
from cil_jax.models.intake import content_of
from cil_jax.models.rows import Rows
from cil_jax.networks import feature_cache


def forget(folder: Path, targets: list[str | os.PathLike[str]]) -> Json:
    """See `cil_jax.forget`."""
    if not targets:
        raise InputError("name at least one class or file to forget")
    with editing.locked(folder) as model:
        model.require_rows("forget")
        edit = Edit.of(model)
        before = rows = edit.rows
        contents = set()
        for target in targets:
            if isinstance(target, str) and (name := folders.class_name(target)) in before.classes:
                rows = rows.without_class(name)
            else:
                contents |= _contents_at(before, os.fspath(target))
        rows = rows.without({key for key in rows.names if key.content in contents})
        report = edit.save(rows, erase_history=True)

    feature_cache.discard([before.features[content] for content in before.features.keys() - rows.contents])
    gone = [key for key in before.keys if key not in rows.names]
    still_shared = {key.content for key in gone} & rows.contents
    return report | {"forgotten": dict(Counter(key.label for key in gone)), "shared": len(still_shared)}


def rename(folder: Path, old: str, new: str) -> Json:
    """See `cil_jax.rename`."""
    old, new = folders.class_name(old), folders.checked_name(new, f"the class {new!a}")
    with editing.locked(folder) as model:
        model.require_rows("rename a class")
        edit = Edit.of(model)
        require_known("class", old, edit.rows.classes)
        report = edit.save(edit.rows if old == new else edit.rows.renamed(old, new))
    return report | {"renamed": [old, new], "merged": old != new and new in edit.rows.classes}


def _contents_at(rows: Rows, path: str) -> set[str]:
    """The learned images that are now in this file or folder or, if there are none, that were there when learned."""
    present = set()
    for item in items.expand(path) if path else ():
        if isinstance(item, items.Item):
            with suppress(InputError):  # The file may be gone.
                present.add(content_of(item))
    if found := present & rows.contents:
        return found

    place = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
    named = {key.content for key, name in rows.names.items() if name in (path, place)}
    below = {key.content for key, name in rows.names.items() if path and name.startswith(place + os.sep)}
    if len(named) > 1:
        raise InputError(f"{len(named)} different images were learned under the name {path}; give the file itself")
    if named or below:
        return named | below
    if present:
        raise InputError(f"the model has learned no image that is in {path}")
    raise unknown("class or file", path, rows.classes)
