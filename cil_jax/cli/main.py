"""The `cil` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

import cil_jax
from cil_jax.errors import DivergedError, InputError

_OVERRIDE = "--config."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        _dispatch(sys.argv[1:] if argv is None else argv)
    except (InputError, DivergedError, OSError) as error:
        print("cil:", *str(error).splitlines(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("cil: interrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        return 130
    return 0


def _dispatch(argv: Sequence[str]) -> None:
    parser = _Parser(prog="cil", description="Class-incremental image classification in JAX.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="train and evaluate every stage; a rerun resumes",
        usage="cil run CONFIG[:METHOD] [--workdir DIR] [--config.KEY=VALUE ...]",
        epilog="--config.KEY=VALUE overrides one value of the config, as in --config.train.epochs=5.",
        prog="cil run",
    )
    run.add_argument("config", metavar="CONFIG[:METHOD]", help="a name from `cil list`, or a config file")
    run.add_argument("--workdir", metavar="DIR", help="for checkpoints and results (default: runs/CONFIG-METHOD)")
    commands.add_parser("list", help="configs and methods, a line each")

    words, overrides = _split_overrides(argv)
    arguments = parser.parse_args(words)
    if arguments.command == "run":
        cil_jax.run(arguments.config, arguments.workdir, overrides)
    else:
        for kind, entries in cil_jax.catalogue().items():
            print(f"{kind}:", *(f"  {name:28} {summary}" for name, summary in entries.items()), sep="\n")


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
