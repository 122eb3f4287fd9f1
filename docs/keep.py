"""Keep a sweep's scores in `docs/results/`, for the tables.

python -m docs.keep SWEEP_WORKDIR NAME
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


if __name__ == "__main__":
    rows = [row for row in collect([Path(sys.argv[1])]) if row.runs]
    environment = json.loads((rows[0].first.folder / "results.json").read_text())["environment"]
    lines = (f" {json.dumps(row.name)}: [\n  " + ",\n  ".join(map(scores, row.runs.values())) + "]" for row in rows)
    text = f'{{"environment": {json.dumps(environment)}, "rows": {{\n' + ",\n".join(lines) + "}}\n"
    (Path(__file__).parent / "results" / f"sweep-{sys.argv[2]}.json").write_text(text)
