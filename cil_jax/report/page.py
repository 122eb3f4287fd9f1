"""A run's `report.html`: one file, with nothing to fetch."""

import base64
import functools
import io
from typing import TYPE_CHECKING, Any

from cil_jax.core.layout import Layout, percent
from cil_jax.core.types import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(results: Json, layout: Layout, figures: bool = True) -> str:
    """The page's HTML."""
    headings, rows = layout.table(results)
    for name, curve in layout.published.items():
        headings.append(f"{name}, published")
        for row, record in zip(rows, results["stages"], strict=True):
            row.append(percent(curve.get(record["stage"])))
    listings = layout.listings(results["stages"]) if layout.listings else {}
    return fill(
        "run.html",
        title=f"{results['config']}:{results['method']}",
        results=results,
        layout=layout,
        tables={"Scores": [headings, *rows], **listings},
        figures=[(caption, svg_url(figure)) for caption, figure in _figures(results, layout).items()]
        if figures
        else [],
    )


def fill(template: str, **values: object) -> str:
    """One of this package's templates, with every value escaped."""
    return _templates().get_template(template).render(values)


def data_url(image: bytes, kind: str) -> str:
    """An image inside the page."""
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


@functools.cache
def _templates() -> Any:
    import jinja2  # Imported here, like the plots, to keep it off the way to a run's first step.

    return jinja2.Environment(
        loader=jinja2.PackageLoader("cil_jax", "report"), autoescape=True, undefined=jinja2.StrictUndefined
    )


def _figures(results: Json, layout: Layout) -> dict[str, "Figure"]:
    from cil_jax.report import plots

    score, stage = layout.scores[layout.headline], layout.stage_name.lower()
    figures = {
        f"{score} by {stage}": plots.headline(results, layout),
        f"All scores by {stage}": plots.breakdown(results, layout),
    }
    if layout.matrix:
        figures[f"{score} on each earlier {stage}"] = plots.matrix(results, layout, layout.matrix)
    return figures


def svg_url(figure: "Figure") -> str:
    """A figure inside the page."""
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url(svg.getvalue(), "svg+xml")
