"""Loading configs, and overriding their values."""

import copy
import functools
import os
import runpy
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import FunctionType

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from cil_jax.core import catalogue, user_files
from cil_jax.core.errors import InputError, unknown
from cil_jax.core.options import Key, RunOptions, asked_for, flatten, is_among, keys_of
from cil_jax.core.types import Value

Overrides = Mapping[str, Value]
type Source = str | os.PathLike[str] | ConfigDict

# Under this name a config carries the values that it was shipped with, less any that were overridden.
_UNTOUCHED = "_untouched"
_ADAM_RATE = 1e-3
_ADAM_TREE_RATES = {"tree.learning_rate": _ADAM_RATE, "tree.later_learning_rate": _ADAM_RATE / 4}


def load_config(source: Source, overrides: Overrides | None = None) -> ConfigDict:
    """Load a config and lock it, so that a mistyped key is an error.

    Args:
        source: `CONFIG[:METHOD]`, where CONFIG is a shipped name or a Python file with `get_config()`. A config
            object is copied.
        overrides: Values by dotted key. Text is parsed to the key's type. `train.optimizer` may be an Optax factory.
    """
    config = _copy(source) if isinstance(source, ConfigDict) else _read(os.fspath(source))
    overrides = dict(overrides or {})
    if overrides.get("setting", config.setting) != config.setting:
        raise InputError(f"this config's setting is {config.setting}; start from a config of the other one")
    method = str(overrides.get("method", config.method))
    keys = declared_keys(config.setting, method)
    factories = {name: value for name, value in flatten(config.to_dict()).items() if callable(value)}
    for name, value in _named(factories).items():
        _set(config, name, value)
    if _UNTOUCHED not in vars(config):
        _mark_untouched(config)
    vars(config)[_UNTOUCHED] |= _add_missing(config, keys.values())

    values = flatten(config.to_dict())
    for name, value in _named(overrides).items():
        if name.rpartition(".")[0].endswith("optimizer_args"):
            key = Key(name, float, False, None)
        elif name in values:
            key = keys.get(name) or Key(name, _type_in(config, name), values[name] is None, None)
        else:
            catalogue.load_method(config.setting, method)  # A method that is not known would explain it.
            raise unknown("config key", name, values)
        _set(config, name, key.parsed(value))
        vars(config)[_UNTOUCHED].pop(name, None)
    _suit_rates_to_adam(config, values)
    return config.lock()


def default_config(setting: str) -> ConfigDict:
    """A setting's keys at their defaults, with the method that it is named for."""
    config = ConfigDict({"setting": setting, "method": setting})
    _add_missing(config, _shipped_keys(setting).values())
    return config.lock()


def declared_keys(setting: str, method: str) -> dict[str, Key]:
    """The keys of the setting, of the methods that come with it, and of this method if it is known."""
    keys = _shipped_keys(setting)
    entry = catalogue.find("method", f"{setting}.{method}")
    return _by_name(asked_for(entry.value).values()) | keys if entry else keys


def shipped_options(setting: str) -> list[type]:
    """The classes of options of a setting and of the methods that come with it."""
    shared = [RunOptions, *catalogue.load_setting(setting).options]
    own = [cls for method in catalogue.shipped_methods(setting) for cls in asked_for(method).values()]
    return list(dict.fromkeys(shared + own))


def changed(config: ConfigDict, values: Overrides) -> ConfigDict:
    """A copy with these values, which are neither parsed nor checked."""
    config = _copy(config)
    for name, value in values.items():
        _set(config, name, value)
    return config


def is_untouched(config: ConfigDict, name: str) -> bool:
    """Whether the user has left a key as it was shipped."""
    untouched = vars(config).get(_UNTOUCHED, {})
    return name in untouched and untouched[name] == config[name]


def set_in_vain(config: ConfigDict, read: Collection[str]) -> list[str]:
    """The keys that the user has set, and that are not among those read."""
    return [name for name in flatten(config.to_dict()) if not is_among(name, read) and not is_untouched(config, name)]


def call_in_file(name: str, kind: str, shipped: Mapping[str, Path]) -> object:
    """The result of `get_KIND()` in the shipped file of this name, or else in the Python file at this path."""
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"no {kind} file {path}") if name.endswith(".py") else unknown(kind, name, shipped)
    with user_files.located_errors(path):
        names = runpy.run_path(str(path)) if name in shipped else user_files.run_file(path)
        if f"get_{kind}" not in names:
            raise InputError(f"it has no get_{kind}()")
        return names[f"get_{kind}"]()


def _read(source: str) -> ConfigDict:
    name, colon, method = source.rpartition(":")
    if not colon or source.endswith(".py"):
        name, method = source, ""
    config = call_in_file(name, "config", shipped := catalogue.shipped_configs())
    if not isinstance(config, ConfigDict) or not {"name", "setting", "method"} <= set(config):
        raise InputError(f"{name}: get_config() gave no config; build it on a shipped one")
    config.name = name if name in shipped else Path(name).stem
    config.method = method or config.method
    if name in shipped:
        _mark_untouched(config)
    return config


def _suit_rates_to_adam(config: ConfigDict, names: Collection[str]) -> None:
    """The shipped rates are SGD's. One who chooses Adam and no rate gets Adam's usual one."""
    for name in names:
        if name.endswith(".optimizer") and "adam" in str(config[name]) and not is_untouched(config, name):
            section = name.removesuffix("optimizer")
            rates = {f"{section}learning_rate": _ADAM_RATE} | (_ADAM_TREE_RATES if section == "train." else {})
            for key, rate in rates.items():
                if is_untouched(config, key):
                    _set(config, key, min(rate, config[key]))
                    vars(config)[_UNTOUCHED][key] = config[key]


def _copy(config: ConfigDict) -> ConfigDict:
    copied = copy.deepcopy(config)
    if _UNTOUCHED in vars(config):
        vars(copied)[_UNTOUCHED] = dict(vars(config)[_UNTOUCHED])
    return copied


def _mark_untouched(config: ConfigDict) -> None:
    vars(config)[_UNTOUCHED] = flatten(config.to_dict())


@functools.cache
def _shipped_keys(setting: str) -> dict[str, Key]:
    return _by_name(shipped_options(setting))


def _by_name(classes: Iterable[type]) -> dict[str, Key]:
    return {key.name: key for cls in classes for key in keys_of(cls).values()}


def _add_missing(config: ConfigDict, keys: Iterable[Key]) -> dict[str, Value]:
    """Give each key that the config lacks its default. Returns those."""
    present = flatten(config.to_dict())
    missing = [key for key in keys if key.name not in present and key.kind is not dict]
    for key in missing:
        # An optimiser may be assigned as a function.
        field = placeholder(object if key.name.endswith(".optimizer") else key.kind)
        field.set(key.default)
        _set(config, key.name, field if key.nullable else key.default)
    return {key.name: key.default for key in missing}


def _set(config: ConfigDict, name: str, value: Value) -> None:
    *groups, leaf = name.split(".")
    for group in groups:
        if group not in config:
            _set(config, group, ConfigDict().lock())
        config = config[group]
    if leaf in config:
        config[leaf] = value
        return
    with config.unlocked():
        config[leaf] = value


def _type_in(config: ConfigDict, name: str) -> type:
    group, _, leaf = name.rpartition(".")
    return (config[group] if group else config).get_type(leaf)


def _named(overrides: Overrides) -> dict[str, Value]:
    """With each Optax factory replaced by a name and any numbers bound to it, which a workdir can store."""
    named = dict(overrides)
    for key, factory in overrides.items():
        if not (key.endswith(".optimizer") and callable(factory)):
            continue
        section = key.removesuffix("optimizer")
        if isinstance(factory, functools.partial):
            if factory.args:
                raise InputError(f"{key}: bind the factory's numbers by name")
            for name, number in factory.keywords.items():
                is_key = name in ("learning_rate", "momentum", "weight_decay")
                named.setdefault(section + (name if is_key else f"optimizer_args.{name}"), _number(number))
            factory = factory.func
        named[key] = _optimizer_name(key, factory)
    return named


def _number(value: Value) -> Value:
    return float(value) if isinstance(value, bool) else value


def _optimizer_name(key: str, factory: Callable[..., object]) -> str:
    if isinstance(factory, FunctionType) and factory.__module__.startswith("optax."):
        return ("optax.contrib." if ".contrib." in factory.__module__ else "optax.") + factory.__name__
    # Two lambdas or closures can share a name, and nothing would tell their runs apart.
    if not isinstance(factory, FunctionType) or factory.__closure__ or not factory.__name__.isidentifier():
        raise InputError(
            f"{key} takes a function such as optax.lion, defined by name and with its numbers as parameters"
        )
    catalogue.add("optimizer", factory.__name__, catalogue.Entry(factory, catalogue.Origin.of(factory.__globals__)))
    return factory.__name__
