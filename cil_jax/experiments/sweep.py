"""Running a sweep's members side by side, each in an ordinary workdir."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cil_jax.core import sharing, storage
from cil_jax.core.config import set_in_vain
from cil_jax.core.errors import DivergedError, InputError
from cil_jax.core.sweep import Member
from cil_jax.core.types import Callback, Json
from cil_jax.devices import hosts, mesh
from cil_jax.engine import dry_run, locking, workdir
from cil_jax.engine.building import unread_notice
from cil_jax.engine.driver import drive_all
from cil_jax.engine.ledger import say
from cil_jax.engine.runner import Experiment, Rerun
from cil_jax.experiments import distinct
from cil_jax.experiments.run import write_page
from cil_jax.report import comparison

# Runs that are open at once. Each holds two file descriptors, of which a process often has 1,024.
_WAVE = 256


def run_sweep(members: Sequence[Member], folder: Path, rerun: Rerun, callback: Callback | None = None) -> list[Json]:
    """Check every member, run those that are unfinished, and write the report. See `cil_jax.sweep`."""
    mesh.prepare()
    hosts.connect_if_launched()
    _check_folder(folder)
    experiments = _checked(members, folder, rerun)
    entries = [{key: value for key, value in one._asdict().items() if key != "config"} for one in members]
    outcomes: list[Any] = []
    with ExitStack() as stack:

        @hosts.on_first
        def claim() -> None:
            stack.enter_context(locking.lock(folder))
            storage.write_json(folder / workdir.SWEEP_INDEX, {"format": 1, "runs": entries})

        claim()
        for member, experiment in zip(members, experiments, strict=True):
            experiment.start_afresh(folder / member.folder)
        for notice in dict.fromkeys(experiment.notice for experiment in experiments if experiment.notice):
            say(notice)
        _name_unread_keys(members, experiments)
        for first in range(0, len(members), _WAVE):
            outcomes += _run_wave(members[first : first + _WAVE], experiments[first : first + _WAVE], folder, callback)
        for entry, outcome in zip(entries, outcomes, strict=True):
            entry["error"] = str(outcome) if isinstance(outcome, DivergedError) else None
        _conclude(folder, entries)
    return [entry | {"results": None if entry["error"] else out} for entry, out in zip(entries, outcomes, strict=True)]


def dry_sweep(members: Sequence[Member], platform: str | None, devices: int | None) -> Json:
    """See `cil_jax.dry_sweep`."""
    with dry_run.imagining(platform, devices) as target:
        experiments, jobs = _checked(members), []
        _name_unread_keys(members, experiments)
        named = [(member.folder, experiment) for member, experiment in zip(members, experiments, strict=True)]
        for first in range(0, len(named), _WAVE):
            jobs += dry_run.lower_together(dict(named[first : first + _WAVE]), target)
        return dry_run.summary(experiments[0], jobs, target, platform) | {"runs": [name for name, _ in named]}


def _checked(members: Sequence[Member], folder: Path | None = None, rerun: Rerun | None = None) -> list[Experiment]:
    experiments = []
    with sharing.scope():
        for member in members:
            with _naming(member):
                experiments.append(Experiment(member.config, folder and folder / member.folder, rerun))
    distinct.check(members, [experiment.read for experiment in experiments])
    return experiments


def _name_unread_keys(members: Sequence[Member], experiments: Sequence[Experiment]) -> None:
    read = {key for experiment in experiments for key in experiment.read}
    in_vain = dict.fromkeys(key for member in members for key in set_in_vain(member.config, read))
    for notice in unread_notice("the sweep", in_vain):
        say(notice)


def _run_wave(
    members: Sequence[Member], experiments: Sequence[Experiment], folder: Path, callback: Callback | None
) -> list[Any]:
    started, places = time.monotonic(), [folder / member.folder for member in members]
    with ExitStack() as stack:
        ledgers = [
            stack.enter_context(
                experiment.opened(place, started, [folder, folder.parent], _for_run(callback, place.name))
            )
            for experiment, place in zip(experiments, places, strict=True)
        ]
        folds = [experiment.fold(ledger) for experiment, ledger in zip(experiments, ledgers, strict=True)]
        outcomes = drive_all(folds, ledgers)
        for experiment, place, ledger, outcome in zip(experiments, places, ledgers, outcomes, strict=True):
            if isinstance(outcome, DivergedError):
                ledger.save()
            else:
                write_page(place, outcome, experiment.benchmark.layout, figures=False)
    return outcomes


def _for_run(callback: Callback | None, name: str) -> Callback | None:
    return (lambda entry: callback({"run": name, **entry})) if callback else None


@contextmanager
def _naming(member: Member) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{member.row}: {error}") from error


@hosts.on_first
def _check_folder(folder: Path) -> None:
    storage.require_reachable(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"workdir {folder} is a file")
    if not (folder / workdir.SWEEP_INDEX).exists() and any(
        (folder / name).exists() for name in ("config.json", "report")
    ):
        raise InputError(f"workdir {folder} holds something other than a sweep; choose another workdir")


@hosts.on_first
def _conclude(folder: Path, entries: list[Json]) -> None:
    storage.write_json(folder / workdir.SWEEP_INDEX, {"format": 1, "runs": entries})
    for entry in entries:
        if entry["error"]:
            print(f"{entry['folder']} diverged. {entry['error']}", file=sys.stderr)
    if not all(entry["error"] for entry in entries):
        comparison.write([folder], folder / "report", detail=False).show()
