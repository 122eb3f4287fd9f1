"""Means with their spread, and the tables that compare rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from cil_jax.core.errors import InputError
from cil_jax.core.layout import Layout
from cil_jax.report import differences

if TYPE_CHECKING:
    from cil_jax.report.collecting import Row

_TEST_SET = ("name", "evaluate_on")
SPREADS = {"interval": "its 95% interval", "deviation": "their standard deviation"}


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval or its standard deviation. One value has neither."""

    mean: float
    margin: float | None = None
    signed: bool = False

    def __str__(self) -> str:
        mean = f"{round(self.mean, 2) + 0.0:{'+' * self.signed}.2f}"
        return mean if self.margin is None else f"{mean} ± {self.margin:.2f}"


Cell = str | int | Estimate | None


class Table(NamedTuple):
    """A row's first cell is its name. None is a figure that does not exist.

    Attributes:
        bold: The row and the column of each best figure. The headings are no row.
    """

    title: str
    headings: list[str]
    rows: list[list[Cell]]
    bold: frozenset[tuple[int, int]] = frozenset()

    @property
    def lines(self) -> list[Sequence[Cell]]:
        """The headings, then the rows."""
        return [self.headings, *self.rows]


def estimate(values: Iterable[float], signed: bool = False, spread: str = "interval") -> Estimate | None:
    """An interval is by Student's t distribution, and a deviation is the sample's, with n - 1."""
    if not (count := len(sample := np.fromiter(values, float))):
        return None
    if count == 1:
        return Estimate(float(sample[0]), None, signed)
    factor = special.stdtrit(count - 1, 0.975) / count**0.5 if spread == "interval" else 1
    return Estimate(float(sample.mean()), float(factor * sample.std(ddof=1)), signed)


def paired_difference(row: "Row", baseline: "Row", key: str, spread: str) -> Estimate | None:
    """Over the seeds, draws and orders that both have, if both were scored on the same stage of the same data."""
    tests = [
        (one.stage, one.first.stages[one.stage]["test_size"], *(one.first.config.data.get(name) for name in _TEST_SET))
        for one in (row, baseline)
    ]
    if row is baseline or tests[0] != tests[1]:
        return None
    ours, theirs = row.scores(key), baseline.scores(key)
    pairs = [at for at in ours if at in theirs and not differences.in_data(row.runs[at], baseline.runs[at])]
    return estimate((ours[at] - theirs[at] for at in pairs), signed=True, spread=spread)


def compare(
    rows: Sequence["Row"], layout: Layout, baseline: "Row", published: Mapping[str, float], spread: str
) -> Table:
    """Scores at each row's last stage. A column with no figure at all is left out."""
    headline, mean = layout.headline, partial(estimate, spread=spread)

    def cells(row: "Row") -> dict[str, Cell]:
        curves = [run.stages[: row.stage + 1] for run in row.runs.values()]
        averages = (np.mean([record[headline] for record in stages]) for stages in curves)
        return {
            **{heading: mean(row.scores(key).values()) for key, heading in layout.scores.items()},
            **{heading: mean(row.scores(key).values()) for key, heading in layout.summary.items()},
            "Average": mean(map(float, averages)),
            **{
                heading: mean(found for found in map(figure, curves) if found is not None)
                for heading, figure in layout.over_stages.items()
            },
            "Difference": paired_difference(row, baseline, headline, spread),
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


def by_stage(rows: Sequence["Row"], layout: Layout, spread: str, stages: Sequence[int] | None = None) -> Table:
    """Rows by stages, as papers print them: the headline score, its average, and its drop from the first to the last.

    The average and the drop cover every stage, shown or not. A row that has stopped before the others has neither.
    """
    headline, last = layout.headline, max(row.stage for row in rows)
    shown = range(last + 1) if stages is None else list(dict.fromkeys(stages))
    if missing := [stage for stage in shown if not 0 <= stage <= last]:
        raise InputError(f"there is no {layout.stage_name.lower()} {missing[0]}: these runs have 0 to {last}")

    def cells(row: "Row") -> list[Cell]:
        curves = np.array([[record[headline] for record in run.stages[: row.stage + 1]] for run in row.runs.values()])
        columns = [curves[:, stage] if stage <= row.stage else () for stage in shown]
        columns += [curves.mean(1), curves[:, 0] - curves[:, -1]] if row.stage == last else [(), ()]
        return [row.name, *(estimate(column, spread=spread) for column in columns)]

    lines, headings = [cells(row) for row in rows], ["Name", *map(str, shown), "Average", "Drop"]
    bold = [
        (place, column)
        for column, heading in enumerate(headings)
        for place in _best([line[column] for line in lines], lowest=heading == "Drop")
    ]
    return Table(f"{layout.scores[headline]} by {layout.stage_name.lower()}", headings, lines, frozenset(bold))


def _best(column: Sequence[Cell], lowest: bool) -> list[int]:
    """The places of the best mean as it is printed, if there are several to choose from."""
    means = {place: round(cell.mean, 2) for place, cell in enumerate(column) if isinstance(cell, Estimate)}
    if len(means) < 2:
        return []
    best = min(means.values()) if lowest else max(means.values())
    return [place for place, mean in means.items() if mean == best]
