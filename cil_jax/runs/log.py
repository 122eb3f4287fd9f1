"""Metrics as they come: `metrics.jsonl` and TensorBoard events."""

import json
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from cil_jax.runs.workdir import write_text


class MetricsLog:
    """One entry for each (stage, job, step), however often a resumed run repeats that step."""

    def __init__(self, workdir: Path) -> None:
        self._path = workdir / "metrics.jsonl"
        # A kill can leave half a line at the end.
        lines = self._path.read_text(encoding="utf-8").split("\n")[:-1] if self._path.exists() else []
        write_text(self._path, "".join(f"{line}\n" for line in lines))
        self._written = {(entry["stage"], entry["job"], entry["step"]) for entry in map(json.loads, lines)}
        self._events = SummaryWriter(str(workdir), flush_secs=10)

    def training(self, stage: int, job: str, step: int, metrics: dict[str, float]) -> None:
        """An epoch's means."""
        self._write(stage, job, step, metrics, f"stage{stage}.{job}")

    def evaluation(self, stage: int, record: dict[str, Any]) -> None:
        """A stage's scores."""
        scores = {name: value for name, value in record.items() if isinstance(value, float)}
        self._write(stage, "evaluate", stage, scores, "evaluate")

    def close(self) -> None:
        """Flush the events."""
        self._events.close()

    def _write(self, stage: int, job: str, step: int, metrics: dict[str, float], section: str) -> None:
        if not metrics or (stage, job, step) in self._written:
            return
        self._written.add((stage, job, step))
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"stage": stage, "job": job, "step": step, **metrics}) + "\n")
        for name, value in metrics.items():
            self._events.add_scalar(f"{section}/{name}", value, step)
