"""Driving a stage's jobs so that no finished work is lost or repeated."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.errors import InputError
from cil_jax.runs.checkpoints import Series
from cil_jax.runs.log import MetricsLog
from cil_jax.training import loop
from cil_jax.training.job import Job, Jobs, drive


class Driver:
    """Runs the jobs that a method yields, from their checkpoints where they have any.

    Attributes:
        reused: Jobs whose results came from another run.
    """

    def __init__(self, workdir: Path, config: ConfigDict, log: MetricsLog, started: float) -> None:
        self._workdir, self._config, self._log, self._started = workdir, config, log, started
        self._earlier_seconds = 0.0
        self._saved_at = time.monotonic()
        self._unsaved: dict[Series, tuple[int, Any]] = {}
        self.reused: list[str] = []

    def notes(self) -> dict[str, Any]:
        """What a checkpoint must remember of the run: its time over all starts, and what it reused."""
        return {"seconds": self._earlier_seconds + time.monotonic() - self._started, "reused": self.reused}

    def recall(self, notes: dict[str, Any]) -> None:
        """Take up `notes` from a checkpoint."""
        self._earlier_seconds = max(self._earlier_seconds, notes["seconds"])
        self.reused = sorted({*self.reused, *notes["reused"]})

    def drive(self, jobs: Jobs[Any], stage: int, key: PRNGKeyArray) -> Any:
        """Run a stage's jobs and return the state that the method makes of them."""
        return drive(jobs, key, lambda job, job_key: self._run(job, stage, job_key))

    def stage_saved(self, stage: int) -> None:
        """Drop the job checkpoints that the stage's own has made needless."""
        self._unsaved.clear()
        self._saved_at = time.monotonic()
        Series(self._workdir / "checkpoints" / "jobs" / str(stage)).delete()

    def _run(self, job: Job, stage: int, key: PRNGKeyArray) -> Any:
        series = Series(self._workdir / "checkpoints" / "jobs" / str(stage) / job.name, keep=2)
        label = f"stage {stage} {job.name}"
        offer = Path("checkpoints", "shared", loop.fingerprint(job, key)) if job.shared else None
        steps_done, carry = 0, job.carry
        if saved := series.latest(carry):
            steps_done, carry = saved.number, saved.tree
            self.recall(saved.notes)
            if steps_done < job.steps:
                print(f"{label}: resuming at step {steps_done} of {job.steps}", file=sys.stderr)
        elif offer and self._config.reuse and (borrowed := self._borrow(offer, job, label)) is not None:
            self._unsaved[series] = (job.steps, borrowed)
            return borrowed

        for epoch in loop.epochs(replace(job, carry=carry), key, label, steps_done):
            carry = epoch.carry
            self._log.training(stage, job.name, epoch.steps_done, epoch.metrics)
            self._unsaved[series] = (epoch.steps_done, carry)
            if time.monotonic() - self._saved_at >= self._config.checkpoint_seconds:
                self._save()
        if offer and not (shared := Series(self._workdir / offer)).numbers():
            shared.save(job.steps, carry)
        return carry

    def _save(self) -> None:
        # Earlier jobs first: a later job's checkpoint means something only with the results that it started from.
        for series, (steps_done, carry) in self._unsaved.items():
            series.save(steps_done, carry, **self.notes())
        self._unsaved.clear()
        self._saved_at = time.monotonic()

    def _borrow(self, offer: Path, job: Job, label: str) -> Any:
        """The job's result from this workdir or one beside it, if any has finished the same computation."""
        for other in (self._workdir, *sorted(self._workdir.parent.glob("*"))):
            try:
                found = Series(other / offer).latest(job.carry) if os.access(other / offer, os.R_OK) else None
            except InputError:
                continue  # Damage in another run is no reason to stop this one.
            if found:
                if other != self._workdir:
                    print(f"{label}: reusing the result in {other}", file=sys.stderr)
                    self.reused.append(label)
                return found.tree
        return None
