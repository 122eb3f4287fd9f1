"""A run's folder: whose it is."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core import checksums, storage
from cil_jax.core.config import load_config
from cil_jax.core.errors import InputError
from cil_jax.core.options import flatten, is_among
from cil_jax.core.types import Json
from cil_jax.data.files import read_json
from cil_jax.engine import checkpoints, manifest, migrations
from cil_jax.engine.benchmark import Benchmark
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


def _as_json(config: ConfigDict) -> Json:
    return json.loads(json.dumps(config.to_dict(), default=str))


def _checksum(values: Json) -> str:
    return checksums.of_json({key: None if key in _PLACES else value for key, value in flatten(values).items()})


def identity(config: ConfigDict, unread: Collection[str] = ()) -> Json:
    """The values that decide a run's scores, by dotted key."""
    values = flatten(_as_json(config))
    return {key: value for key, value in values.items() if key not in _NOT_IDENTITY and key not in unread}


def unread_keys(config: ConfigDict, read: Collection[str]) -> list[str]:
    """The config's keys that have no effect on a run which has read these."""
    return [key for key in identity(config) if not is_among(key, read)]


def check_is_workdir(workdir: Path) -> None:
    """Refuse a place where a run would replace files that no run wrote."""
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"workdir {workdir} is a file")
    if (workdir / "config.json").exists():
        stored_config(workdir)
    elif taken := [name for name in _OUTPUTS if (workdir / name).exists()]:
        raise InputError(f"workdir {workdir} holds {taken[0]} but no config.json; choose another workdir")


def check_config(
    workdir: Path, config: ConfigDict, read: Collection[str], advice: str = "Choose another folder"
) -> None:
    """Refuse a workdir whose config differs from this one in a key that is `read`. Writes nothing."""
    check_is_workdir(workdir)
    if not (workdir / "config.json").exists():
        return
    stored, wanted = identity(load_config(stored_config(workdir))), identity(config)
    differences = [
        f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
        for key in sorted(stored.keys() | wanted.keys(), key=lambda key: (key != "setting", key))
        if is_among(key, read) and stored.get(key) != wanted.get(key)
    ]
    if differences:
        raise InputError(f"workdir {workdir} holds a different config: {'; '.join(differences[:3])}. {advice}")


def check_run(workdir: Path, config: ConfigDict, read: Collection[str]) -> None:
    """Refuse a workdir that holds another run, or a model to which `learn` has added."""
    if "learned" in (checkpoints.stages(workdir).newest_notes() or {}):
        raise InputError(f"`cil learn` has added stages to {workdir}, so no benchmark can go on in it")
    advice = f"`cil run {workdir}` goes on with the config there, --overwrite starts afresh, or choose another workdir"
    check_config(workdir, config, read, advice)


def record(
    workdir: Path, config: ConfigDict, encoder: Encoder, benchmark: Benchmark | None = None, unread: Sequence[str] = ()
) -> None:
    """Store the config, and which weights and data go with it. The caller holds the lock, and has checked them."""
    stored, values = manifest.read(workdir), _pinned(config, encoder)
    storage.write_json(workdir / "config.json", values | {"checksum": _checksum(values)})
    manifest.write(workdir, stored | {"unread": list(unread)}, encoder, benchmark)


def _pinned(config: ConfigDict, encoder: Encoder) -> Json:
    """The config with places that mean the same from any folder and on any day."""
    values = _as_json(config)
    values["model"]["pretrained"] = encoder.weights and encoder.weights.source
    for key in {"dir", "splits", "hierarchy"} & values["data"].keys():
        values["data"][key] = values["data"][key] and str(storage.place(values["data"][key]))
    return values
