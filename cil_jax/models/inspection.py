"""What a model knows, and how well: by cross-validation on its own rows, or on labelled images."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cil_jax.core.errors import InputError, UnreadableError
from cil_jax.core.types import Json
from cil_jax.data import folders, labelled
from cil_jax.data.items import Item
from cil_jax.data.labelled import LabelSource
from cil_jax.models import mistakes
from cil_jax.models.intake import content_of
from cil_jax.models.mistakes import Outcome
from cil_jax.models.model import Answer, Model, no_rows, steadily
from cil_jax.models.rows import Rows
from cil_jax.parts import discriminant

_MOST_LISTED = 10


def show(folder: Path) -> Json:
    """See `cil_jax.show`."""
    model, rows = steadily(folder, _with_its_rows)
    counts: Sequence[int | None]
    if model.version:
        counts, outcomes = [rows.counts[name] for name in model.classes], _cross_validated(model, rows)
    else:
        print(no_rows(folder, "be cross-validated"), file=sys.stderr)
        counts, outcomes = _counts_in_state(model), []
    scored, parents = mistakes.by_class(outcomes), model.parents
    classes = [
        {
            "name": name,
            "images": count,
            "parent": parents.get(name),
            "stated": name in rows.stated,
            "accuracy": scored.get(name, {}).get("accuracy"),
        }
        for name, count in zip(model.classes, counts, strict=True)
    ]
    return {
        "classes": classes,
        "stages": model.stages,
        "accuracy": mistakes.accuracy(outcomes),
        "confusions": mistakes.confusions(outcomes)[:_MOST_LISTED],
        "suspects": mistakes.surest_wrong(outcomes)[:_MOST_LISTED],
    }


def evaluate(folder: Path, source: LabelSource, nested: bool, skip_unreadable: bool) -> tuple[Json, dict[str, Item]]:
    """The result of `cil_jax.evaluate` less its page, and the images by name."""
    model, rows = steadily(folder, _with_its_rows)
    given = labelled.read(source, folder, nested)
    spelling = {folders.class_name(name): name for name in model.classes}
    if given.images and not any(label in spelling for label, _ in given.images):
        raise InputError(f"{folder} knows none of these images' classes, such as {given.images[0][0]!r}")

    problems, outcomes, flags, other_flags, learned = list(given.problems), [], [], [], 0
    for (label, item), answer in zip(given.images, model.answer_images([i for _, i in given.images]), strict=True):
        if isinstance(answer, InputError):
            problems.append(answer)
            continue
        entry = model.entry(answer)
        if label in spelling:
            outcomes.append(Outcome.of(item.name, spelling[label], entry))
            flags.append(entry["unknown"])
            learned += content_of(item) in rows.contents
        else:
            other_flags.append(entry["unknown"])
    if problems and not (skip_unreadable and outcomes):
        raise UnreadableError.of(problems, "Nothing is scored" + "; --skip-unreadable scores the rest" * bool(outcomes))

    result = {
        "accuracy": mistakes.accuracy(outcomes),
        "images": len(outcomes),
        "learned": learned if model.version else None,
        "calibration_error": None if model.parents else mistakes.calibration_error(outcomes),
        "unknown": _share(flags),
        "other_classes": {
            "names": sorted({label for label, _ in given.images} - spelling.keys()),
            "images": len(other_flags),
            "unknown": _share(other_flags),
        },
        "classes": mistakes.by_class(outcomes),
        "confusions": mistakes.confusions(outcomes),
        "wrong": mistakes.surest_wrong(outcomes),
        "skipped": [str(problem) for problem in problems],
    }
    return result, {item.name: item for _, item in given.images}


def _with_its_rows(folder: Path) -> tuple[Model, Rows]:
    model = Model.open(folder)
    return model, model.read_rows()


def _cross_validated(model: Model, rows: Rows) -> list[Outcome]:
    assert model.classifier
    outcomes = []
    for positions, labels, scores in discriminant.cross_validate(model.classifier, *rows.table()):
        for position, chosen, row in zip(positions, labels, scores, strict=True):
            key = rows.keys[position]
            outcomes.append(Outcome.of(rows.names[key], key.label, model.entry(Answer(chosen, row))))
    return outcomes


def _counts_in_state(model: Model) -> list[int | None]:
    if model.state.counts is None:
        return [None] * len(model.classes)
    return np.asarray(model.state.counts, int)[: len(model.classes)].tolist()


def _share(flags: list[bool | None]) -> float | None:
    """In per cent."""
    return 100 * flags.count(True) / len(flags) if flags and None not in flags else None
