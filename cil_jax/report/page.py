"""A run's `report.html`: one file, with nothing to fetch."""

import base64
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cil_jax.report.layout import Layout, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(results: Mapping[str, Any], layout: Layout) -> str:
    """The page's HTML."""
    # Imported here to keep them off the way to a run's first step.
    import jinja2

    from cil_jax.report import plots

    headings, rows = layout.table(results)
    for name, curve in layout.published.items():
        headings.append(f"{name}, published")
        for row, record in zip(rows, results["stages"], strict=True):
            row.append(percent(curve.get(record["stage"])))
    stage = layout.stage_name.lower()
    figures = {
        f"{layout.scores[layout.headline]} by {stage}": plots.headline(results, layout),
        f"All scores by {stage}": plots.breakdown(results, layout),
    }
    if layout.matrix:
        figures[f"{layout.scores[layout.headline]} on each earlier {stage}"] = plots.matrix(
            results, layout, layout.matrix
        )
    listings = layout.listings(results["stages"]) if layout.listings else {}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cil_jax", "report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("page.html").render(
        results=results,
        layout=layout,
        tables={"Scores": [headings, *rows], **listings},
        figures={caption: _data_url(figure) for caption, figure in figures.items()},
    )


def _data_url(figure: "Figure") -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
