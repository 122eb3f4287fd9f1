"""A hash of a method that has no file, because it was typed into a notebook or at a prompt."""

import inspect
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cil_jax.core import checksums

_PLAIN = (bool, int, float, str, bytes, type(None))
# Python's own notes on a class, which say where it was typed and not what it does.
_POSITIONAL = ("__firstlineno__", "__doc__", "__module__")


def digest(method: Any) -> tuple[str, set[str]]:
    """A hash of its bytecode with the functions, classes and constants that it names, and the modules that it uses."""
    seen: set[int] = set()
    modules: set[str] = set()

    def describe(value: Any, namespace: dict[str, Any]) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return [describe(item, namespace) for item in value]
        if isinstance(value, dict):
            return describe(list(value.items()), namespace)
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
        if isinstance(value, CodeType):
            named = [namespace[name] for name in value.co_names if name in namespace]
            return describe([value.co_code, value.co_names, value.co_consts, named], namespace)
        if isinstance(value, ModuleType):
            modules.add(value.__name__)
            return value.__name__

        value = value.fget if isinstance(value, property) else inspect.unwrap(value)
        if not isinstance(value, FunctionType | type) or id(value) in seen:
            return None
        seen.add(id(value))
        if value.__module__ != method.__module__:
            modules.add(value.__module__)
            return value.__qualname__
        if isinstance(value, FunctionType):
            return describe(
                [value.__code__, value.__defaults__, value.__kwdefaults__, value.__annotations__], value.__globals__
            )
        members = {name: member for name, member in vars(value).items() if name not in _POSITIONAL}
        return describe([value.__bases__, members], namespace)

    return checksums.of_json(describe(method, {})), modules
