"""Keep a run's results or a sweep's scores in `docs/results/`, for the tables.

python -m docs.keep WORKDIR NAME
"""

import json
import sys
from pathlib import Path

from cil_jax.core.catalogue import load_setting
from cil_jax.report.collecting import collect
from cil_jax.report.stored_run import Run


def scores(run: Run) -> str:
    """A run's repeated values, its last stage's scores, and its headline score in the first stage and on average."""
    first, last = ({key: value for key, value in run.stages[at].items() if isinstance(value, float)} for at in (0, -1))
    headline, data = next(iter(first)), run.config.data
    average = sum(record[headline] for record in run.stages) / len(run.stages)
    layout = load_setting(run.config.setting).presentation(run.config)
    last |= {heading.lower(): figure(run.stages) or 0.0 for heading, figure in layout.over_stages.items()}
    figures = {key: round(value, 4) for key, value in (last | {"first": first[headline], "average": average}).items()}
    return json.dumps({key: data[key] for key in ("draw", "order") if key in data} | figures)


def sweep_scores(workdir: Path) -> str:
    """Each row's runs, as JSON with a line for each."""
    rows = [row for row in collect([workdir]) if row.runs]
    environment = json.loads((rows[0].first.folder / "results.json").read_text())["environment"]
    lines = (f" {json.dumps(row.name)}: [\n  " + ",\n  ".join(map(scores, row.runs.values())) + "]" for row in rows)
    return f'{{"environment": {json.dumps(environment)}, "rows": {{\n' + ",\n".join(lines) + "}}\n"


def run_results(workdir: Path) -> str:
    """Its `results.json`, less the hashes of the code's files. The commit says the same."""
    results = json.loads((workdir / "results.json").read_text())
    del results["code"]
    return json.dumps(results) + "\n"


if __name__ == "__main__":
    workdir, name, kept = Path(sys.argv[1]), sys.argv[2], Path(__file__).parent / "results"
    if (workdir / "sweep.json").exists():
        (kept / f"sweep-{name}.json").write_text(sweep_scores(workdir))
    else:
        (kept / f"{name}.json").write_text(run_results(workdir))
