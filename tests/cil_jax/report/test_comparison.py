import csv
import html
import json
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import cil_jax
from cil_jax.cli.main import main
from cil_jax.report import model_plots
from tests import tiny

NAMES = ["=1+1", "<script>alert(1)</script> & co", r"[_a_b] $\bad{$ 50% #1 ~^ |*x*| `y` -- http://z", '@bücher,\n"x"']


def write_run(folder, name, scores, **changes):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(cil_jax.load_config(name, changes).to_json())
    stages = [
        {"stage": at, "test_size": 9, "accuracy": score, "base": score, "new": score / 2, "harmonic": 1.0}
        for at, score in enumerate(scores)
    ]
    (folder / "results.json").write_text(json.dumps({"stages": stages}))


def table(folders, output, **options):
    report = cil_jax.compare(folders, output, detail=False, **options)
    return {row[0]: dict(zip(report.table.headings, row, strict=True)) for row in report.table.rows}


def test_intervals_and_paired_differences_are_students(tmp_path):
    ours, theirs = [50.0, 54.0, 47.0, 60.0], [49.0, 52.5, 46.8]
    for method, scores in (("cecplus", ours), ("prototypes", theirs)):
        for draw, score in enumerate(scores):
            write_run(
                tmp_path / "runs" / f"{method}{9 - draw}", f"cecplus/demo:{method}", [70, score], **{"data.draw": draw}
            )
    write_run(tmp_path / "runs" / "short", "cecplus/demo", [70], **{"pirl.top_k": 5})
    rows = table(tmp_path / "runs", tmp_path / "out", baseline="cecplus/demo:prototypes")
    row = rows["cecplus/demo:cecplus, pirl.top_k=20"]
    for (mean, margin, _), test in (
        (row["Accuracy"], stats.ttest_1samp(ours, 0)),
        (row["Difference"], stats.ttest_rel(ours[:3], theirs)),
    ):
        assert (mean - margin, mean + margin) == pytest.approx(tuple(test.confidence_interval()))
    assert (row["Runs"], row["Average"].mean) == (4, (70 + np.mean(ours)) / 2)
    assert rows["cecplus/demo:cecplus, pirl.top_k=5"]["Difference"] is None


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    curves = {"cecplus": [[80, 70, 60], [82, 74, 66]], "teen": [[81.004, 75, 50]], "icarl": [[40, 39]]}
    for method, runs in curves.items():
        for seed, scores in enumerate(runs):
            write_run(folder / "runs" / f"{method}{seed}", f"cecplus/demo:{method}", scores, seed=seed)
    flags = ["--no-detail", "--spread", "deviation", "--stages", "0,2", "--label", "cecplus/demo:teen", r"[a]$x^2$"]
    assert main(["report", str(folder / "runs"), "--out", str(folder / "out"), *flags]) == 0
    return folder / "out"


def test_the_table_by_stages_has_deviations_a_label_and_the_best_in_bold(paper):
    assert (paper / "stages.tex").read_text().splitlines()[2:-2] == [
        r"Name & 0 & 2 & Average & Drop \\",
        r"\midrule",
        r"cecplus/demo:cecplus & {\boldmath$81.00 \pm 1.41$} & {\boldmath$63.00 \pm 4.24$}"
        r" & {\boldmath$72.00 \pm 2.83$} & {\boldmath$18.00 \pm 2.83$} \\",
        r"cecplus/demo:icarl & $40.00$ & -- & -- & -- \\",
        r"{[a]$x^2$} & {\boldmath$81.00$} & $50.00$ & $68.67$ & $31.00$ \\",
    ]
    assert "| cecplus/demo:teen | **81.00** | 50.00 |" in (paper / "report.md").read_text()
    assert (paper / "report.html").read_text().count("<b>") == 5
    assert r"$63.00 \pm 4.24$" in (paper / "table.tex").read_text()
    first = next(csv.DictReader((paper / "stages.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert float(first["2 SD"]) == pytest.approx(np.std([60, 66], ddof=1), abs=1e-4)


def test_a_published_figure_stands_only_beside_the_papers_own_finished_config(tmp_path):
    cases = {
        "a": ("cecplus/cifar100", 9, {"seed": 3}),
        "b": ("cecplus/cub200", 11, {"pirl.local_weight": 0}),
        "c": ("cecplus/cub200:prototypes", 10, {}),
        "d": ("cecplus/cifar100_small", 9, {}),
        "e": ("cecplus/mini_imagenet", 9, {"data.draw": 1}),
    }
    for folder, (name, stages, changes) in cases.items():
        write_run(tmp_path / "runs" / folder, name, [50] * stages, **changes)
    published = [
        row["Published"] and row["Published"].mean for row in table(tmp_path / "runs", tmp_path / "out").values()
    ]
    assert published == [57.41, 59.82, None, None, None]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    runs = [
        {"row": name, "variant": name, "point": {"a$": name}, "repeat": {}, "folder": str(at)}
        for at, name in enumerate(NAMES)
    ]
    for run in runs:
        write_run(folder / run["folder"], "cecplus/demo", [70, 60 - len(run["row"])])
    (folder / "sweep.json").write_text(json.dumps({"runs": runs}))
    cil_jax.compare(folder, folder / "out", detail=False)
    return folder / "out"


def test_names_stay_text_in_every_format(awkward):
    names = [name.replace("\n", " ") for name in NAMES]
    assert "<script" not in (awkward / "report.html").read_text()
    rendered = MarkdownIt("commonmark").enable("table").render((awkward / "report.md").read_text())
    assert all(f"<td>{html.escape(name)}</td>" in rendered for name in names)
    _, *rows = csv.reader((awkward / "table.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row[0] for row in rows] == ["'=1+1", *names[1:3], f"'{names[3]}"]
    assert float(rows[1][-4]) == len(NAMES[0]) - len(NAMES[1])
    assert {path.name for path in awkward.glob("curves.*")} == {"curves.png", "curves.pdf"}


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_the_latex_table_compiles_and_prints_the_names(awkward, paper):
    shutil.copy(paper / "stages.tex", awkward / "paper.tex")
    tables = r"\input{table}\par\input{stages}\par\input{paper}"
    page = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}\tiny{tables}\end{{document}}"
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-jobname=page", page], cwd=awkward, check=True, stdin=subprocess.DEVNULL
    )
    printed = subprocess.check_output(["pdftotext", "-layout", awkward / "page.pdf", "-"], text=True)
    assert all(part in printed for part in (NAMES[0], NAMES[1], r"$\bad{$ 50% #1", "[a]x2", "68.67"))


def test_the_confusion_matrix_counts_every_label():
    true, predicted = np.array([[1, 1, 0], [1, 0, 1]], bool), np.array([[1, 0, 1], [0, 0, 1]], bool)
    assert model_plots.confusion(true, predicted).tolist() == [[50, 0, 100], [100, 0, 100], [0, 0, 100]]


@pytest.mark.parametrize(("name", "own"), [("cecplus/demo", "trade-off"), ("uahr/demo", "hierarchy")])
@pytest.mark.slow
def test_a_runs_model_gives_its_figures(name, own, tmp_path):
    assert main(tiny.arguments(name, tmp_path / "run", stages=2)) == 0
    assert main(["report", str(tmp_path / "run"), "--out", str(tmp_path / "out")]) == 0
    assert {path.stem for path in tmp_path.glob("out/*.png")} == {"curves", "t-sne", "confusion", own}


def test_bad_input_is_named(tmp_path, capsys):
    def refusal(*words):
        return tiny.refusal(capsys, ["report", *map(str, words)])

    write_run(one := tmp_path / "runs" / "one", "cecplus/demo", [70])
    write_run(tmp_path / "runs" / "other", "uahr/demo", [70])
    assert "is not a folder" in refusal(tmp_path / "absent")
    assert "no results.json" in refusal(tmp_path)
    assert "report each on its own" in refusal(tmp_path / "runs")
    assert "did you mean 'cecplus/demo:cecplus'" in refusal(
        one, "--out", tmp_path / "out", "--baseline", "cecplus/demo"
    )
    for flags, cause in (
        (["--spread", "variance"], "unknown spread"),
        (["--stages", "0,1"], "there is no session 1"),
        (["--stages", "last"], "takes whole numbers"),
        (["--label", "ours", "Ours"], "unknown row 'ours'"),
    ):
        assert cause in refusal(one, "--out", tmp_path / "out", *flags)
    assert "something other than a report" in refusal(one, "--out", one)
