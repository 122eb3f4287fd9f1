import json
import shutil

import pytest

import cil_jax
from cil_jax.report.collecting import collect
from tests import photos, small_runs


def report(*folders):
    found = cil_jax.compare(folders, folders[0].parent / "out", detail=False)
    return [dict(zip(found.table.headings, row, strict=True)) for row in found.table.rows], " ".join(found.notes)


@pytest.fixture
def values(encoder, tmp_path):
    return small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data")) | {"stages": 2}


@pytest.mark.parametrize("seed", [0, 1])
def test_other_images_in_the_same_place_make_another_row(values, seed, tmp_path):
    cil_jax.run("cecplus/folders", tmp_path / "before", values)
    for number in (50, 51):
        photos.picture("car", number + 10).save(tmp_path / "data" / "test" / "beagle" / f"{number}.png")
    cil_jax.run("cecplus/folders", tmp_path / "after", values | {"seed": seed})
    rows, notes = report(tmp_path / "before", tmp_path / "after")
    own = [small_runs.results(tmp_path / name)["stages"][-1]["accuracy"] for name in ("before", "after")]
    assert [row["Accuracy"].mean for row in rows] == own and own[0] > own[1]
    assert all(", images " in row["Name"] and "Difference" not in row for row in rows)
    assert "in its images" in notes


def test_other_split_files_make_another_row_and_other_draws_do_not(values, tmp_path):
    for number, (name, shots) in enumerate([("before", "01"), ("after", "23")]):
        (splits := tmp_path / "splits").mkdir(exist_ok=True)
        for path in list(tmp_path.glob("data/train/*/?.png")):
            path.rename(path.with_name(f"{path.parent.name}{path.name}"))
        base = [f"{kind}{at}.png" for kind in small_runs.KINDS[:4] for at in range(5)]
        later = [[f"{kind}{at}.png" for at in shots] for kind in small_runs.KINDS[4:]]
        for session, lines in enumerate([base, *later], 1):
            (splits / f"session_{session}.txt").write_text("\n".join(lines))
        cil_jax.run(
            "cecplus/folders", tmp_path / name, values | {"data.draw": None, "data.splits": splits, "seed": number}
        )
    rows, notes = report(tmp_path / "before", tmp_path / "after")
    assert [row["Runs"] for row in rows] == [1, 1] and "in its splits" in notes

    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
    cil_jax.run("cecplus/folders", tmp_path / "draws" / "a", values)
    cil_jax.run("cecplus/folders", tmp_path / "draws" / "b", values | {"data.draw": 1, "data.dir": moved})
    assert [len(row.runs) for row in collect([tmp_path / "draws"])] == [2]


def test_another_hierarchy_in_the_same_file_makes_another_row(encoder, tmp_path):
    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data"), few_shot=False) | {"stages": 1}
    cil_jax.run("uahr/folders", tmp_path / "before", values)
    families = {"dog": ["poodle", "beagle"], "cat": ["tabby", "siamese", "collie"]}
    (tmp_path / "data" / "hierarchy.json").write_text(json.dumps({"super_classes": families}))
    cil_jax.run("uahr/folders", tmp_path / "after", values | {"data.order": 1})
    rows, notes = report(tmp_path / "before", tmp_path / "after")
    assert [row["Runs"] for row in rows] == [1, 1] and "in its hierarchy" in notes


def test_no_run_is_left_out_silently(values, tmp_path):
    runs = tmp_path / "runs"
    cil_jax.run("cecplus/folders", runs / "first", values)
    cil_jax.run("cecplus/folders", runs / "short", values | {"seed": 1, "stages": 1})
    shutil.copytree(runs / "first", runs / "same")
    shutil.copytree(runs / "first", runs / "more" / "deep")
    (shutil.copytree(runs / "first", runs / "unfinished") / "results.json").unlink()
    shutil.copytree(runs / "first", runs / "sweep" / "dropped")
    (runs / "sweep" / "sweep.json").write_text('{"runs": []}')
    rows, notes = report(runs)
    assert [(row["Name"].partition(", ")[2], row["Runs"]) for row in rows] == [("in first", 2), ("in same", 1)]
    assert "deep: it is too far down" in notes
    assert "unfinished: no stage has finished" in notes
    assert "dropped: the sweep no longer lists it" in notes
    assert "scored at stage 0, the last of short" in notes
