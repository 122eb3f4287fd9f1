"""A workdir's manifest: its format, and which weights and data it was made with."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core import checksums, storage
from cil_jax.core.catalogue import load_setting
from cil_jax.core.errors import InputError
from cil_jax.data.files import read_json
from cil_jax.engine.benchmark import Benchmark
from cil_jax.engine.checkpoints import CHECKED_FORMAT, FORMAT, require_format, stages
from cil_jax.networks.backbones import settings_of
from cil_jax.networks.encoder import Encoder

Manifest = dict[str, Any]


def path_in(workdir: Path) -> Path:
    """Where a workdir has it."""
    return workdir / "checkpoints" / "manifest.json"


def read(workdir: Path) -> Manifest:
    """The manifest, once it is known to be whole. It is empty at first."""
    if not (path := path_in(workdir)).exists() and not stages(workdir).numbers():
        return {}
    stored = read_json(path)
    if type(stored.get("format")) is not int:
        raise InputError(f"{path} is damaged: its format must be a whole number, not {stored.get('format')!r}")
    require_format(path, stored["format"])
    checksum = stored.pop("checksum", None)
    if (checksum is not None or is_checked(stored)) and checksum != checksums.of_json(stored):
        raise InputError(f"{path} is damaged or was edited: it does not match its checksum")
    return stored


def is_checked(stored: Manifest) -> bool:
    """Whether the workdir's format has checksums for the manifest and the config."""
    return stored.get("format", 0) >= CHECKED_FORMAT


def is_earlier_run(stored: Manifest) -> bool:
    """Whether a benchmark was begun in the workdir before today's format."""
    return "data" in stored and ("begun_in_format" in stored or not is_checked(stored))


def write(workdir: Path, stored: Manifest, encoder: Encoder, benchmark: Benchmark | None) -> None:
    """Bring the manifest `stored` up to today's format, with these weights and data."""
    entries = stored | {"format": FORMAT} | _weights(encoder)
    if "data" in stored and not is_checked(stored):
        entries["begun_in_format"] = stored["format"]
    if benchmark:
        entries |= {"data": benchmark.fingerprint, "classes": list(benchmark.class_names), **benchmark.sources}
    path_in(workdir).parent.mkdir(parents=True, exist_ok=True)
    storage.write_json(path_in(workdir), entries | {"checksum": checksums.of_json(entries)})


def check_weights(workdir: Path, stored: Manifest, encoder: Encoder) -> None:
    """Refuse other pretrained weights than the manifest's."""
    now = _weights(encoder)
    if stored and (stored.get("weights"), stored.get("network", now["network"])) != (now["weights"], now["network"]):
        found = encoder.weights.source if encoder.weights else "none"
        raise InputError(f"{workdir} was made with other pretrained weights than model.pretrained gives now: {found}")


def load_benchmark(config: ConfigDict, stored: Manifest) -> tuple[Benchmark, str | None]:
    """The config's benchmark for a workdir with this manifest, and how it differs from the one that was run there."""
    setting = load_setting(config.setting)
    if is_earlier_run(stored):
        benchmark, earlier = setting.begun_in_format_3(config)
        # A manifest has `images` once a run has stored today's kind of fingerprint in it.
        return benchmark, difference(stored, benchmark, benchmark.fingerprint if "images" in stored else earlier)
    benchmark = setting(config)
    return benchmark, difference(stored, benchmark, benchmark.fingerprint)


def difference(stored: Manifest, benchmark: Benchmark, fingerprint: str) -> str | None:
    """What the workdir was trained on, if that is not this benchmark."""
    if "data" not in stored:
        return None
    names = list(benchmark.class_names)
    changed = {key for key, digest in benchmark.sources.items() if stored.get(key, digest) != digest}
    if "images" not in changed:
        if gone := sorted(set(stored["classes"]) - set(names)):
            return f"other classes: {gone[0]!r} is no longer one"
        if "hierarchy" in changed:
            return "another hierarchy"
    if changed or stored["data"] != fingerprint:
        return "other images or splits"
    return None if stored["classes"] == names else "its classes in another order"


def _weights(encoder: Encoder) -> dict[str, str | None]:
    """Hashes of the weights, and of what their `config.json` adds that their shapes do not show."""
    if not encoder.weights:
        return {"weights": None, "network": None}
    settings = settings_of(encoder.weights.network)
    return {"weights": encoder.weights.sha256, "network": checksums.of_json(settings)}
