"""Results in the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from cil_jax.core.layout import Layout, percent
from cil_jax.core.types import Json


def announce(record: Json, layout: Layout) -> None:
    """One line for a finished stage."""
    score = f"{layout.scores[layout.headline]} {percent(record[layout.headline])}"
    print(f"{layout.stage_name} {record['stage']}: {record['classes']} classes, {score}", file=sys.stderr)


def show(results: Json, layout: Layout, report: Path) -> None:
    """The whole run's table."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{results['config']}:{results['method']}. {layout.data}", soft_wrap=True)
    print_table(*layout.table(results))
    console.print(", ".join(f"{heading} {value}" for heading, value in layout.totals(results).items()))
    console.print(f"Report: {report}", soft_wrap=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], named: bool = False) -> None:
    """Right-aligned but for a first column of names. It is as wide as it needs to be, so no figure is cut short."""
    columns = (Column(heading, justify="left" if named and not at else "right") for at, heading in enumerate(headings))
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
