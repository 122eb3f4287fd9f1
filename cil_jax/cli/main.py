"""The `cil` command."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import cil_jax
from cil_jax.cli import model_commands, output
from cil_jax.core.errors import DivergedError, InputError, Preempted, UnreadableError
from cil_jax.core.storage import place

_OVERRIDE = "--config."
_PASSED_ON = ("overwrite", "allow_code_change", "imports")
_HOSTS = "Slurm, Open MPI and GKE need none of these."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def script() -> int:
    """`main` in a process of its own."""
    # Importing JAX and tracing make many objects that last. Searching them for cycles, as they are made and again at
    # the exit, would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    again = "the same command"
    try:
        words, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
        arguments = _parser().parse_args(words)
        if overrides and arguments.command not in ("run", "sweep", "demo", "learn"):
            raise InputError(f"`cil {arguments.command}` takes no {_OVERRIDE}KEY")
        again += " without --overwrite" * vars(arguments).get("overwrite", False)
        return _dispatch(arguments, overrides)
    except BrokenPipeError:  # Whatever read our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UnreadableError as error:
        for line in error.args:
            output.complain(line)
        return 2
    except (InputError, DivergedError) as error:
        output.complain(str(error))
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        output.complain(f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except Preempted as stop:
        output.complain(f"stopped and saved; {again} goes on from here")
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        output.complain(f"interrupted; {again} goes on from what was saved")
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cil", description="Class-incremental image classification in JAX.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, overridden: bool = False) -> argparse.ArgumentParser:
        epilog = "--config.KEY=VALUE overrides one value of the config, as in --config.train.epochs=5."
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog if overridden else None)

    run = command("run", "train and evaluate every stage; a rerun resumes", overridden=True)
    run.add_argument("config", metavar="CONFIG[:METHOD]", help="a name from `cil list`, a config file, or a workdir")
    run.add_argument("--workdir", metavar="DIR", help="for checkpoints and results (default: runs/CONFIG-METHOD)")
    sweep = command("sweep", "run many variants and seeds, and compare them; a rerun resumes", overridden=True)
    sweep.add_argument("sweep", metavar="SWEEP", help="a name from `cil list`, or a sweep file")
    sweep.add_argument("--workdir", metavar="DIR", help="gets a workdir for each run (default: runs/sweep-SWEEP)")
    sweep.add_argument("--base", metavar="CONFIG[:METHOD]", help="a config in place of the sweep's own")
    demo = command("demo", "each paper's method, its baseline and our recipe, on generated images", overridden=True)
    demo.add_argument("--workdir", metavar="DIR", default="runs/demo", help="for its six runs (default: runs/demo)")
    for one in (run, sweep):
        one.add_argument("--dry-run", action="store_true", help="check the config, data and memory; no training")
        one.add_argument("--platform", help="for --dry-run: cpu, gpu, tpu or tpu-KIND (default: what is at hand)")
        one.add_argument("--devices", type=int, metavar="N", help="for --dry-run (default: what is at hand)")
        one.add_argument("--json", action="store_true", help="for --dry-run: JSON in place of the table")
    for one in (run, sweep, demo):
        rerun = one.add_mutually_exclusive_group()
        rerun.add_argument("--overwrite", action="store_true", help="first remove what an earlier run wrote there")
        rerun.add_argument("--allow-code-change", action="store_true", help="resume although the code was edited")
    for hosts in (one.add_argument_group("several hosts", _HOSTS) for one in (run, sweep)):
        hosts.add_argument("--distributed", action="store_true", help="let JAX look for the cluster, as on a TPU VM")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
        hosts.add_argument("--processes", type=int, metavar="N")
        hosts.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")
    report = command("report", "compare runs and sweeps: HTML, Markdown, LaTeX, CSV and figures")
    report.add_argument("folders", metavar="DIR", nargs="+", help="a run, a sweep, or a folder of them")
    report.add_argument("--out", metavar="DIR", default="report", help="for the files (default: report)")
    report.add_argument("--baseline", metavar="ROW", help="for paired differences (default: the first row)")
    report.add_argument(
        "--spread", default="interval", help="after each mean: interval (95%%, the default) or deviation"
    )
    report.add_argument("--stages", metavar="N,N,...", type=_numbers, help="of the table by stages (default: all)")
    summary = "a row's name in the LaTeX tables, as LaTeX; may be repeated"
    report.add_argument("--label", metavar=("ROW", "LATEX"), nargs=2, action="append", default=[], help=summary)
    detail = report.add_mutually_exclusive_group()
    detail.add_argument("--detail", metavar="ROW", default=True, help="whose model to draw (default: the best row)")
    detail.add_argument("--no-detail", dest="detail", action="store_false", default=True, help="open no model or data")
    for one in (run, sweep, report, *model_commands.add(command)):
        summary = "a Python file that registers a method, backbone or optimiser; may be repeated"
        one.add_argument("--import", dest="imports", metavar="FILE", action="append", default=[], help=summary)
    command("list", "configs, methods and sweeps, a line each")
    return parser


def _dispatch(arguments: argparse.Namespace, overrides: dict[str, str]) -> int:
    # The functions take these by the same names.
    options = {name: value for name, value in vars(arguments).items() if name in _PASSED_ON}
    if arguments.command in (*model_commands.NAMES, "report"):  # `run` and `sweep` do this themselves.
        from cil_jax.devices import mesh

        mesh.prepare()
    match arguments.command:
        case "run" if arguments.dry_run:
            target = arguments.platform, arguments.devices
            plan = cil_jax.dry_run(arguments.config, overrides, *target, imports=arguments.imports)
            output.dry_run(plan, arguments.json)
        case "sweep" if arguments.dry_run:
            target = arguments.platform, arguments.devices
            plan = cil_jax.dry_sweep(arguments.sweep, overrides, arguments.base, *target, imports=arguments.imports)
            output.dry_run(plan, arguments.json)
        case "run" | "sweep" if (arguments.platform, arguments.devices) != (None, None) or arguments.json:
            raise InputError("--platform, --devices and --json are for --dry-run; a run uses the devices that it finds")
        case "run":
            _connect(arguments)
            cil_jax.run(arguments.config, arguments.workdir, overrides, **options)
        case "sweep":
            _connect(arguments)
            runs = cil_jax.sweep(arguments.sweep, arguments.workdir, overrides, arguments.base, **options)
            return int(any(run["error"] for run in runs))
        case "demo":
            from cil_jax.engine.runner import Rerun
            from cil_jax.experiments.demo import run_demo

            run_demo(place(arguments.workdir), overrides, Rerun(**options))
        case "report":
            options |= {"spread": arguments.spread, "labels": dict(arguments.label), "stages": arguments.stages}
            cil_jax.compare(arguments.folders, arguments.out, arguments.baseline, arguments.detail, **options).show()
        case name if name in model_commands.NAMES:
            return model_commands.run(arguments, overrides)
        case _:
            output.catalogue(cil_jax.catalogue())
    return 0


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"it takes whole numbers, as in 0,5,10, not {text!r}") from None


def _connect(arguments: argparse.Namespace) -> None:
    cluster = (arguments.coordinator, arguments.processes, arguments.process_id)
    if arguments.distributed or cluster != (None, None, None):
        cil_jax.connect(*cluster)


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
