"""Following import statements from file to file, without running them."""

import ast
import functools
import sys
from collections.abc import Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple


class Module(NamedTuple):
    """A dotted name and its source file."""

    name: str
    path: Path

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    @property
    def file_name(self) -> str:
        """Its path from the folder that it is imported from, which is the same on any machine."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")


def imported_names(module: Module, tree: ast.AST) -> Iterator[str]:
    """The dotted names that a file imports, at any depth. Some are members of a module, and not modules."""
    package = module.name if module.is_package else module.name.rpartition(".")[0]
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                source = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # Running this line would fail too.
                continue
            yield from (f"{source}.{alias.name}" for alias in node.names)


def modules_along(name: str) -> Iterator[Module]:
    """The source files that importing a dotted name runs: its packages, and then itself."""
    top, *parts = name.split(".")
    origin, folders = _locate(top)
    if origin and origin.suffix == ".py":
        yield Module(top, origin)
    for depth, part in enumerate(parts, 1):
        candidates = (path for folder in folders for path in (folder / part / "__init__.py", folder / f"{part}.py"))
        if path := next(filter(Path.is_file, candidates), None):
            yield Module(".".join([top, *parts[:depth]]), path)
        folders = [folder / part for folder in folders]


def is_installed(top: str) -> bool:
    """Whether a top-level name is Python's own, or was copied by an installer. An editable install is neither."""
    origin, folders = _locate(top)
    places = folders or ([origin] if origin else [])
    return top in sys.stdlib_module_names or any(_holds_distributions(place.parent) for place in places)


@functools.cache
def _holds_distributions(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _locate(top: str) -> tuple[Path | None, list[Path]]:
    """A top-level name's file, and the folders of its submodules."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):  # A module that was made in memory has no spec.
        spec = None
    if not spec:
        return None, []
    origin = Path(spec.origin) if spec.origin and spec.has_location else None
    return origin, [Path(folder) for folder in spec.submodule_search_locations or ()]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but not into expressions, which are most of a file."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _statements(child)
