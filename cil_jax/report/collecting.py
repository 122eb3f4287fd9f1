"""Finding runs, and grouping those that repeat one another."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cil_jax.core import storage
from cil_jax.core.errors import InputError
from cil_jax.core.types import Json
from cil_jax.data.files import read_json
from cil_jax.engine import workdir
from cil_jax.provenance.history import listing
from cil_jax.report import differences
from cil_jax.report.stored_run import Run


@dataclass
class Row:
    """Runs that differ only in their seed, draw or class order.

    Attributes:
        runs: By those values, so that two rows can be paired.
        sweep, variant, point: Where a sweep has the row: its folder, its variant's name, and its place on the grid.
        missing: For each run that was given and has no scores here, why.
        notes: What else a reader must know, such as why the row is apart from one of the same name.
    """

    name: str
    runs: dict[str, Run] = field(default_factory=dict)
    sweep: Path | None = None
    variant: str = ""
    point: Json = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> Run:
        """The run that stands for the row."""
        return next(iter(self.runs.values()))

    @property
    def stage(self) -> int:
        """The last that all the runs have finished."""
        return min(len(run.stages) for run in self.runs.values()) - 1

    def scores(self, key: str, stage: int | None = None) -> dict[str, float]:
        """Each run's score at a stage, by default the row's last, where it has one."""
        found = {at: run.stages[self.stage if stage is None else stage].get(key) for at, run in self.runs.items()}
        return {at: score for at, score in found.items() if score is not None}


def collect(folders: Sequence[Path]) -> list[Row]:
    """The rows of runs, of sweeps, and of folders that hold either. Their names are distinct.

    Every run is in a row's `runs` or, with the reason, in a row's `missing`.
    """
    alike: dict[Hashable, list[Row]] = defaultdict(list)
    found = dict.fromkeys(path for given in folders for path in _search(given))
    for folder in found:
        if (index := folder / workdir.SWEEP_INDEX).exists():
            _add_sweep(alike, index)
        elif (folder / "results.json").exists():
            run = Run.read(folder)
            _place(alike[str(sorted(run.settings.items()))], run, Row(f"{run.config.name}:{run.config.method}"))
        else:
            alike[folder].append(Row(folder.name, missing=[f"{folder}: no stage has finished"]))
    for folder in dict.fromkeys(path for given in folders for path in _workdirs(given, depth=2)):
        if folder not in found:
            alike[folder].append(Row(folder.name, missing=[f"{folder}: it is too far down; give its folder too"]))
    rows = [row for group in alike.values() for row in group]
    if not (scored := [row for row in rows if row.runs]):
        raise InputError(f"no run in {folders[0]} has finished a stage")
    _tell_apart(scored)
    for row in scored:
        row.notes += _caveats(row)
    return rows


def _search(folder: Path) -> list[Path]:
    """The folder if it is a run or a sweep, and else those in it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if not (found := _workdirs(folder, depth=1)):
        raise InputError(f"there is no results.json or {workdir.SWEEP_INDEX} in {folder} or in its folders")
    return found


def _workdirs(folder: Path, depth: int) -> list[Path]:
    if any((folder / name).exists() for name in (workdir.SWEEP_INDEX, "results.json", "checkpoints/manifest.json")):
        return [storage.place(folder)]
    inside = [path for path in storage.entries(folder) if path.is_dir()] if depth else []
    return [found for path in inside for found in _workdirs(path, depth - 1)]


def _add_sweep(alike: dict[Hashable, list[Row]], index: Path) -> None:
    sweep, listed = index.parent, set()
    try:
        for entry in read_json(index)["runs"]:
            listed.add((folder := sweep / entry["folder"]).name)
            new = Row(entry["row"], {}, sweep, entry["variant"], entry["point"])
            if entry.get("error") or not (folder / "results.json").exists():
                new.missing.append(f"{folder.name}: {entry.get('error') or 'no stage has finished'}")
                alike[index, new.name].append(new)
            else:
                _place(alike[index, new.name], Run.read(folder, tuple(entry["repeat"])), new)
    except (KeyError, TypeError) as error:
        raise InputError(f"{index} is damaged; running the sweep again rewrites it") from error
    for folder in storage.entries(sweep):
        if folder.name not in listed and (folder / "results.json").exists():
            alike[folder].append(Row(folder.name, missing=[f"{folder.name}: the sweep no longer lists it"]))


def _place(rows: list[Row], run: Run, new: Row) -> None:
    """Add a run to one of the rows whose runs it repeats, or else begin the row `new` with it."""

    def fits(row: Row) -> bool:
        return run.repeat not in row.runs and not differences.found(run, _counterpart(row, run))

    fitting = [row for row in rows if row.runs and fits(row)]
    beside = [row for row in fitting if row.first.folder.parent == run.folder.parent]
    if not fitting:
        rows.append(new)
    (beside or fitting or [new])[0].runs[run.repeat] = run


def _counterpart(row: Row, run: Run) -> Run:
    """A run of the row to compare with: if it has one, that with the same draw and order."""
    return next((other for other in row.runs.values() if other.selection == run.selection), row.first)


def _tell_apart(rows: list[Row]) -> None:
    namesakes = defaultdict(list)
    for row in rows:
        namesakes[row.name].append(row)
    for group in (group for group in namesakes.values() if len(group) > 1):
        names = [_longer_name(row, group) for row in group]
        for row, name in zip(group, names, strict=True):
            # Where nothing else tells two rows apart, such as a run and its copy, their folders do.
            row.name = f"{name}, in {row.first.folder.name}" if names.count(name) > 1 else name
    seen: Counter[str] = Counter()
    for row in rows:
        seen[row.name] += 1
        row.name += f" ({seen[row.name]})" * (seen[row.name] > 1)
    for first, *others in namesakes.values():
        for row in others:
            if found := _differences(row, first):
                where = listing([run.folder for run in row.runs.values()])
                row.notes.append(f"{row.name} ({where}) differs from {first.name} in {' and '.join(found.values())}.")


def _longer_name(row: Row, namesakes: list[Row]) -> str:
    others = [other for other in namesakes if other is not row]
    words = []
    if row.sweep is None:
        loose = [other.first.values for other in others if other.sweep is None]
        words = [f"{key}={x}" for key, x in row.first.settings.items() if any(one.get(key) != x for one in loose)]
    kinds = dict.fromkeys(kind for other in others for kind in _differences(row, other))
    words += [differences.label(kind, row.first, [other.first for other in others]) for kind in kinds]
    return ", ".join([f"{row.sweep.name}: {row.name}" if row.sweep else row.name, *words])


def _differences(row: Row, other: Row) -> dict[str, str]:
    """Between a run of each, with the same draw and order if they have any in common."""
    theirs = {run.selection: run for run in other.runs.values()}
    run = next((run for run in row.runs.values() if run.selection in theirs), row.first)
    return differences.found(run, theirs.get(run.selection, other.first))


def _caveats(row: Row) -> list[str]:
    notes = []
    if len(row.first.code) > 1:
        notes.append(f"{row.name} mixes {len(row.first.code)} versions of the code; see `code` in its results.json.")
    behind = [run.folder.name for run in row.runs.values() if len(run.stages) == row.stage + 1]
    if len(behind) < len(row.runs):
        notes.append(f"{row.name} is scored at stage {row.stage}, the last of {listing(behind)}. Others went further.")
    return notes
