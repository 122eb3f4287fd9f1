"""Names for the values whose type Python cannot spell out."""

from collections.abc import Callable
from typing import Any

type PyTree = Any
"""Arrays, nested in dicts, tuples and dataclasses in any way."""

type Json = dict[str, Any]
"""An object as JSON has it."""

type Callback = Callable[[Json], object]
"""Gets each entry of `metrics.jsonl` as it is written."""

type Value = Any
"""What one key of a config holds: a number, a truth value, text or None."""
