"""Metrics as they come: `metrics.jsonl`, TensorBoard events and the user's callback."""

import json
import tempfile
from functools import cached_property
from pathlib import Path

from tensorboardX import SummaryWriter

from cil_jax.core import storage
from cil_jax.core.types import Callback, Json

_NAME = "metrics.jsonl"


class MetricsLog:
    """One entry for each (stage, job, step), however often a resumed run repeats that step.

    Nothing is opened before the first entry. A bucket's files cannot grow, so they are kept on disk and `flush` copies
    them.
    """

    def __init__(self, workdir: Path, callback: Callback | None = None) -> None:
        self._workdir, self._callback = workdir, callback
        with storage.needing_room(f"for the logs of {workdir}"):
            self._scratch = tempfile.TemporaryDirectory() if storage.in_bucket(workdir) else None
        self._folder = Path(self._scratch.name) if self._scratch else workdir
        self._events: SummaryWriter | None = None

    def training(self, stage: int, job: str, step: int, metrics: dict[str, float]) -> None:
        """An epoch's means."""
        self._write(stage, job, step, metrics, f"stage{stage}.{job}")

    def evaluation(self, stage: int, record: Json) -> None:
        """A stage's scores."""
        scores = {name: value for name, value in record.items() if isinstance(value, float)}
        self._write(stage, "evaluate", stage, scores, "evaluate")

    def flush(self) -> None:
        """Bring a bucket's copy up to date."""
        if self._scratch and self._events:
            self._events.flush()
            storage.copy_tree(self._folder, self._workdir)

    def close(self) -> None:
        """Write out the events."""
        if self._events:
            self._events.close()
        if self._scratch:
            with self._scratch:
                storage.copy_tree(self._folder, self._workdir)

    @cached_property
    def _written(self) -> set[tuple[int, str, int]]:
        earlier = self._workdir / _NAME
        # A kill can leave half a line at the end.
        lines = earlier.read_text(encoding="utf-8").split("\n")[:-1] if earlier.exists() else []
        storage.write_text(self._folder / _NAME, "".join(f"{line}\n" for line in lines))
        return {(entry["stage"], entry["job"], entry["step"]) for entry in map(json.loads, lines)}

    def _write(self, stage: int, job: str, step: int, metrics: dict[str, float], section: str) -> None:
        if not metrics or (stage, job, step) in self._written:
            return
        self._written.add((stage, job, step))
        entry = {"stage": stage, "job": job, "step": step, **metrics}
        with (self._folder / _NAME).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
        self._events = self._events or SummaryWriter(str(self._folder), flush_secs=10)
        for name, value in metrics.items():
            self._events.add_scalar(f"{section}/{name}", value, step)
        if self._callback:
            self._callback(entry)
