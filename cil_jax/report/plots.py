"""Figures of one run."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cil_jax.core.layout import Layout
from cil_jax.core.types import Json


def headline(results: Json, layout: Layout) -> Figure:
    """The headline score by stage, beside the published ones."""
    figure, axes = by_stage(layout, f"{layout.scores[layout.headline]} (%)")
    _plot_score(axes, results, layout.headline, "This run")
    for name, curve in layout.published.items():
        axes.plot(list(curve), list(curve.values()), "s--", markersize=4, linewidth=1, label=f"{name}, published")
    axes.legend(frameon=False)
    return figure


def breakdown(results: Json, layout: Layout) -> Figure:
    """Every score by stage."""
    figure, axes = by_stage(layout, "Score (%)")
    for key, heading in layout.scores.items():
        _plot_score(axes, results, key, heading)
    axes.legend(frameon=False)
    return figure


def matrix(results: Json, layout: Layout, key: str) -> Figure:
    """A heat map of the headline score after each stage, on each earlier stage's test images."""
    rows = [record[key] for record in results["stages"]]
    scores = [[*row, *[math.nan] * (len(rows) - len(row))] for row in rows]
    stage = layout.stage_name.lower()
    figure = Figure((5.6, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel=f"Tested on {stage} k", ylabel=f"Trained up to {stage} j")
    figure.colorbar(axes.imshow(scores, vmin=0, vmax=100), label=f"{layout.scores[layout.headline]} (%)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def by_stage(layout: Layout, score: str) -> tuple[Figure, Axes]:
    """Empty axes with the stages across."""
    figure, axes = axes_for(layout.stage_name, score)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, axes


def axes_for(across: str, up: str) -> tuple[Figure, Axes]:
    """Empty axes in the style of all the plots."""
    figure = Figure((5.6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _plot_score(axes: Axes, results: Json, key: str, label: str) -> None:
    points = {record["stage"]: record[key] for record in results["stages"] if record[key] is not None}
    axes.plot(list(points), list(points.values()), "o-", markersize=4, label=label)
