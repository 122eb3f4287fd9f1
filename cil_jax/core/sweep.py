"""What a sweep file says, and the runs that it stands for."""

import itertools
import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from cil_jax.core.catalogue import shipped_sweeps
from cil_jax.core.config import call_in_file, load_config
from cil_jax.core.errors import InputError

MOST_RUNS = 4096
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Sweep:
    """Every named variant, at every point of the grid, repeated for every combination of `repeats`.

    Attributes:
        base: `CONFIG[:METHOD]`, or a config.
        variants: By name, the values that differ from the base, by dotted key.
        grid: The values of each key.
        repeats: The values of each key over which a report averages, such as `seed`, `data.draw` or `data.order`.
        published: A paper's last score for some rows of the table, by their names.

    Example:
        >>> Sweep("cecplus/demo", grid={"pirl.top_k": [5, 20]}, repeats={"data.draw": range(10)})
    """

    base: str | os.PathLike[str] | ConfigDict
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    grid: Mapping[str, Iterable[Any]] = field(default_factory=dict)
    repeats: Mapping[str, Iterable[Any]] = field(default_factory=dict)
    published: Mapping[str, float] = field(default_factory=dict)


class Member(NamedTuple):
    """One run of a sweep. The runs of a `row` differ only in their `repeat`."""

    row: str
    variant: str
    point: dict[str, Any]
    repeat: dict[str, Any]
    folder: str
    config: ConfigDict


def load_sweep(source: str | os.PathLike[str] | Sweep, base: Any = None) -> Sweep:
    """A shipped sweep, or the result of a file's `get_sweep()`, on another base config if one is given."""
    sweep = source if isinstance(source, Sweep) else call_in_file(os.fspath(source), "sweep", shipped_sweeps())
    if not isinstance(sweep, Sweep):
        raise InputError(f"{source}: get_sweep() must return a cil_jax.Sweep, not {type(sweep).__name__}")
    return sweep if base is None else replace(sweep, base=base)


def members(sweep: Sweep, overrides: Mapping[str, Any]) -> list[Member]:
    """The sweep's runs. `overrides` apply to all of them, and hold a key of the grid or the repeats at one value."""
    base = load_config(sweep.base, overrides)
    grid, repeats = (_axes("grid", sweep.grid, overrides), _axes("repeats", sweep.repeats, overrides))
    if not isinstance(sweep.variants, Mapping) or not all(isinstance(x, Mapping) for x in sweep.variants.values()):
        raise InputError("a sweep's variants must map each name to a dict of values")
    varied = {key for values in sweep.variants.values() for key in values}
    if twice := sorted((grid.keys() & repeats.keys()) | (varied & {*grid, *repeats})):
        raise InputError(f"the sweep sets {twice[0]} in two places")
    variants = sweep.variants or {"": {}}
    for name, values in variants.items():
        _refuse_contradiction(name, values, base, overrides)
    if (count := len(variants) * math.prod(map(len, [*grid.values(), *repeats.values()]))) > MOST_RUNS:
        raise InputError(f"the sweep has {count:,} runs, and the most is {MOST_RUNS:,}")

    found = []
    for name, point, repeat in itertools.product(variants, _points(grid), _points(repeats)):
        config = load_config(base, {**variants[name], **point, **repeat, **overrides})
        point, repeat = ({key: config[key] for key in part} for part in (point, repeat))
        row = ", ".join(filter(None, [str(name), *_words(point)])) or f"{base.name}:{base.method}"
        folder = "_".join(map(_file_name, [row, *_words(repeat)]))
        found.append(Member(row, str(name), point, repeat, folder, config))
    if clashes := [name for name, count in Counter(one.folder.casefold() for one in found).items() if count > 1]:
        raise InputError(f"two runs of the sweep would share the folder {clashes[0]}; a value or a name is repeated")
    return found


def _refuse_contradiction(name: str, values: Mapping[str, Any], base: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """`base` has the overrides, with their keys' types."""
    for key in (key for key in overrides if key in values):
        if (own := load_config(base, {key: values[key]})[key]) != base[key]:
            variant = f"the variant {name!r}" if name else "the sweep"
            raise InputError(f"--config.{key}={base[key]} contradicts {variant}, which sets {key}={own}")


def _axes(part: str, axes: Any, pinned: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(axes, Mapping):
        raise InputError(f"a sweep's {part} must map each key to a list of values")
    found = {}
    for key, values in axes.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        found[key] = list(itertools.islice(values, MOST_RUNS + 1)) if is_list else []
        if not found[key]:
            raise InputError(f"{key} in the sweep's {part} must have a list of values, not {values!r}")
    return {key: values for key, values in found.items() if key not in pinned}


def _points(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _words(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _file_name(text: str) -> str:
    """Safe in any file system and shell. A long name keeps a checksum of the rest."""
    name = re.sub(r"[^\w.=+-]+", "_", text).strip("._-") or "run"
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}_{zlib.crc32(name.encode()):08x}"
