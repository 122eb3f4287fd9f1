"""What is installed: shipped configs and sweeps, and the settings, methods, backbones and optimisers of any package."""

import ast
import functools
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from cil_jax.core.errors import InputError, require_known, unknown

Function = Callable[..., Any]

_PACKAGE = Path(__file__).parents[1]
# A checkout has them at its top, and a wheel inside the package.
_CONFIGS = _PACKAGE / "configs" if any(_PACKAGE.glob("configs/*/*.py")) else _PACKAGE.parent / "configs"


class Origin(NamedTuple):
    """The code that registered something. A script has no module name, and a notebook no file.

    Attributes:
        run: An object that is made anew whenever Python runs that code.
    """

    module: str | None
    file: Path | None
    run: object

    @classmethod
    def of(cls, names: Mapping[str, Any]) -> "Origin":
        """From the globals of that code."""
        spec, file = names.get("__spec__"), names.get("__file__")
        return cls(spec.name if spec else None, Path(file).absolute() if file else None, spec or names)


class Entry(NamedTuple):
    """Something that a config can name. One from an entry point has no origin."""

    value: Function
    origin: Origin | None = None


# By kind and name. A method's name is `SETTING.NAME`, as in its entry point.
_registered: dict[tuple[str, str], Entry] = {}


def shipped_configs() -> dict[str, Path]:
    """Config files by name, such as `cecplus/demo`."""
    return _files(_CONFIGS)


def shipped_sweeps() -> dict[str, Path]:
    """Sweep files by name, such as `cecplus/ablation`."""
    return _files(_CONFIGS / "sweeps")


def register[Registered: Callable[..., object]](setting: str, name: str) -> Callable[[Registered], Registered]:
    """A decorator that names a method in this process, as an entry point does for an installed package.

    The function takes `setup` and any classes of `options`, and returns a `Method`.

    Example:
        >>> @cil_jax.register("uahr", "mine")
        ... def mine(setup):
        ...     return cil_jax.parts.rehearsal(setup)
    """
    return _registrar("method", f"{setting}.{name}")


def register_backbone[Registered: Callable[..., object]](name: str) -> Callable[[Registered], Registered]:
    """A decorator that makes `model.backbone=NAME` mean a Flax module, or a function that returns one.

    It is made with no arguments, and called as `module(images, train=...)` on float32 RGB in [0, 1], to give features
    of the shape [batch, width]. In training it may update its own variables, and draw from the stream `dropout`.
    If it takes a `dtype`, that follows `model.precision`.
    """
    return _registrar("backbone", name)


def register_optimizer[Registered: Callable[..., object]](name: str) -> Callable[[Registered], Registered]:
    """A decorator that makes `train.optimizer=NAME` mean a function that returns an Optax transformation.

    It is given `learning_rate`, and `weight_decay` and `momentum` if it takes them. Its other numbers are the keys
    `train.optimizer_args.PARAMETER`. Floats arrive as JAX values, so that a sweep over them is one program.
    """
    return _registrar("optimizer", name)


def add(kind: str, name: str, entry: Entry) -> None:
    """Register anything."""
    _registered[kind, name] = entry


def find(kind: str, name: str) -> Entry | None:
    """What was registered under this name, or else what an installed package declares."""
    if (kind, name) in _registered:
        return _registered[kind, name]
    point = next((point for point in _entry_points(f"cil_jax.{kind}s") if point.name == name), None)
    return Entry(point.load()) if point else None


def load(kind: str, name: str, key: str, shipped: Collection[str] = (), prefix: str = "") -> Function:
    """The value of `find`, or an error that names the config's `key` and offers the `shipped` names too."""
    if entry := find(kind, prefix + name):
        return entry.value
    names = [point.name for point in _entry_points(f"cil_jax.{kind}s")]
    names += [other for own, other in _registered if own == kind]
    known = [*shipped, *(other.removeprefix(prefix) for other in names if other.startswith(prefix))]
    raise InputError(f"{unknown(key, name, known)} (if a file of yours registers it, add --import FILE)")


def load_setting(name: str) -> Any:
    """The `Benchmark` class of a setting."""
    points = {point.name: point for point in _entry_points("cil_jax.settings")}
    require_known("setting", name, points)
    return points[name].load()


def load_method(setting: str, name: str) -> Function:
    """The function that makes a method."""
    return load("method", name, "method", prefix=f"{setting}.")


def shipped_methods(setting: str) -> list[Callable[..., object]]:
    """The methods of the distribution that defines the setting."""
    own = next(point.dist for point in _entry_points("cil_jax.settings") if point.name == setting)
    points = own.entry_points.select(group="cil_jax.methods") if own else ()
    return [point.load() for point in points if point.name.startswith(f"{setting}.")]


def catalogue() -> dict[str, dict[str, str]]:
    """Every config, method and sweep, each with the first line of its file's docstring."""
    points = sorted(entry_points(group="cil_jax.methods"), key=lambda point: point.name)
    methods = {point.name.replace(".", "/*:", 1): _summary(_source(point.module)) for point in points}
    configs = {name: _summary(path) for name, path in shipped_configs().items()}
    sweeps = {name: _summary(path) for name, path in shipped_sweeps().items()}
    return {"configs": configs, "methods": methods, "sweeps": sweeps}


def _registrar[Registered: Callable[..., object]](kind: str, name: str) -> Callable[[Registered], Registered]:
    if not isinstance(name, str):
        raise InputError(f'a {kind} is registered under a name, as in @cil_jax.register_{kind}("mine")')
    origin = Origin.of(sys._getframe(2).f_globals)

    def decorate(value: Registered) -> Registered:
        add(kind, name, Entry(value, origin))
        return value

    return decorate


def _files(folder: Path) -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/[!_]*.py"))}


@functools.cache
def _entry_points(group: str) -> Iterable[EntryPoint]:
    return entry_points(group=group)


def _source(module: str) -> Path | None:
    """Found without importing its packages, which would import JAX, and take seconds."""
    top, *below = module.split(".")
    if not (spec := find_spec(top)) or not spec.origin:
        return None
    stem = Path(spec.origin).parent.joinpath(*below)
    candidates = [stem.with_suffix(".py"), stem / "__init__.py"] if below else [Path(spec.origin)]
    return next(filter(Path.is_file, candidates), None)


def _summary(path: Path | None) -> str:
    docstring = path and ast.get_docstring(ast.parse(path.read_bytes()))
    return (docstring or "").partition("\n")[0]
