"""Running a user's Python files: configs, sweeps, and files that register methods."""

import importlib
import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.core.types import Json

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_NOT_THE_USERS = ("<", str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
# The folders that this module has put on `sys.path`, the latest first.
_folders: list[str] = []


def listed(paths: Paths) -> list[str | os.PathLike[str]]:
    """One path or several, as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def import_files(paths: Paths) -> None:
    """Run files for the methods that they register."""
    for path in (Path(given).expanduser() for given in listed(paths)):
        if not path.is_file():
            raise InputError(f"there is no file {path} to import")
        with located_errors(path):
            run_file(path)


def run_file(path: Path) -> Json:
    """A file's globals after running it. It can import the modules beside it, which are read afresh."""
    path = path.resolve()
    _forget_modules()
    if (folder := str(path.parent)) in _folders or folder not in map(os.path.realpath, sys.path):
        _folders[:] = [folder, *(other for other in _folders if other != folder)]
        # At the end, so that a config called `random.py` hides nothing that is installed.
        sys.path[:] = [entry for entry in sys.path if entry not in _folders] + _folders
    importlib.invalidate_caches()
    return runpy.run_path(str(path))


@contextmanager
def located_errors(path: Path) -> Iterator[None]:
    """Turn any error into one line that starts with the user's last file and line on the way to it."""
    try:
        yield
    except Exception as error:  # The file is the user's code, and can fail in any way.
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename:
            frames.append((error.filename, error.lineno))
            message = f"{type(error).__name__}: {error.msg}"
        own = [f"{file}, line {line}" for file, line in frames if not file.startswith(_NOT_THE_USERS)]
        raise InputError(f"{own[-1] if own else path}: {message}") from error


def _forget_modules() -> None:
    """Those from beside earlier files. They may have been edited, and another folder may have one of the same name."""
    for name, module in list(sys.modules.items()) if _folders else ():
        file, top = getattr(module, "__dict__", {}).get("__file__") or "", name.partition(".")[0]
        stems = [f"{folder}{os.sep}{top}" for folder in _folders]
        if any(file == f"{stem}.py" or file.startswith(stem + os.sep) for stem in stems):
            del sys.modules[name]
