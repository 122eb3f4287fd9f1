import json

import pytest

from cil_jax.cli.main import main

SHORT = {"data.train_per_class": 30, "data.test_per_class": 4, "augment.size": 8, "train.epochs": 1, "stages": 2}


@pytest.mark.slow
def test_the_demo_ends_with_one_table_and_one_page_of_its_six_runs(tmp_path, capsys):
    assert main(["demo", "--workdir", str(tmp_path), *(f"--config.{key}={value}" for key, value in SHORT.items())]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    runs = [json.loads(path.read_text())["summary"] for path in tmp_path.glob("*/results.json")]
    scores = [f"{run.get('last_accuracy', run.get('last_pw_js')):.2f}" for run in runs]
    assert sorted(
        line.split()[-2] for line in printed.splitlines() if " Accuracy " in line or " pw-JS " in line
    ) == sorted(scores)
    assert len(scores) == 6 and all(f"<td>{score}</td>" in page for score in scores)
    assert page.count("<img") == 2
