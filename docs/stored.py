"""Reading `docs/results/`, and writing a table."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def stored(name: str) -> dict[str, Any]:
    """One file's contents."""
    return json.loads((RESULTS / f"{name}.json").read_text())


def runs(prefix: str) -> dict[str, dict[str, Any]]:
    """The files whose names start so, by the rest of their names."""
    return {path.stem.removeprefix(prefix): stored(path.stem) for path in sorted(RESULTS.glob(f"{prefix}*.json"))}


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns after the first are numbers."""
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
