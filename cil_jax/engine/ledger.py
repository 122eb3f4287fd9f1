"""What a run saves as it goes, so that no finished work is lost or repeated."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core import checksums, storage
from cil_jax.core.errors import InputError
from cil_jax.core.job import Job, Stream
from cil_jax.core.types import Callback, Json, PyTree
from cil_jax.devices.hosts import on_first
from cil_jax.engine import checkpoints, migrations, programs, workdir
from cil_jax.engine.checkpoints import Checkpoint, Series
from cil_jax.engine.log import MetricsLog
from cil_jax.engine.loop import Progress
from cil_jax.provenance import history
from cil_jax.provenance.sources import Code


class Request(NamedTuple):
    """A job that a run is waiting for."""

    ledger: "Ledger"
    stage: int
    job: Job
    key: PRNGKeyArray

    @property
    def label(self) -> str:
        """For messages and progress bars."""
        return f"stage {self.stage} {self.job.name}"


class Ledger:
    """A workdir's checkpoints and log. Only the first process's ledger holds anything.

    Args:
        neighbours: Folders whose workdirs and sweeps may have finished the same jobs.
    """

    def __init__(
        self,
        folder: Path,
        config: ConfigDict,
        code: Code,
        started: float,
        neighbours: Sequence[Path],
        callback: Callback | None = None,
    ) -> None:
        self._folder, self._config, self._started, self._neighbours = folder, config, started, neighbours
        self._code, self._history = code, code_history(folder)
        self._log = MetricsLog(folder, callback)
        self._earlier_seconds = 0.0
        self._reused: list[str] = []
        self._saved_at = time.monotonic()
        self._unsaved_stage: tuple[int, PyTree, Json] | None = None
        self._unsaved_jobs: dict[Series, Progress] = {}

    def close(self) -> None:
        """Close the log."""
        self._log.close()

    @on_first
    def notes(self, stage: int) -> Json:
        """What a finished stage must remember of the run: its time over all starts, reused jobs, and its code."""
        self._history = history.extended(self._history, self._code, stage)
        return self._notes()

    def last_stage(self, like: Callable[[], PyTree]) -> Checkpoint | None:
        """The state after the last finished stage, with the results up to there in its notes."""
        if saved := checkpoints.stages(self._folder).latest(like):
            self._recall(saved.notes["results"])
            self._settle(saved.number, saved.notes["results"])
        return saved

    def resume(self, request: Request) -> Progress | None:
        """How far the job had come in this workdir."""
        if not (saved := self._series(request).latest(lambda: request.job.carry)):
            return None
        self._recall(saved.notes)
        if saved.number < request.job.steps:
            say(f"{request.label}: resuming at step {saved.number} of {request.job.steps}")
        return Progress(saved.number, saved.tree, None, saved.notes.get("totals"))

    def borrow(self, request: Request) -> Progress | None:
        """A shared job's result from this workdir or a neighbour, if any has finished the same computation."""
        if not (request.job.shared and self._config.reuse):
            return None
        for other in self._offering(offer := self._offer(request)):
            try:
                found = Series(other / offer).latest(lambda: request.job.carry, repair=False)
            except (InputError, OSError):
                continue  # A fault in another run is no reason to stop this one.
            if found:
                if other != self._folder:
                    say(f"{request.label}: reusing the result in {other}")
                    self.reuse(request)
                self.advanced(request, done := Progress(found.number, found.tree))
                return done
        return None

    def reuse(self, request: Request) -> None:
        """Note that another run computed this job."""
        self._reused = sorted({*self._reused, request.label})

    def offer(self, request: Request, result: PyTree) -> None:
        """Keep a shared job's result for other runs."""
        if request.job.shared:
            self._keep(Series(self._folder / self._offer(request)), request.job.steps, result)

    @on_first
    def advanced(self, request: Request, progress: Progress, others: Sequence["Ledger"] = ()) -> None:
        """Log a job's progress, also for `others` that wait for the same job, and save it if that is due."""
        for ledger in (self, *others):
            ledger._log.training(request.stage, request.job.name, progress.steps_done, progress.metrics or {})
        self._history = history.extended(self._history, self._code, request.stage)
        self._unsaved_jobs[self._series(request)] = progress
        if self._due():
            self.save()

    @on_first
    def stage_done(self, index: int, state: PyTree, results: Json, save: bool) -> None:
        """Log a stage's scores. Its state is saved if asked for or due."""
        self._log.evaluation(index, results["stages"][-1])
        self._unsaved_stage, self._unsaved_jobs = (index, state, results), {}
        if save or self._due():
            self.save()

    @on_first
    def save(self) -> None:
        """Write all that is unsaved, oldest first: a job's checkpoint needs the results that the job started from."""
        self._log.flush()
        if self._unsaved_stage:
            index, state, results = self._unsaved_stage
            checkpoints.stages(self._folder).save(index, state, results=results)
            self._settle(index, results)
        for series, progress in self._unsaved_jobs.items():
            series.save(progress.steps_done, progress.carry, totals=progress.totals, **self._notes())
        self._unsaved_stage, self._unsaved_jobs, self._saved_at = None, {}, time.monotonic()

    def _notes(self) -> Json:
        seconds = self._earlier_seconds + time.monotonic() - self._started
        return {"seconds": seconds, "reused": self._reused, "code": self._history}

    def _recall(self, notes: Json) -> None:
        self._earlier_seconds = max(self._earlier_seconds, notes["seconds"])
        self._reused = sorted({*self._reused, *notes["reused"]})

    def _due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._config.checkpoint_seconds

    def _series(self, request: Request) -> Series:
        return checkpoints.job(self._folder, request.stage, request.job.name)

    def _offer(self, request: Request) -> Path:
        name = programs.fingerprint(request.job, request.key)
        if isinstance(request.job.feed, Stream):  # Decoding and cropping files is in no compiled program.
            readers = {file: digest for file, digest in self._code.files.items() if file.startswith("cil_jax/data/")}
            name += checksums.of_json(readers)
        return Path("checkpoints", "shared", name)

    @on_first
    def _settle(self, stage: int, results: Json) -> None:
        """Publish a saved stage's results, and drop the job checkpoints that it has made needless."""
        storage.write_json(self._folder / "results.json", results)
        for folder in storage.entries(self._folder / "checkpoints" / "jobs"):
            if folder.name.isdecimal() and int(folder.name) <= stage:
                storage.remove_tree(folder)

    @on_first
    def _offering(self, offer: Path) -> list[Path]:
        def readable(path: Path) -> bool:
            return path.exists() if storage.in_bucket(path) else os.access(path, os.R_OK | os.X_OK)

        def inside(folders: Iterable[Path]) -> list[Path]:
            return [entry for folder in folders if readable(folder) for entry in storage.entries(folder)]

        others = inside(self._neighbours)
        others += inside(other for other in others if readable(other) and (other / workdir.SWEEP_INDEX).exists())
        return [other for other in (self._folder, *others) if readable(other / offer)]

    @on_first
    def _keep(self, series: Series, steps: int, result: PyTree) -> None:
        if not series.numbers():
            series.save(steps, result)


@on_first
def code_history(folder: Path) -> history.History:
    """The code that made a workdir's checkpoints, as the latest of them records it."""
    found = [series.newest_notes() for series in checkpoints.jobs(folder)]
    found.append((checkpoints.stages(folder).newest_notes() or {}).get("results"))
    latest = max(filter(None, found), key=lambda notes: notes["seconds"], default=None)
    return migrations.code_history(latest) if latest else []


@on_first
def say(line: str) -> None:
    """A notice on standard error, from one process."""
    print(line, file=sys.stderr)
