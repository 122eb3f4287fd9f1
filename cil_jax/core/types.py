"""Names for the values whose type Python cannot spell out."""

from collections.abc import Callable
from typing import Any, TypeAlias

PyTree: TypeAlias = Any
"""Arrays, nested in dicts, tuples and dataclasses in any way."""

Json: TypeAlias = dict[str, Any]
"""An object as JSON has it."""

Callback: TypeAlias = Callable[[Json], object]
"""Gets each entry of `metrics.jsonl` as it is written."""

Value: TypeAlias = Any
"""What one key of a config holds: a number, a truth value, text or None."""
