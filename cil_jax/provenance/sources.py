"""A hash of each source file that a run's scores depend on."""

import ast
import functools
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from cil_jax.core import catalogue, checksums
from cil_jax.core.options import flatten
from cil_jax.core.sharing import shared
from cil_jax.provenance import imports, interactive
from cil_jax.provenance.imports import Module

LIBRARY = ("cil_jax", "cecplus_jax", "classic_jax", "uahr_jax")
_RUNNER = "cil_jax.engine.runner"
# These choose a config's values, which a workdir checks by themselves, or show results. None computes a score.
_NO_SCORES = tuple(f"cil_jax.{name}." for name in ("api", "cli", "core.presets", "provenance", "report", "experiments"))
_GETTERS = ("get_config", "get_sweep")
_TOP_LEVEL_DEFINITION = re.compile(rb"\n\n(def |class |@)")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.Global)


@dataclass(frozen=True)
class Code:
    """The code that this process would run.

    Attributes:
        files: Each file's hash, by a name that is the same on any machine.
        paths: Where those files are.
        outdated: The files that were edited after this process loaded them. Their hashes are of what it loaded.
    """

    files: dict[str, str]
    paths: dict[str, Path]
    outdated: list[str]


class _Source(NamedTuple):
    digest: str
    imported: tuple[str, ...]


# By path: an object that is made anew whenever Python runs the file, and the file as it was first read after that.
_loaded: dict[Path, tuple[object, _Source]] = {}


def code_of(config: ConfigDict) -> Code:
    """The method, any registered backbone and optimisers, the benchmark, the runner, and all that they import.

    Other installed packages do not count.
    """
    catalogue.load_method(config.setting, config.method)
    named = [("method", f"{config.setting}.{config.method}"), ("backbone", config.model.backbone)]
    named += [
        ("optimizer", name) for key, name in flatten(config.to_dict()).items() if key.endswith(".optimizer") and name
    ]
    return _code_of(config.setting, tuple(named))


@shared
def _code_of(setting: str, named: tuple[tuple[str, str], ...]) -> Code:
    code, entries = Code({}, {}, []), {kind_and_name: catalogue.find(*kind_and_name) for kind_and_name in named}
    names = {_RUNNER, catalogue.load_setting(setting).__module__}
    own = set(LIBRARY)
    scripts: dict[Module, object] = {}
    for (kind, _), entry in entries.items():
        if not entry:
            continue
        function = entry.value.func if isinstance(entry.value, functools.partial) else entry.value
        names.add(function.__module__)
        if kind == "method" or not entry.origin:  # Its own package counts even if it is installed.
            own.add(function.__module__.partition(".")[0])
        if (origin := entry.origin) and origin.file and origin.file.is_file():
            scripts[Module(origin.module or origin.file.stem, origin.file)] = origin.run
        elif origin:
            code.files[f"the {kind}'s interactive definition"], used = interactive.digest(function)
            names |= used

    @functools.cache
    def counts(top: str) -> bool:
        return top != "__main__" and (top in own or not imports.is_installed(top))

    def modules(name: str) -> Iterator[Module]:
        if counts(name.partition(".")[0]) and not f"{name}.".startswith(_NO_SCORES):
            yield from imports.modules_along(name)

    waiting = [*scripts, *(module for name in names for module in modules(name))]
    while waiting:
        if (module := waiting.pop()).file_name in code.files:
            continue
        loaded, on_disk = _as_loaded(module, scripts.get(module) or _spec(module))
        code.files[module.file_name], code.paths[module.file_name] = loaded.digest, module.path
        if loaded != on_disk:
            code.outdated.append(module.file_name)
        waiting += [found for name in set(loaded.imported) - names for found in modules(name)]
        names.update(loaded.imported)
    return Code(dict(sorted(code.files.items())), code.paths, sorted(code.outdated))


def _spec(module: Module) -> object:
    """Importing or reloading a module gives it a new one."""
    loaded = sys.modules.get(module.name)
    return loaded.__spec__ if loaded else None


def _as_loaded(module: Module, marker: object) -> tuple[_Source, _Source]:
    """A file as this process runs it, and as it is now. One that has not been run has no `marker`."""
    on_disk = _parsed(module, module.path.read_bytes())
    if marker is None:
        return on_disk, on_disk
    if module.path not in _loaded or _loaded[module.path][0] is not marker:
        _loaded[module.path] = marker, on_disk
    return _loaded[module.path][1], on_disk


@functools.lru_cache(maxsize=1024)
def _parsed(module: Module, content: bytes) -> _Source:
    """Comments on lines of their own, blank lines and line ends do not count."""
    lines = content.splitlines()
    tree = _syntax(content)
    for getter in _plain_getters(tree):
        lines[getter.lineno - 1 : getter.end_lineno] = [b""] * len(lines[getter.lineno - 1 : getter.end_lineno])
    kept = [line.rstrip().decode("latin-1") for line in lines if line.strip()[:1] not in (b"", b"#")]
    return _Source(checksums.of_json(kept), tuple(imports.imported_names(module, tree)))


def _syntax(content: bytes) -> ast.Module:
    """As much of a file as holds its imports and getters. Most of the time would go on parsing the rest."""
    has_getters = any(name.encode() in content for name in _GETTERS)
    next_definition = _TOP_LEVEL_DEFINITION.search(content, max(content.rfind(b"import"), 0))
    start = content[: next_definition.start()] if next_definition and not has_getters else content
    for text in (start, content):
        with suppress(SyntaxError, ValueError):  # The cut can fall within a string, and a file can be half edited.
            return ast.parse(text)
    return ast.parse("")


def _plain_getters(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    """`get_config` and `get_sweep` where they only choose values, so that a sweep can grow beside its method."""
    definitions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    own = {node.name for node in definitions}.difference(_GETTERS)
    for getter in definitions:
        if isinstance(getter, ast.FunctionDef) and getter.name in _GETTERS:
            inside = [node for statement in getter.body for node in ast.walk(statement)]
            defines = any(isinstance(node, _DEFINITIONS) for node in inside)
            touches_own = any(isinstance(node, ast.Name) and node.id in own for node in inside)
            if not defines and not touches_own:
                yield getter
