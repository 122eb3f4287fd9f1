"""A run's folder: whose it is."""

import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core import checksums, storage
from cil_jax.core.config import flatten
from cil_jax.core.errors import InputError
from cil_jax.data.files import read_json
from cil_jax.engine import checkpoints, manifest, migrations
from cil_jax.engine.interfaces import Benchmark
from cil_jax.networks.encoder import Encoder

# These say where things are. The manifest checks what is found there, so they may be edited in `config.json`.
_PLACES = ("data.dir", "data.splits", "data.hierarchy", "model.pretrained")
# With them, how far to go and how often to save. None changes a score.
_NOT_IDENTITY = frozenset({"name", "stages", "checkpoint_seconds", "reuse", "data.source", *_PLACES})
SWEEP_INDEX = "sweep.json"
RESULT_FILES = ("metrics.jsonl", "results.json", "report.html")
_OUTPUTS = (SWEEP_INDEX, "checkpoints", *RESULT_FILES)


def stored_config(workdir: Path) -> ConfigDict:
    """The config that the workdir was made with, in today's keys."""
    if not (path := workdir / "config.json").exists():
        raise InputError(f"there is no model in {workdir}: it has no config.json")
    stored, is_checked = read_json(path), manifest.is_checked(manifest.read(workdir))
    checksum = stored.pop("checksum", None)
    if (checksum is not None or is_checked) and checksum != _checksum(stored):
        raise InputError(
            f"{path} is damaged or was edited: it does not match its checksum. Only {', '.join(_PLACES)} may be changed"
        )
    if "setting" not in stored:
        raise InputError(f"{path} is not a cil-jax config; choose another folder")
    return ConfigDict(migrations.upgrade_config(stored)).lock()


def _checksum(values: dict[str, Any]) -> str:
    return checksums.of_json({key: None if key in _PLACES else value for key, value in flatten(values).items()})


def identity(config: ConfigDict) -> dict[str, Any]:
    """The values that decide a run's scores, by dotted key."""
    return {key: value for key, value in flatten(json.loads(config.to_json())).items() if key not in _NOT_IDENTITY}


def check_is_workdir(workdir: Path) -> None:
    """Refuse a place where a run would replace files that no run wrote."""
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"workdir {workdir} is a file")
    if (workdir / "config.json").exists():
        stored_config(workdir)
    elif taken := [name for name in _OUTPUTS if (workdir / name).exists()]:
        raise InputError(f"workdir {workdir} holds {taken[0]} but no config.json; choose another workdir")


def check_config(workdir: Path, config: ConfigDict, advice: str = "Choose another folder") -> None:
    """Refuse a workdir that holds anything but this run. Writes nothing."""
    check_is_workdir(workdir)
    if not (workdir / "config.json").exists():
        return
    unread = migrations.unread_sections(before := stored_config(workdir))
    stored = identity(before)
    wanted = {key: value for key, value in identity(config).items() if key.partition(".")[0] not in unread}
    differences = [
        f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
        for key in sorted(stored.keys() | wanted.keys(), key=lambda key: (key != "setting", key))
        if stored.get(key) != wanted.get(key)
    ]
    if differences:
        raise InputError(f"workdir {workdir} holds a different config: {'; '.join(differences[:3])}. {advice}")


def check_run(workdir: Path, config: ConfigDict) -> None:
    """Refuse a workdir that holds another run, or a model to which `learn` has added."""
    if "learned" in (checkpoints.stages(workdir).newest_notes() or {}):
        raise InputError(f"`cil learn` has added stages to {workdir}, so no benchmark can go on in it")
    advice = f"`cil run {workdir}` goes on with the config there, --overwrite starts afresh, or choose another workdir"
    check_config(workdir, config, advice)


def record(workdir: Path, config: ConfigDict, encoder: Encoder, benchmark: Benchmark | None = None) -> None:
    """Store the config, and which weights and data go with it. The caller holds the lock, and has checked them."""
    stored, values = manifest.read(workdir), _pinned(config, encoder)
    storage.write_json(workdir / "config.json", values | {"checksum": _checksum(values)})
    manifest.write(workdir, stored, encoder, benchmark)


def _pinned(config: ConfigDict, encoder: Encoder) -> dict[str, Any]:
    """The config with places that mean the same from any folder and on any day."""
    values = json.loads(config.to_json())
    values["model"]["pretrained"] = encoder.weights and encoder.weights.source
    for key in {"dir", "splits", "hierarchy"} & values["data"].keys():
        values["data"][key] = values["data"][key] and str(storage.place(values["data"][key]))
    return values
