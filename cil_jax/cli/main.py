"""The `cil` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import cil_jax
from cil_jax.api import DEFAULT_LEARN_CONFIG
from cil_jax.cli import output
from cil_jax.errors import DivergedError, InputError

_OVERRIDE = "--config."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        words, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
        arguments = _parser().parse_args(words)
        if overrides and arguments.command not in ("run", "learn"):
            raise InputError(f"`cil {arguments.command}` takes no {_OVERRIDE}KEY")
        return _dispatch(arguments, overrides)
    except BrokenPipeError:  # Whatever read our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, DivergedError, OSError) as error:
        output.complain(str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        output.complain("interrupted; the same command goes on from what was saved")
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cil", description="Class-incremental image classification in JAX.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, overridden: bool = False) -> argparse.ArgumentParser:
        epilog = "--config.KEY=VALUE overrides one value of the config, as in --config.train.epochs=5."
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog if overridden else None)

    run = command("run", "train and evaluate every stage; a rerun resumes", overridden=True)
    run.add_argument("config", metavar="CONFIG[:METHOD]", help="a name from `cil list`, or a config file")
    run.add_argument("--workdir", metavar="DIR", help="for checkpoints and results (default: runs/CONFIG-METHOD)")
    learn = command("learn", "teach a model the classes in a folder", overridden=True)
    predict = command("predict", "label images")
    export = command("export", "write a predictor that needs only JAX")
    for one in (learn, predict, export):
        one.add_argument("model", metavar="MODEL", help="the folder of a model, or of a run")
    learn.add_argument("folder", metavar="FOLDER", help="has a subfolder of images for each class")
    learn.add_argument("--config", help=f"for a new model (default: {DEFAULT_LEARN_CONFIG})")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="an image, or a folder to search")
    predict.add_argument("--json", action="store_true", help="a line of JSON for each image, in place of the table")
    export.add_argument("output", metavar="OUT", help="the file to write")
    command("list", "configs and methods, a line each")
    return parser


def _dispatch(arguments: argparse.Namespace, overrides: dict[str, str]) -> int:
    match arguments.command:
        case "run":
            cil_jax.run(arguments.config, arguments.workdir, overrides)
        case "learn":
            output.learned(cil_jax.learn(arguments.model, arguments.folder, arguments.config, overrides))
        case "predict":
            model = cil_jax.load_model(arguments.model)
            return 2 if output.predictions(model.predict(arguments.paths), model.classes, arguments.json) else 0
        case "export":
            cil_jax.export(arguments.model, arguments.output)
        case _:
            output.catalogue(cil_jax.catalogue())
    return 0


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    words, overrides = [], {}
    remaining = iter(argv)
    for word in remaining:
        if not word.startswith(_OVERRIDE):
            words.append(word)
            continue
        key, equals, attached = word.removeprefix(_OVERRIDE).partition("=")
        value = attached if equals else next(remaining, "")
        if not value or (not equals and value.startswith("--")):
            raise InputError(f"{_OVERRIDE}{key} needs a value, as in {_OVERRIDE}{key}=VALUE")
        overrides[key] = value
    return words, overrides
