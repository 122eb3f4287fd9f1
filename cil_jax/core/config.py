"""Loading configs, overriding their values and checking them."""

import copy
import os
import runpy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core import config_reads, user_files
from cil_jax.core.catalogue import require_known, shipped_configs, unknown
from cil_jax.core.errors import InputError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_OPTIONAL: dict[str, type] = {
    "stages": int,
    "data.draw": int,
    "pirl.per_class": int,
    "data.class_size": int,
    "train.muon_rate": float,
    "train.max_decays": int,
    "tree.threshold": float,
}
_OPTIONAL |= dict.fromkeys(("data.dir", "data.splits", "data.hierarchy", "model.pretrained"), str)


@config_reads.unnoticed()
def load_config(source: str | os.PathLike[str] | ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config and lock it, so that a mistyped key is an error.

    Args:
        source: `CONFIG[:METHOD]`, where CONFIG is a shipped name or a Python file with `get_config()`. A config
            object is copied.
        overrides: Values by dotted key. Text is parsed to the key's type.
    """
    config = (copy.deepcopy(source) if isinstance(source, ConfigDict) else _read(os.fspath(source))).lock()
    keys = flatten(config.to_dict())
    for key, value in (overrides or {}).items():
        if key not in keys:
            raise unknown("config key", key, keys)
        group, _, leaf = key.rpartition(".")
        section = config[group] if group else config
        section[leaf] = _convert(key, value, _OPTIONAL.get(key) or section.get_type(leaf))
    return config


def call_in_file(name: str, kind: str, shipped: Mapping[str, Path]) -> Any:
    """The result of `get_KIND()` in the shipped file of this name, or else in the Python file at this path."""
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"no {kind} file {path}") if name.endswith(".py") else unknown(kind, name, shipped)
    with user_files.located_errors(path):
        names = runpy.run_path(str(path)) if name in shipped else user_files.run_file(path)
        if f"get_{kind}" not in names:
            raise InputError(f"it has no get_{kind}()")
        return names[f"get_{kind}"]()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested mapping's values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def require_range(config: ConfigDict, *keys: str, low: float = 0, high: float | None = None) -> None:
    """Refuse a value outside [low, high]. By default `high` is the most that 32 bits hold."""
    for key in keys:
        value = _value(config, key)
        if value is None and key in _OPTIONAL:
            continue
        if value is None or not value >= low:
            raise InputError(f"{key} must be at least {low}, not {value}")
        if value > (most := high or (2**31 - 1 if isinstance(value, int) else 3e38)):
            raise InputError(f"{key} must be at most {most}, not {value}")


def require_choice(config: ConfigDict, key: str, choices: Collection[str]) -> None:
    """Refuse a value that is not one of `choices`."""
    require_known(key, _value(config, key), choices)


@config_reads.unnoticed()
def _value(config: ConfigDict, key: str) -> Any:
    try:
        return config[key]
    except KeyError:
        raise InputError(f"the config has no {key}; build it on a shipped config of its setting") from None


def _read(source: str) -> ConfigDict:
    name, colon, method = source.rpartition(":")
    if not colon or source.endswith(".py"):
        name, method = source, ""
    config = call_in_file(name, "config", shipped := shipped_configs())
    if not isinstance(config, ConfigDict) or not {"name", "setting", "method"} <= set(config):
        raise InputError(f"{name}: get_config() gave no config; build it on a shipped one")
    config.name = name if name in shipped else Path(name).stem
    config.method = method or config.method
    return config


def _convert(key: str, value: Any, kind: type) -> Any:
    if key in _OPTIONAL and value in (None, "None", "none"):
        return None
    if kind not in _KINDS and isinstance(value, kind):
        return value
    try:
        return _BOOLEANS[str(value).lower()] if kind is bool else {int: int, float: float, str: str}[kind](str(value))
    except (KeyError, ValueError):
        raise InputError(f"{key} takes {_KINDS.get(kind, kind.__name__)}, not {value!r}") from None
