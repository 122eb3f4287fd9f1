"""Means with their intervals, and the table that compares rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from cil_jax.core.layout import Layout
from cil_jax.report import differences

if TYPE_CHECKING:
    from cil_jax.report.collecting import Row

_TEST_SET = ("name", "evaluate_on")


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval. One value has no interval."""

    mean: float
    margin: float | None = None
    signed: bool = False

    def __str__(self) -> str:
        mean = f"{round(self.mean, 2) + 0.0:{'+' * self.signed}.2f}"
        return mean if self.margin is None else f"{mean} ± {self.margin:.2f}"


Cell = str | int | Estimate | None


class Table(NamedTuple):
    """A row's first cell is its name. None is a figure that does not exist."""

    title: str
    headings: list[str]
    rows: list[list[Cell]]

    @property
    def lines(self) -> list[Sequence[Cell]]:
        """The headings, then the rows."""
        return [self.headings, *self.rows]


def estimate(values: Iterable[float], signed: bool = False) -> Estimate | None:
    """By Student's t distribution."""
    if not (count := len(sample := np.fromiter(values, float))):
        return None
    margin = float(special.stdtrit(count - 1, 0.975) * sample.std(ddof=1) / count**0.5) if count > 1 else None
    return Estimate(float(sample.mean()), margin, signed)


def paired_difference(row: "Row", baseline: "Row", key: str) -> Estimate | None:
    """Over the seeds, draws and orders that both have, if both were scored on the same stage of the same data."""
    tests = [
        (one.stage, one.first.stages[one.stage]["test_size"], *(one.first.config.data.get(name) for name in _TEST_SET))
        for one in (row, baseline)
    ]
    if row is baseline or tests[0] != tests[1]:
        return None
    ours, theirs = row.scores(key), baseline.scores(key)
    pairs = [at for at in ours if at in theirs and not differences.in_data(row.runs[at], baseline.runs[at])]
    return estimate((ours[at] - theirs[at] for at in pairs), signed=True)


def compare(rows: Sequence["Row"], layout: Layout, baseline: "Row", published: Mapping[str, float]) -> Table:
    """Scores at each row's last stage. A column with no figure at all is left out."""
    headline = layout.headline

    def cells(row: "Row") -> dict[str, Cell]:
        curves = [run.stages[: row.stage + 1] for run in row.runs.values()]
        averages = (np.mean([record[headline] for record in stages]) for stages in curves)
        return {
            **{heading: estimate(row.scores(key).values()) for key, heading in layout.scores.items()},
            **{heading: estimate(row.scores(key).values()) for key, heading in layout.summary.items()},
            "Average": estimate(map(float, averages)),
            **{
                heading: estimate(found for found in map(figure, curves) if found is not None)
                for heading, figure in layout.over_stages.items()
            },
            "Difference": paired_difference(row, baseline, headline),
            "Published": Estimate(published[row.name]) if row.name in published else None,
            "Runs": len(row.runs),
            layout.stage_name: row.stage,
        }

    found = [cells(row) for row in rows]
    headings = [heading for heading in found[0] if any(one[heading] is not None for one in found)]
    title = f"Scores in the last {layout.stage_name.lower()}"
    return Table(
        title, ["Name", *headings], [[row.name, *map(one.get, headings)] for row, one in zip(rows, found, strict=True)]
    )
