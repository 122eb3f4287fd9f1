"""A run's folder: whose it is, and writing files into it safely."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from cil_jax.config import flatten
from cil_jax.data.files import read_json
from cil_jax.errors import InputError
from cil_jax.interfaces import Benchmark
from cil_jax.runs.checkpoints import FORMAT, require_format

# These say where things are, how far to go and how often to save. None changes a score.
_NOT_IDENTITY = frozenset({"name", "stages", "checkpoint_seconds", "reuse", "data.dir", "data.splits", "data.source"})
_OUTPUTS = ("checkpoints", "metrics.jsonl", "results.json", "report.html")


def check_config(workdir: Path, config: ConfigDict) -> None:
    """Refuse a workdir that holds anything but this run. Writes nothing."""
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"workdir {workdir} is a file")
    if not (workdir / "config.json").exists():
        if taken := [name for name in _OUTPUTS if (workdir / name).exists()]:
            raise InputError(f"workdir {workdir} holds {taken[0]} but no config.json; choose another workdir")
        return
    stored, wanted = flatten(read_json(workdir / "config.json")), flatten(json.loads(config.to_json()))
    differences = [
        f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
        for key in sorted((stored.keys() | wanted.keys()) - _NOT_IDENTITY, key=lambda key: (key != "setting", key))
        if stored.get(key) != wanted.get(key)
    ]
    if differences:
        raise InputError(
            f"workdir {workdir} holds a different config: {'; '.join(differences[:3])}. Choose another workdir"
        )


@contextmanager
def claim(workdir: Path, config: ConfigDict, benchmark: Benchmark) -> Iterator[None]:
    """Lock the workdir for this run, and record its config and data."""
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"workdir {workdir} is in use by another run") from None
    except OSError as error:
        raise InputError(f"cannot write to workdir {workdir}: {error.strerror}") from error
    with lock:
        check_config(workdir, config)
        manifest = workdir / "checkpoints" / "manifest.json"
        if manifest.exists():
            stored = read_json(manifest)
            require_format(manifest, stored.get("format", FORMAT))
            if stored.get("data") != benchmark.fingerprint:
                raise InputError(f"workdir {workdir} was trained on other images or splits; choose another workdir")
        write_json(workdir / "config.json", json.loads(config.to_json()))
        manifest.parent.mkdir(exist_ok=True)
        write_json(manifest, {"format": FORMAT, "data": benchmark.fingerprint, "classes": list(benchmark.class_names)})
        yield


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a kill leaves the old or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file in one step."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
