"""Typed options. One class is a part's schema, its checks and its entry in the reference."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from types import NoneType, UnionType
from typing import Any, NamedTuple, dataclass_transform, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from ml_collections import ConfigDict

from cil_jax.core.errors import InputError, require_known
from cil_jax.core.types import Value

Condition = Callable[[Any], object]

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS: dict[type, str] = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_LARGEST = {int: 2**31 - 1, float: 3e38}  # What 32 bits hold.
_keys: WeakKeyDictionary[type, dict[str, "Key"]] = WeakKeyDictionary()


class Key(NamedTuple):
    """One field of a class of options. `option` explains the attributes from `doc` on."""

    name: str
    kind: type
    nullable: bool
    default: Value
    doc: str = ""
    low: float | None = None
    high: float | None = None
    choices: Collection[str] | None = None
    when: Condition | None = None

    def parsed(self, value: Value) -> Value:
        """A value of this key's type, from one that may be text."""
        if self.nullable and value in (None, "None", "none"):
            return None
        if self.kind not in _KINDS and isinstance(value, self.kind):
            return value
        try:
            if self.kind is bool:
                return _BOOLEANS[str(value).lower()]
            return {int: int, float: float, str: str}[self.kind](str(value))
        except (KeyError, ValueError):
            raise InputError(f"{self.name} takes {_KINDS.get(self.kind, self.kind.__name__)}, not {value!r}") from None

    def check(self, value: Value) -> None:
        """Refuse a value outside the key's range or choices."""
        if value is None:
            return
        if self.choices is not None:
            require_known(self.name, value, self.choices)
        if largest := _LARGEST.get(self.kind):
            low, high = -largest if self.low is None else self.low, self.high or largest
            if not value >= low:
                raise InputError(f"{self.name} must be at least {low}, not {value}")
            if value > high:
                raise InputError(f"{self.name} must be at most {high}, not {value}")


def option(
    default: Value,
    doc: str,
    *,
    low: float | None = 0,
    high: float | None = None,
    choices: Collection[str] | None = None,
    when: Condition | None = None,
) -> Value:
    """A field of `options` that has a description and checks.

    Args:
        low, high: The range of a number. By default it may not be negative.
        choices: The texts that it may be.
        when: From the class's values to whether this one has any effect. If not, it is read as its default.
    """
    notes = {"doc": doc, "low": low, "high": high, "choices": choices, "when": when}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=notes)
    return dataclasses.field(default=default, metadata=notes)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options[Options](section: str, **defaults: Value) -> Callable[[type[Options]], type[Options]]:
    """Make a class a frozen dataclass whose fields are the config keys `SECTION.FIELD`.

    A method is given each class that annotates one of its parameters. Fields are `float`, `int`, `bool` or `str`,
    perhaps `| None`, and have defaults.

    Args:
        defaults: For inherited fields, in place of their own.

    Example:
        >>> @cil_jax.options("anchor")
        ... class AnchorOptions:
        ...     weight: float = 0.05
    """

    def declare(cls: type[Options]) -> type[Options]:
        own = dict(inspect.get_annotations(cls))
        for name, default in defaults.items():
            inherited = next(field for field in dataclasses.fields(cls) if field.name == name)  # type: ignore[arg-type]
            own[name] = inherited.type
            setattr(cls, name, dataclasses.field(default=default, metadata=inherited.metadata))
        cls.__annotations__ = own
        _keys[cls] = _read_fields(dataclasses.dataclass(frozen=True, kw_only=True)(cls), section)
        return cls

    return declare


def is_options(annotation: object) -> bool:
    """Whether this is a class that `options` made."""
    return isinstance(annotation, type) and annotation in _keys


def keys_of(cls: type) -> dict[str, Key]:
    """A class's keys, by the names of its fields."""
    return _keys[cls]


def _read_fields(cls: type, section: str) -> dict[str, Key]:
    keys, hints = {}, get_type_hints(cls)
    for field in dataclasses.fields(cls):
        name, hint = f"{section}.{field.name}".lstrip("."), hints[field.name]
        kinds = get_args(hint) if isinstance(hint, UnionType) else (get_origin(hint) or hint,)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if default is dataclasses.MISSING or kinds[0] not in (*_KINDS, dict):
            raise InputError(f"the option {name} needs a default, and the type float, int, bool or str")
        key = Key(name, kinds[0], NoneType in kinds, default, **field.metadata)
        keys[field.name] = key._replace(default=key.parsed(default))
    return keys


def asked_for(function: Callable[..., object]) -> dict[str, type]:
    """The classes of options that annotate a function's parameters, by the parameters' names."""
    parameters = inspect.signature(function, eval_str=True).parameters
    return {name: one.annotation for name, one in parameters.items() if is_options(one.annotation)}


class Reader:
    """Makes options from a config, and remembers which keys it has read. No other key can reach what is built."""

    def __init__(self, config: ConfigDict) -> None:
        self._config = config
        self.keys: set[str] = set()

    def __call__[Options](self, cls: type[Options], **fixed: Value) -> Options:
        """The class with the config's values, checked. The fields in `fixed` have those values, and are not read."""
        keys = {name: key for name, key in keys_of(cls).items() if name not in fixed}
        values = {name: self._value(key) for name, key in keys.items()}
        given = cls(**values, **fixed)
        for name, key in keys.items():
            if key.when is None or key.when(given):
                key.check(values[name])
                self.keys.add(key.name)
            else:
                values[name] = copy.copy(key.default)
        return cls(**values, **fixed)

    def _value(self, key: Key) -> Value:
        try:
            value = self._config[key.name]
        except KeyError:
            return copy.copy(key.default)
        return key.parsed(value.to_dict() if isinstance(value, ConfigDict) else value)


def is_among(key: str, read: Collection[str]) -> bool:
    """Whether a dotted key was read, by itself or as an entry of a field that is a dict."""
    return key in read or key.rpartition(".")[0] in read


def flatten(tree: Mapping[str, Value], prefix: str = "") -> dict[str, Value]:
    """A nested mapping's values by dotted key."""
    flat: dict[str, Value] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


@options("")
class RunOptions:
    """The keys of every run."""

    name: str = option("custom", "The config's name in results. Set when it is loaded")
    setting: str = option("", "The protocol: `cecplus` (few-shot sessions), `uahr` (IIRC phases) or `classic` (tasks)")
    method: str = option("", "One of the setting's methods. `CONFIG:METHOD` sets it")
    seed: int = option(0, "Weights, batch order, augmentation and episodes")
    stages: int | None = option(None, "Stop after this many stages. Unset, run them all", low=1)
    checkpoint_seconds: float = option(60.0, "Within a stage, save at the first epoch's end after this much time")
    reuse: bool = option(True, "Take an identical first training job from a neighbouring workdir")
