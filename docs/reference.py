"""Write the reference of the public functions and of every config key, from the code.

python -m docs.reference
"""

import inspect
import re
import textwrap
from functools import partial
from pathlib import Path
from types import ModuleType

import cecplus_jax
import cil_jax
import classic_jax
import uahr_jax
from cil_jax.core.config import shipped_options
from cil_jax.core.options import Key, keys_of
from cil_jax.parts import OptimiserOptions

DOCS = Path(__file__).parent
SETTINGS = {"cecplus": "Few-shot", "uahr": "IIRC", "classic": "Whole classes"}
_GENERATED = "`python -m docs.reference` writes this page from the code."


def config_page() -> str:
    """The keys that all settings share, and then each one's own."""
    classes = {setting: shipped_options(setting) for setting in SETTINGS}
    first, *others = classes.values()
    common = [cls for cls in first if all(cls in own for own in others)]
    parts = [
        f"# Config reference\n\n{_GENERATED}\n[Shipped configs](experiments.md#configs) change some defaults.",
        f"## Optimisers\n\nA section that trains something has all these keys.\n\n{_table(_optimiser_keys())}",
        "## Every setting",
        *map(_section, common),
    ]
    for setting, title in SETTINGS.items():
        parts += [f"## {title}: `{setting}`", *(_section(cls) for cls in classes[setting] if cls not in common)]
    return "\n\n".join(parts) + "\n"


def api_page() -> str:
    """Every name that a package exports."""
    parts = [f"# Python reference\n\n{_GENERATED}"]
    for module in (cil_jax, cil_jax.parts, cecplus_jax, uahr_jax, classic_jax):
        parts.append(f"## `{module.__name__}`\n\n{inspect.getdoc(module)}")
        for name in module.__all__:
            if not isinstance(value := getattr(module, name), ModuleType):
                parts.append(f"### `{name}`\n\n```text\n{_entry(name, value)}\n```")
    return "\n\n".join(parts) + "\n"


def pages() -> dict[Path, str]:
    """Each page's text."""
    return {DOCS / "config-reference.md": config_page(), DOCS / "python-reference.md": api_page()}


def _optimiser_keys() -> list[Key]:
    return [key._replace(name=f"SECTION.{name}") for name, key in keys_of(OptimiserOptions).items()]


def _section(cls: type) -> str:
    """An optimiser's keys are only listed, unless the class describes one in its own way."""
    shared = keys_of(OptimiserOptions) if issubclass(cls, OptimiserOptions) else {}
    listed = [key for name, key in keys_of(cls).items() if name in shared and key.doc == shared[name].doc]
    text = f"{inspect.getdoc(cls)}\n\n{_table([key for key in keys_of(cls).values() if key not in listed])}"
    defaults = ", ".join(f"`{key.name}` {_shown(key.default)}" for key in listed)
    return f"{text}\n\nIts [optimiser](#optimisers): {defaults}." if listed else text


def _table(keys: list[Key]) -> str:
    rows = [f"| `{key.name}` | {_shown(key.default)} | {_allowed(key)} | {key.doc} |" for key in keys]
    return "\n".join(["| Key | Default | Takes | Meaning |", "|---|---|---|---|", *rows])


def _shown(value: object) -> str:
    return "unset" if value in (None, "", {}) else str(value).lower()


def _allowed(key: Key) -> str:
    if key.choices:
        return ", ".join(f"`{choice}`" for choice in key.choices)
    if key.kind in (int, float):
        return f"{key.kind.__name__}, {key.low} " + (f"to {key.high:,}" if key.high else "or more")
    return {bool: "true, false", str: "text", dict: "numbers by name"}[key.kind]


def _entry(name: str, value: object) -> str:
    """The call, the docstring, and for a class the same of its own methods and properties."""
    if isinstance(value, partial):
        return f"{name}(**attributes)\n\n{inspect.getdoc(value.func) if name == 'ResNet18' else 'As ResNet18.'}"
    if not callable(value):
        return f"{name}\n\nA `memory` for `rehearsal`."
    is_error = isinstance(value, type) and issubclass(value, BaseException)
    lines = [name if is_error else _call(name, value), inspect.getdoc(value) or ""]
    for member_name, member in vars(value).items() if isinstance(value, type) else ():
        function = member.fget if isinstance(member, property) else member
        is_own = inspect.isfunction(function) and function.__module__ == value.__module__
        if is_own and function.__doc__ and not member_name.startswith("_"):
            call = f".{member_name}" if isinstance(member, property) else _call(f".{member_name}", function)
            lines.append(f"{call}\n{textwrap.indent(inspect.getdoc(function) or '', '    ')}")
    return "\n\n".join(lines)


def _call(name: str, function: object) -> str:
    """Its parameters with their plain defaults, and the shapes of those that are arrays."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "parent") or (parameter.name == "name" and name == "KRRM"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        word = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        if shape := re.search(r"(Float|Int|Bool)\[\w+, '([^']*)'\]", str(parameter.annotation)):
            word += f": {shape[1].lower()}[{', '.join(shape[2].split())}]"
        if (default := parameter.default) is not parameter.empty:
            word += f"={default!r}" if default in (None, ()) or isinstance(default, str | int | float) else "=..."
        words.append(word)
    line = f"{name}({', '.join(words)})"
    return line if len(line) <= 120 else f"{name}(\n" + "".join(f"    {word},\n" for word in words) + ")"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
