"""How a setting's results are shown, and the rows that every format shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cil_jax.core.types import Json


@dataclass(frozen=True)
class Layout:
    """A setting's words for its results.

    Attributes:
        stage_name: `Session`, `Phase` or `Task`.
        data: One line on the data, with its credit.
        scores: Heading by key of a stage's record. The first is the headline score.
        summary: Heading by key of the run's summary.
        published: For each published method, its headline score by stage.
        recipes: The published last score, by the name of the shipped config that repeats it.
        trade_off: Two scores to plot against each other.
        caveat: What to know before comparing with the published scores.
        matrix: The key under which a record has its headline score on each earlier stage's test images.
        listings: From a run's stages to further tables, each by its title, with the headings as its first row.
        over_stages: Further columns of a comparison, by heading: each from a run's stages so far to one figure.
    """

    stage_name: str
    data: str
    scores: Mapping[str, str]
    summary: Mapping[str, str]
    published: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    caveat: str = ""
    matrix: str | None = None
    listings: Callable[[Sequence[Json]], Mapping[str, Sequence[Sequence[str]]]] | None = None
    recipes: Mapping[str, float] = field(default_factory=dict)
    trade_off: tuple[str, str] | None = None
    over_stages: Mapping[str, Callable[[Sequence[Json]], float | None]] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        """The key of the score that is plotted and compared."""
        return next(iter(self.scores))

    def table(self, results: Json) -> tuple[list[str], list[list[str]]]:
        """Headings, and a row of text for each stage."""
        rows = [
            [str(record["stage"]), str(record["classes"]), *(percent(record[key]) for key in self.scores)]
            for record in results["stages"]
        ]
        return [self.stage_name, "Classes", *self.scores.values()], rows

    def totals(self, results: Json) -> dict[str, str]:
        """The run's summary, by heading, less what its method does not produce."""
        summary = results["summary"]
        return {heading: percent(summary[key]) for key, heading in self.summary.items() if key in summary}


def percent(score: float | None) -> str:
    """Two decimals, or a dash where the score is undefined."""
    return "-" if score is None else f"{score:.2f}"
