"""What is installed: shipped configs, and the settings and methods that packages register as entry points."""

import ast
import difflib
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cil_jax.errors import InputError

_CONFIGS = Path(__file__).parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """Config files by name, such as `cecplus/demo`."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_CONFIGS.glob("*/[!_]*.py"))}


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest known one."""
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def load_setting(name: str) -> Any:
    """The `Benchmark` class of a setting."""
    return _load("setting", name, {point.name: point for point in entry_points(group="cil_jax.settings")})


def load_method(setting: str, name: str) -> Any:
    """The `Method` class that is registered as `SETTING.NAME`."""
    points = entry_points(group="cil_jax.methods")
    prefix = f"{setting}."
    return _load("method", name, {p.name.removeprefix(prefix): p for p in points if p.name.startswith(prefix)})


def catalogue() -> dict[str, dict[str, str]]:
    """Every config and method, each with the first line of its file's docstring."""
    methods = {}
    for point in sorted(entry_points(group="cil_jax.methods"), key=lambda point: point.name):
        module = find_spec(point.module)
        methods[point.name.replace(".", "/*:", 1)] = _summary(Path(module.origin)) if module and module.origin else ""
    return {"configs": {name: _summary(path) for name, path in shipped_configs().items()}, "methods": methods}


def _load(kind: str, name: str, points: dict[str, EntryPoint]) -> Any:
    if name not in points:
        raise unknown(kind, name, points)
    return points[name].load()


def _summary(path: Path) -> str:
    # Parsed, not imported: importing a method imports JAX, which takes seconds.
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
