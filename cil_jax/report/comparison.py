"""`cil report`: runs and sweeps side by side, in every format."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cil_jax.core import storage
from cil_jax.core.catalogue import load_setting
from cil_jax.core.errors import InputError, require_known, unknown
from cil_jax.core.storage import write_text
from cil_jax.report import differences, formats, page, published, statistics, terminal
from cil_jax.report.collecting import Row, collect
from cil_jax.report.statistics import Table

_MARK = "table.tex"
_FIGURE = re.compile(r"(curves|trade-off|grid-\d+|t-sne|confusion|hierarchy)\.(png|pdf)")


class Report(NamedTuple):
    """The table, what a reader must know with it, and where the HTML is."""

    table: Table
    notes: list[str]
    page: Path

    def show(self) -> None:
        """Print it."""
        terminal.print_table(self.table.headings, [[*map(formats.text, row)] for row in self.table.rows], named=True)
        print(*map(formats.text, self.notes), f"Report: {self.page}", sep="\n")


def write(
    folders: Sequence[Path],
    output: Path,
    baseline: str | None = None,
    detail: str | bool = True,
    spread: str = "interval",
    labels: Mapping[str, str] | None = None,
    stages: Sequence[int] | None = None,
) -> Report:
    """See `cil_jax.compare`."""
    import matplotlib

    from cil_jax.report import model_plots, row_plots

    require_known("spread", spread, statistics.SPREADS)
    everything = collect(folders)
    rows = {row.name: row for row in everything if row.runs}
    if len(settings := {row.first.config.setting for row in rows.values()}) > 1:
        raise InputError(f"the settings {' and '.join(sorted(settings))} have different scores; report each on its own")
    if output.exists() and (not output.is_dir() or (storage.entries(output) and not (output / _MARK).exists())):
        raise InputError(f"{output} holds something other than a report; choose another place for it")
    layouts = [load_setting(*settings).presentation(row.first.config) for row in rows.values()]
    layout, compared = layouts[0], [*rows.values()]
    reference = _named(rows, "baseline", baseline or compared[0].name)
    best = max(compared, key=lambda row: sum(row.scores(layout.headline).values()) / len(row.runs))
    shown = _named(rows, "row", detail) if isinstance(detail, str) else best
    labels = labels or {}
    for name in labels:
        _named(rows, "row", name)

    table = statistics.compare(compared, layout, reference, published.matching(compared, layouts), spread)
    by_stage = statistics.by_stage(compared, layout, spread, stages)
    notes = [f"Scores are percentages: the mean over runs and, where there are several, {statistics.SPREADS[spread]}."]
    if "Difference" in table.headings:
        score = layout.scores[layout.headline]
        notes.append(f"Difference: {score} less that of {reference.name}, paired by seed, draw and class order.")
    notes += [note for row in compared for note in row.notes]
    for row in compared:
        if not row.notes and (found := differences.in_data(row.first, reference.first)):
            notes.append(f"{row.name} differs from {reference.name} in {' and '.join(found.values())}.")
    notes += [f"Left out: {reason}" for row in everything for reason in row.missing]

    # Otherwise a name with dollar signs is typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}):
        figures = list(row_plots.figures(compared, layout, reference, spread))
        try:
            more = model_plots.figures(shown.first) if detail else []
            figures += [(name, f"{caption}: {shown.name}", figure) for name, caption, figure in more]
        except InputError as error:
            notes.append(f"No figures of the model: {error}")
        files = {}
        for name, _, figure in figures:
            for kind in ("png", "pdf"):
                figure.savefig(file := io.BytesIO(), format=kind, dpi=160)
                files[f"{name}.{kind}"] = file.getvalue()

    output.mkdir(parents=True, exist_ok=True)
    for stem, one in (("table", table), ("stages", by_stage)):
        write_text(output / f"{stem}.tex", formats.latex(one, labels))
        write_text(output / f"{stem}.csv", formats.spreadsheet(one, spread))
    links = [f"![{formats.markdown_text(caption)}]({name}.png)" for name, caption, _ in figures]
    paragraphs = [f"# {table.title}", formats.markdown(table).rstrip(), *map(formats.markdown_text, notes)]
    paragraphs += [f"## {by_stage.title}", formats.markdown(by_stage).rstrip(), *links]
    write_text(output / "report.md", "\n\n".join(paragraphs) + "\n")
    for path in storage.entries(output):
        if _FIGURE.fullmatch(path.name) and path.name not in files:  # It shows the runs of an earlier report.
            path.unlink()
    for name, content in files.items():
        storage.write_bytes(output / name, content)
    images = [(caption, page.data_url(files[f"{name}.png"], "png")) for name, caption, _ in figures]
    tables = {"rows": formats.texts(table), "by_stage": by_stage, "stage_rows": formats.texts(by_stage)}
    html = page.fill("comparison.html", title=table.title, notes=notes, figures=images, **tables)
    write_text(output / "report.html", html)
    return Report(table, notes, output / "report.html")


def _named(rows: dict[str, Row], kind: str, name: str) -> Row:
    if name not in rows:
        raise unknown(kind, name, rows)
    return rows[name]
