"""What is installed: shipped configs and sweeps, and the settings and methods that packages register."""

import ast
import difflib
import functools
import sys
from collections.abc import Callable, Collection, Iterable
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cil_jax.core.errors import InputError


class Origin(NamedTuple):
    """The code that called `register`. A script has no module name, and a notebook no file."""

    module: str | None
    file: Path | None


_CONFIGS = Path(__file__).parents[1] / "configs"
_registered: dict[tuple[str, str], Any] = {}
_origins: dict[tuple[str, str], Origin] = {}

Class = TypeVar("Class")


def shipped_configs() -> dict[str, Path]:
    """Config files by name, such as `cecplus/demo`."""
    return _files(_CONFIGS)


def shipped_sweeps() -> dict[str, Path]:
    """Sweep files by name, such as `cecplus/ablation`."""
    return _files(_CONFIGS / "sweeps")


def register(setting: str, name: str) -> Callable[[Class], Class]:
    """A class decorator that makes a method known to this process, as an entry point does for an installed package.

    Example:
        >>> @cil_jax.register("cecplus", "mine")
        ... class Mine(Prototypes): ...
    """
    caller = sys._getframe(1).f_globals
    spec, file = caller.get("__spec__"), caller.get("__file__")
    origin = Origin(spec.name if spec else None, Path(file).absolute() if file else None)

    def add(method: Class) -> Class:
        _registered[setting, name], _origins[setting, name] = method, origin
        return method

    return add


def registered_by(setting: str, name: str) -> Origin | None:
    """Where a method was registered, unless it comes from an entry point."""
    return _origins.get((setting, name))


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest known one."""
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that is not one of `known`."""
    if name not in known:
        raise unknown(kind, str(name), known)


def load_setting(name: str) -> Any:
    """The `Benchmark` class of a setting."""
    points = {point.name: point for point in _entry_points("cil_jax.settings")}
    require_known("setting", name, points)
    return points[name].load()


def load_method(setting: str, name: str) -> Any:
    """The `Method` class that is registered as `SETTING.NAME`."""
    if (setting, name) in _registered:
        return _registered[setting, name]
    prefix = f"{setting}."
    points = {p.name.removeprefix(prefix): p for p in _entry_points("cil_jax.methods") if p.name.startswith(prefix)}
    if name not in points:
        known = [*points, *(other for own, other in _registered if own == setting)]
        raise InputError(f"{unknown('method', name, known)} (if a file of yours registers it, add --import FILE)")
    return points[name].load()


def catalogue() -> dict[str, dict[str, str]]:
    """Every config, method and sweep, each with the first line of its file's docstring."""
    methods = {}
    for point in sorted(entry_points(group="cil_jax.methods"), key=lambda point: point.name):
        module = find_spec(point.module)
        methods[point.name.replace(".", "/*:", 1)] = _summary(Path(module.origin)) if module and module.origin else ""
    configs, sweeps = (
        {name: _summary(path) for name, path in one.items()} for one in (shipped_configs(), shipped_sweeps())
    )
    return {"configs": configs, "methods": methods, "sweeps": sweeps}


def _files(folder: Path) -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/[!_]*.py"))}


@functools.cache
def _entry_points(group: str) -> Iterable[EntryPoint]:
    return entry_points(group=group)


def _summary(path: Path) -> str:
    # Parsed, not imported: importing a method imports JAX, which takes seconds.
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
