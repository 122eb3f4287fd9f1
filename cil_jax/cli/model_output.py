"""What the commands on a model print. Each function takes the result of the Python function."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from cil_jax.cli.output import as_text, complain, some
from cil_jax.core.types import Json

_UNKNOWN = "unknown; nearest: "
_MOST_PAIRS = 5


def left_out(result: Json) -> None:
    """Name each image that a command went on without."""
    for reason in result.get("skipped", ()):
        complain(f"skipped: {reason}")
    for names in result.get("conflicts", ()):
        complain(f"one image is in several classes, and is learned in none: {' and '.join(names)}")


def learned(result: Json) -> None:
    """Of `cil_jax.learn`."""
    for verb in ("learned", "updated"):
        for name, count in result[verb].items():
            parent = f", as a kind of {result['parents'][name]}" if name in result["parents"] else ""
            _say(f"{verb.title()} {name} from {some(count, 'image')}{parent}")
    for (old, new), count in Counter((move["from"], move["to"]) for move in result["moved"]).items():
        _say(f"Moved {some(count, 'image')} from {old} to {new}")
    if result["repeated"]:
        _say(f"Passed over {some(result['repeated'], 'image')} that the model had learned before")
    _changes(result)


def forgotten(result: Json) -> None:
    """Of `cil_jax.forget`."""
    for name, count in result["forgotten"].items():
        _say(f"Forgot {some(count, 'image')} of {name}")
    if result["shared"]:
        _say(f"A parent or a child still has {result['shared']:,} of those; give their files to forget them there too")
    _changes(result)


def renamed(result: Json) -> None:
    """Of `cil_jax.rename`."""
    old, new = result["renamed"]
    _say(f"Merged {old} into {new}" if result["merged"] else f"Renamed {old} to {new}")
    _changes(result | {"removed": [name for name in result["removed"] if name != old]})


def shown(result: Json) -> None:
    """Of `cil_jax.show`."""
    classes = result["classes"]
    headings = ["Class", "Images", "Accuracy (%)"]
    rows = [[one["name"], _number(one["images"], ","), _number(one["accuracy"], ".1f")] for one in classes]
    if any(one["parent"] for one in classes):
        headings.append("Parent")
        for row, one in zip(rows, classes, strict=True):
            row.append((one["parent"] or "-") + " (stated)" * one["stated"])
    _table(headings, rows)
    _say(f"The model knows {some(len(classes), 'class', 'es')} and has had {some(result['stages'], 'stage')}")
    if result["accuracy"] is not None:
        _say(f"Cross-validated accuracy: {result['accuracy']:.1f}%. Photos from another day or place may score lower")
    _confusions(result["confusions"])
    if result["suspects"]:
        _say("Likeliest to be mislabelled:")
    for one in result["suspects"]:
        _say(f"  {one['path']} is in {one['label']}, and looks like {one['predicted']} ({one['score']:.0%})")


def evaluated(result: Json) -> None:
    """Of `cil_jax.evaluate`."""
    flagged = "" if result["unknown"] is None else f", and {result['unknown']:.1f}% flagged as unknown"
    _say(f"Accuracy: {result['accuracy']:.1f}% of {some(result['images'], 'image')}{flagged}")
    if result["learned"]:
        _say(f"The model has learned {result['learned']:,} of these images, so it will do worse on new ones")
    if (others := result["other_classes"])["images"]:
        flagged = "" if others["unknown"] is None else f"; {others['unknown']:.1f}% of them are flagged as unknown"
        classes = f"{some(len(others['names']), 'class', 'es')} that it does not know, such as {others['names'][0]}"
        _say(f"Left out {some(others['images'], 'image')} of {classes}{flagged}")
    _confusions(result["confusions"][:_MOST_PAIRS])
    _say(f"Page: {result['page']}")


def predictions(results: Iterable[Json], classes: Sequence[str], form: str, top: int) -> int:
    """Print each result as it comes, as `table`, `json` or `csv`, and return how many were errors."""
    from rich.cells import cell_len

    top = min(top, len(classes))
    width, errors = (max(map(cell_len, classes)) + len(" (100%)")) * max(top, 1), 0
    table = csv.writer(sys.stdout, lineterminator="\n")
    if form == "table":
        print(f"{'Labels':{width}}  Image")
    if form == "csv":
        ranked = [f"{column}_{rank}" for rank in range(1, top + 1) for column in ("top", "score")]
        table.writerow(["path", "label", "score", "unknown", "all_labels", *ranked])
    for result in results:
        if "error" in result:
            complain(result["error"])
            errors += 1
        elif form == "json":
            print(json.dumps(result))
        elif form == "csv":
            table.writerow(_cells(result))
        else:
            labels = _labels_with_scores(result)
            _say(f"{labels}{' ' * (width - cell_len(labels))}  {result['path']}")
    return errors


def _labels_with_scores(result: Json) -> str:
    pairs = zip(result["labels"], result["scores"], strict=True)
    shown = [(one["label"], one["score"]) for one in result["top"]] if "top" in result else pairs
    return _UNKNOWN * bool(result["unknown"]) + (", ".join(f"{name} ({score:.0%})" for name, score in shown) or "-")


def _cells(result: Json) -> list[str]:
    from cil_jax.data.tables import as_cell

    label, score = (result["labels"] or [""])[-1], (result["scores"] or [""])[-1]
    unknown = "" if result["unknown"] is None else str(result["unknown"]).lower()
    ranked = [one[field] for one in result.get("top", ()) for field in ("label", "score")]
    cells = [result["path"], label, score, unknown, " > ".join(result["labels"]), *ranked]
    return [as_cell(as_text(str(cell))) for cell in cells]


def _changes(result: Json) -> None:
    for name in result["removed"]:
        _say(f"The class {name} is gone")
    for name, (old, new) in result["changed_parents"].items():
        now = f"is now a kind of {new}" if new else "now has no parent"
        _say(f"{name} {now}, and " + (f"was a kind of {old}" if old else "had no parent"))
    ending = "is unchanged" if result["stage"] is None else f"has had {some(result['stage'] + 1, 'stage')}"
    _say(f"The model knows {some(len(result['classes']), 'class', 'es')} and {ending}")


def _confusions(pairs: Sequence[Json]) -> None:
    if pairs:
        _say("Most confused:")
    for one in pairs:
        _say(f"  {one['label']} as {one['predicted'] or 'nothing'}: {some(one['images'], 'image')}")


def _table(headings: list[str], rows: list[list[str]]) -> None:
    from cil_jax.report.terminal import print_table

    print_table(headings, [list(map(as_text, row)) for row in rows], named=True)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _say(line: str) -> None:
    print(as_text(line))
