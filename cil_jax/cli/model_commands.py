"""The commands that work on a model."""

import argparse
import json
from collections.abc import Callable

import cil_jax
from cil_jax.api import DEFAULT_LEARN_CONFIG, HIERARCHY_CONFIG
from cil_jax.cli import model_output

_SUMMARIES = {
    "learn": "teach a model the classes in a folder, or correct them",
    "forget": "take classes or images out of a model, for good",
    "rename": "rename a class, or merge it into another",
    "show": "a model's classes, cross-validated accuracy, confusions and doubtful labels",
    "evaluate": "score a model on labelled images, and write a page of its mistakes",
    "predict": "label images",
    "export": "write a predictor that needs only ONNX Runtime, or only JAX",
    "pack": "copy the pretrained weights into a model, so that it needs no network",
}
NAMES = tuple(_SUMMARIES)
_LABELS = "has a subfolder of images for each class; or a CSV file with the columns path and label"


def add(command: Callable[[str, str, bool], argparse.ArgumentParser]) -> list[argparse.ArgumentParser]:
    """Declare them, each by `command(name, summary, takes_overrides)`."""
    parsers = [command(name, summary, name == "learn") for name, summary in _SUMMARIES.items()]
    learn, forget, rename, show, evaluate, predict, export, _ = parsers
    for one in parsers:
        one.add_argument("model", metavar="MODEL", help="the folder of a model, or of a run")
    learn.add_argument("folder", metavar="FOLDER", nargs="?", help=_LABELS)
    defaults = f"{DEFAULT_LEARN_CONFIG}, or {HIERARCHY_CONFIG} if a hierarchy is given"
    learn.add_argument("--config", help=f"for a new model (default: {defaults})")
    learn.add_argument("--hierarchy", metavar="FILE", help="classes' parents: JSON, or CSV with class and parent")
    forget.add_argument("targets", metavar="CLASS|FILE", nargs="+", help="a class, an image, or a folder of images")
    rename.add_argument("old", metavar="OLD")
    rename.add_argument("new", metavar="NEW")
    evaluate.add_argument("folder", metavar="FOLDER", help=_LABELS)
    evaluate.add_argument("--out", metavar="FILE", default="evaluation.html", help="the page (default: %(default)s)")
    for one in (learn, evaluate):
        one.add_argument("--nested", action="store_true", help="folders inside a class's folder are its children")
        one.add_argument("--skip-unreadable", action="store_true", help="name such files, and go on without them")
    for one in (learn, forget, rename, show, evaluate):
        one.add_argument("--json", action="store_true", help="JSON in place of the text")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="an image, or a folder to search")
    predict.add_argument("--top", type=int, metavar="K", help="also give the K likeliest classes")
    form = predict.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="a line of JSON for each image, in place of the table")
    form.add_argument("--csv", action="store_true", help="CSV in place of the table; `cil learn` can read it")
    export.add_argument("output", metavar="OUT", help="the file to write: ONNX if it ends in .onnx, and else JAX's")
    return parsers


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> int:
    """Run one, and return its exit status."""
    model = arguments.model
    # The functions take these by the same names.
    options = {
        name: value
        for name, value in vars(arguments).items()
        if name in ("imports", "hierarchy", "nested", "skip_unreadable")
    }
    match arguments.command:
        case "predict":
            opened = cil_jax.load_model(model, **options)
            form = "json" if arguments.json else "csv" if arguments.csv else "table"
            results = opened.predict(arguments.paths, arguments.top)
            return 2 if model_output.predictions(results, opened.classes, form, arguments.top or 0) else 0
        case "export":
            cil_jax.export(model, arguments.output, **options)
            return 0
        case "pack":
            cil_jax.pack(model, **options)
            print("The model's folder now holds all that it needs")
            return 0
        case "learn":
            result, say = (
                cil_jax.learn(model, arguments.folder, arguments.config, overrides, **options),
                model_output.learned,
            )
        case "forget":
            result, say = cil_jax.forget(model, arguments.targets, **options), model_output.forgotten
        case "rename":
            result, say = cil_jax.rename(model, arguments.old, arguments.new, **options), model_output.renamed
        case "show":
            result, say = cil_jax.show(model, **options), model_output.shown
        case _:
            result, say = cil_jax.evaluate(model, arguments.folder, arguments.out, **options), model_output.evaluated
    model_output.left_out(result)
    if arguments.json:
        print(json.dumps(result))
    else:
        say(result)
    return 0
