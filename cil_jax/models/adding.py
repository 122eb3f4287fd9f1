"""Adding one call's images to a model's rows. A known image that comes under another class has moved."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations

from cil_jax.core.errors import InputError
from cil_jax.core.types import Json
from cil_jax.data.parent_files import Stated, ancestors
from cil_jax.models import fitting
from cil_jax.models.editing import Edit
from cil_jax.models.intake import Intake, labels_by_content
from cil_jax.models.rows import Key, Rows


def add(edit: Edit, intake: Intake, stated: Stated) -> Json:
    """Save the model with these images and parents, and return what `cil_jax.learn` does."""
    before, given = edit.rows, intake.images.keys()
    rows = replace(before, features=intake.features | before.features).with_stated(stated)
    for old, new in _renamed_classes(rows, given).items():
        rows = rows.renamed(old, new)
    rows = rows.without(_left_behind(rows, given, edit.parents))
    rows = rows.added({key: item.lasting_name for key, item in intake.images.items()}, edit.stage)

    # An image that is still in two classes may stay in both if one turns out to be above the other.
    labels = labels_by_content(given)
    shared = {
        content: every for content, every in labels_by_content(rows.keys).items() if content in labels and every[1:]
    }
    parents = fitting.parents_of(rows, edit.method) if shared else {}
    conflicts = {content for content in shared if not _on_one_path(labels[content], parents)}
    rows = rows.without(
        {
            Key(label, content)
            for content, every in shared.items()
            for label in every
            if content in conflicts or not _on_one_path([label, *labels[content]], parents)
        }
    )
    if conflicts and not rows.names:
        raise InputError(f"every image is in several classes, such as {' and '.join(intake.conflicts(conflicts)[0])}")
    return edit.save(rows) | _report(before, rows, intake) | {"conflicts": intake.conflicts(conflicts)}


def _renamed_classes(rows: Rows, given: Collection[Key]) -> dict[str, str]:
    """The known classes of which every image now comes under one new name, unless that was stated to be a relative."""
    labels, named = labels_by_content(given), {key.label for key in given}
    arrived: dict[str, Counter[str]] = defaultdict(Counter)
    for key in rows.names:
        if key.label not in named:
            arrived[key.label].update(label for label in labels.get(key.content, ()) if label not in rows.counts)
    renamed = {}
    for old, counts in arrived.items():
        if len(counts) == 1 and counts.total() == rows.counts[old] and not _on_one_path([old, *counts], rows.stated):
            (renamed[old],) = counts
    return renamed


def _left_behind(rows: Rows, given: Collection[Key], parents: Mapping[str, str]) -> set[Key]:
    """The rows of the given images that have surely moved.

    That is so if the old class's folder is given again without the image, or if the two classes are known to be no
    relatives. A new class may yet prove to be one.
    """
    labels = labels_by_content(given)
    given_again = {key.label for key in given if key in rows.names}
    moved = set()
    for key in rows.names:
        if key.content not in labels or key in given:
            continue
        known = [label for label in labels[key.content] if label in rows.counts]
        are_relatives = any(_on_one_path([key.label, *known], tree) for tree in (parents, rows.stated))
        if key.label in given_again or not are_relatives:
            moved.add(key)
    return moved


def _on_one_path(labels: Collection[str], parents: Mapping[str, str | None]) -> bool:
    """Whether of any two of these classes, one is above the other."""
    pairs = combinations(set(labels), 2)
    return all(one in ancestors(parents, other) or other in ancestors(parents, one) for one, other in pairs)


def _report(before: Rows, after: Rows, intake: Intake) -> Json:
    added = Counter(key.label for key in after.keys if key not in before.names)
    now = {key.content: key for key in intake.images if key in after.names}
    moved = [
        {"path": intake.images[now[key.content]].name, "from": key.label, "to": now[key.content].label}
        for key in before.keys
        if key not in after.names and key.content in now
    ]
    return {
        "learned": {name: count for name, count in added.items() if name not in before.counts},
        "updated": {name: count for name, count in added.items() if name in before.counts},
        "repeated": intake.copies + sum(key in before.names and key in after.names for key in intake.images),
        "moved": moved,
    }
