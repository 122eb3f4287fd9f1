"""Figures that compare rows."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from cil_jax.core.layout import Layout
from cil_jax.report.collecting import Row
from cil_jax.report.formats import text
from cil_jax.report.plots import axes_for, by_stage
from cil_jax.report.statistics import Estimate, estimate

# The colour cycle's length. With more rows, the baseline and the best are drawn.
MOST_LINES = 10
_MARKERS = "osD^v<>pXh"


def figures(rows: Sequence[Row], layout: Layout, baseline: Row, spread: str) -> Iterator[tuple[str, str, Figure]]:
    """Each figure, after its file's name and its caption."""
    score, stage = layout.scores[layout.headline], layout.stage_name.lower()
    best = sorted(rows, key=lambda row: (row is not baseline, -_last(row, layout.headline).mean))[:MOST_LINES]
    shown, some = (
        [row for row in rows if row in best],
        ", for the baseline and the best rows" * (len(rows) > MOST_LINES),
    )
    yield "curves", f"{score} by {stage}{some}", _curves(shown, layout, spread)
    if layout.trade_off and (both := [row for row in shown if row.scores(layout.trade_off[1])]):
        names = (layout.scores[key].lower() for key in layout.trade_off)
        figure = _trade_off(both, layout, spread, *layout.trade_off)
        yield "trade-off", f"{score}, {' against '.join(names)}{some}", figure
    grids = defaultdict(list)
    taken: Counter[Hashable] = Counter()
    for row in (row for row in rows if row.point):
        taken[cell := (row.sweep, row.variant, str(row.point))] += 1  # A second row for a cell goes in a second map.
        grids[row.sweep, row.variant, str(list(row.point.items())[:-2]), taken[cell]].append(row)
    for number, grid in enumerate(grids.values(), 1):
        fixed = [grid[0].variant, *(f"{key}={value}" for key, value in list(grid[0].point.items())[:-2])]
        caption = ", ".join(filter(None, [f"{score} in the last {stage}", *fixed]))
        yield f"grid-{number}", caption, _heat_map(grid, layout)


def _last(row: Row, key: str, stage: int | None = None, spread: str = "interval") -> Estimate:
    return estimate(row.scores(key, stage).values(), spread=spread) or Estimate(math.nan)


def _legend(figure: Figure, handles: Sequence[Artist], rows: Sequence[Row]) -> None:
    names = [textwrap.fill(text(row.name), 70, max_lines=2) for row in rows]
    columns = 2 if max(map(len, names)) < 32 else 1
    figure.set_figheight(figure.get_figheight() + 0.2 * sum(1 + name.count("\n") for name in names) / columns)
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")


def _curves(rows: Sequence[Row], layout: Layout, spread: str) -> Figure:
    figure, axes = by_stage(layout, f"{layout.scores[layout.headline]} (%)")
    for row, marker in zip(rows, _MARKERS, strict=False):
        points = [_last(row, layout.headline, stage, spread) for stage in range(row.stage + 1)]
        means, margins = np.array([(point.mean, point.margin or 0) for point in points]).T
        (line,) = axes.plot(means, marker=marker, markersize=4)
        axes.fill_between(range(len(means)), means - margins, means + margins, color=line.get_color(), alpha=0.15, lw=0)
    _legend(figure, axes.lines[:], rows)
    return figure


def _trade_off(rows: Sequence[Row], layout: Layout, spread: str, across: str, up: str) -> Figure:
    figure, axes = axes_for(f"{layout.scores[across]} (%)", f"{layout.scores[up]} (%)")
    points = [(_last(row, across, spread=spread), _last(row, up, spread=spread)) for row in rows]
    bars = [
        axes.errorbar(x.mean, y.mean, y.margin, x.margin, marker, elinewidth=0.7)
        for (x, y), marker in zip(points, _MARKERS, strict=False)
    ]
    _legend(figure, [bar[0] for bar in bars], rows)
    return figure


def _heat_map(rows: Sequence[Row], layout: Layout) -> Figure:
    *_, down, across = "", *rows[0].point
    places = [(text(str(row.point.get(down, ""))), text(str(row.point[across]))) for row in rows]
    lines, columns = (list(dict.fromkeys(values)) for values in zip(*places, strict=True))
    means = np.full((len(lines), len(columns)), np.nan)
    for row, (line, column) in zip(rows, places, strict=True):
        means[lines.index(line), columns.index(column)] = _last(row, layout.headline).mean
    figure = Figure((max(5.6, 0.6 * len(columns)), 1.2 + 0.45 * len(lines)), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=down)
    image = axes.imshow(means, aspect="auto")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(lines)) if down else [], lines if down else [])
    for y, x in np.argwhere(~np.isnan(means)).tolist():
        mean, (low, high) = means[y, x], image.get_clim()
        colour = "black" if mean > low + 0.6 * (high - low) else "white"
        axes.text(x, y, f"{mean:.2f}", ha="center", va="center", color=colour)
    return figure
