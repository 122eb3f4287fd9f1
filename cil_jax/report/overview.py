"""Runs of several settings in one table and on one page."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from matplotlib.figure import Figure

from cil_jax.core import storage
from cil_jax.core.layout import Layout, percent
from cil_jax.core.types import Json
from cil_jax.report import page, plots, terminal

_HEADINGS = ["Task and method", "Score", "First stage", "Last stage", "Average"]
_NOTE = "Scores are percentages, from one seed. The images are generated glyphs, which are no benchmark."


class Task(NamedTuple):
    """Runs of one setting: their results, by the name of their row."""

    title: str
    layout: Layout
    results: dict[str, Json]

    def curves(self) -> dict[str, list[float]]:
        """Each run's headline score by stage."""
        return {row: [record[self.layout.headline] for record in run["stages"]] for row, run in self.results.items()}

    @property
    def score(self) -> str:
        """The headline score's name."""
        return self.layout.scores[self.layout.headline]


def show(tasks: Sequence[Task], path: Path) -> None:
    """Write the page, and print its table."""
    rows = [
        [f"{task.title}. {row}", task.score, *map(percent, (curve[0], curve[-1], mean(curve)))]
        for task in tasks
        for row, curve in task.curves().items()
    ]
    figures = [(task.title, page.svg_url(_plot(task))) for task in tasks]
    html = page.fill("overview.html", title="cil-jax demo", rows=[_HEADINGS, *rows], note=_NOTE, figures=figures)
    storage.write_text(path, html)
    terminal.print_table(_HEADINGS, rows, named=True)
    print(_NOTE, f"Report: {path}", sep="\n")


def _plot(task: Task) -> Figure:
    figure, axes = plots.by_stage(task.layout, f"{task.score} (%)")
    for row, curve in task.curves().items():
        axes.plot(curve, "o-", markersize=4, label=row)
    axes.legend(frameon=False)
    return figure
