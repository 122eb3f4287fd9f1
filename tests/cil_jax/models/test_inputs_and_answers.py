import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cil_jax
from cil_jax import InputError
from cil_jax.cli.main import main
from tests import photos, tiny


def test_an_image_in_memory_gets_the_answer_of_its_file(model, tmp_path):
    picture = photos.picture("cat", 50)
    picture.save(path := tmp_path / "cat.png")
    pixels = np.asarray(picture)
    expected = cil_jax.predict(model, path)[0]
    forms = [path.read_bytes(), picture, Image.open(path), pixels, pixels / 255, pixels.transpose(2, 0, 1)]
    results = cil_jax.predict(model, [*forms, np.asarray(picture.convert("RGBA")), pixels - 0.5, None])
    assert results[:7] == [expected | {"path": f"image[{position}]"} for position in range(7)]
    assert ("runs from" in results[7]["error"], "not NoneType" in results[8]["error"]) == (True, True)
    assert [len(cil_jax.predict(model, one)) for one in (pixels, np.stack([pixels] * 3), picture, forms[0])] == [
        1,
        3,
        1,
        1,
    ]


def test_folders_a_table_and_a_dict_teach_the_same(teach, tmp_path):
    folder = photos.folder(tmp_path / "photos", car=2, snow=2)
    rows = "".join(f"{kind}\\{number}.png;x; {kind} \r\n" for kind in ("car", "snow") for number in range(2))
    (folder / "labels.csv").write_text(f"My photos;;\r\nFile name;Note;Class\r\n{rows}gone.png;;\r\n;;\r\n", "utf-16")
    arrays = {kind: np.stack([photos.picture(kind, seed) for seed in range(2)]) for kind in ("car", "snow")}
    scores = []
    for name, source in {"a": folder, "b": folder / "labels.csv", "c": arrays}.items():
        assert teach(tmp_path / name, source)["learned"] == {"car": 2, "snow": 2}
        scores.append(
            [one["score"] for one in cil_jax.predict(tmp_path / name, photos.picture("dog", 0), top=2)[0]["top"]]
        )
    assert scores[0] == scores[1] == pytest.approx(scores[2], abs=1e-3)


def test_all_unreadable_files_are_named_at_once_and_a_flag_skips_them(encoder, tmp_path, capsys):
    folder = photos.folder(tmp_path / "photos", car=2, snow=2)
    bad = [folder / "lion", *(folder / "car" / name for name in ("cut 1.png", "cut 2.png", "shot.NEF"))]
    bad[0].symlink_to("unmounted")
    for path in bad[1:]:
        path.write_bytes((folder / "car" / "0.png").read_bytes()[:300])
    argv, frozen = ["learn", str(tmp_path / "model"), str(folder)], photos.flags(encoder)
    for flags, status in (
        (["--config", "cecplus/demo:prototypes"], 2),
        (frozen, 2),
        ([*frozen, "--skip-unreadable"], 0),
    ):
        assert (main([*argv, *flags]), (tmp_path / "model").exists()) == (status, not status)
        lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("cil:")]
        assert all(str(path) in line for path, line in zip(bad, lines, strict=True))


def test_the_root_of_a_data_set_is_refused_but_a_class_may_be_called_train(teach, tmp_path):
    for split in ("train", "test"):
        photos.folder(tmp_path / "set" / split, car=1)
    with pytest.raises(InputError, match=r"such as .*set/train/"):
        teach(tmp_path / "model", tmp_path / "set")
    assert teach(tmp_path / "model", photos.folder(tmp_path / "photos", train=1, test=1))["classes"] == [
        "test",
        "train",
    ]


def test_outer_spaces_are_dropped_and_names_that_differ_in_case_get_a_notice(teach, tmp_path, capsys):
    folder = photos.folder(tmp_path / "photos", **{"tiger": 1, "tiger ": 2, "Tiger": 1})
    (folder / "tiger" / "up").symlink_to("../..")
    photos.folder(tmp_path / "elsewhere", car=1)
    assert teach(tmp_path / "model", folder)["learned"] == {"Tiger": 1, "tiger": 3}
    assert "'Tiger' and 'tiger' differ only in case" in capsys.readouterr().err


def test_a_subject_at_the_edge_of_a_wide_frame_is_seen(teach, tmp_path):
    def framed(kind, seed):
        frame = Image.new("RGB", (160, 40), "grey")
        frame.paste(photos.picture(kind, seed))
        return frame

    teach(tmp_path / "model", {kind: [framed(kind, 0), framed(kind, 1)] for kind in ("car", "poodle")})
    results = cil_jax.predict(tmp_path / "model", [framed("poodle", 50), framed("car", 50)])
    assert [result["labels"] for result in results] == [["poodle"], ["car"]]


def test_the_csv_of_predict_holds_no_formula_and_can_be_learned(teach, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"car": '=HYPERLINK("x"), a', "snow": "-5"}
    teach("model", {name: photos.picture(kind, 0) for kind, name in names.items()})
    photos.folder(tmp_path / "@new", 50, car=1, snow=1)
    assert main(["predict", "model", "@new", "--csv", "--top", "5"]) == 0
    (tmp_path / "labels.csv").write_text(text := capsys.readouterr().out)
    car, snow = csv.DictReader(io.StringIO(text))
    assert (car["path"], car["label"], snow["top_1"]) == ("'@new/car/50.png", f"'{names['car']}", "'-5")
    assert float(car["score_1"]) + float(car["score_2"]) == pytest.approx(1, abs=1e-5)
    assert cil_jax.learn("model", "labels.csv")["updated"] == dict.fromkeys(names.values(), 1)
    assert "at least 1" in tiny.refusal(capsys, ["predict", "model", "@new", "--top", "0"])


def test_show_finds_the_mislabelled_image(teach, tmp_path, capsys):
    folder = photos.folder(tmp_path / "photos", car=6, snow=6, coal=1)
    (folder / "car" / "5.png").rename(stray := folder / "snow" / "stray.png")
    teach(tmp_path / "model", folder)
    shown = cil_jax.show(tmp_path / "model")
    assert [(one["images"], one["accuracy"]) for one in shown["classes"]] == [(5, 100), (1, None), (7, 600 / 7)]
    assert shown["accuracy"] == 1100 / 12
    assert shown["confusions"] == [{"label": "snow", "predicted": "car", "images": 1}]
    assert main(["show", str(tmp_path / "model")]) == 0
    assert f"{stray} is in snow, and looks like car" in capsys.readouterr().out


def test_evaluate_scores_the_known_classes_and_shows_the_wrong_photos_with_names_as_text(teach, tmp_path, capsys):
    teach(tmp_path / "model", photos.folder(tmp_path / "train", car=3, snow=3))
    folder = photos.folder(tmp_path / "test", 50, car=2, snow=2, poodle=2)
    (folder / "car" / "50.png").rename(folder / "snow" / "<script>.png")
    shutil.copy(tmp_path / "train" / "car" / "0.png", folder / "car")
    assert main(["evaluate", str(tmp_path / "model"), str(folder), "--json", "--out", str(tmp_path / "a.html")]) == 0
    result, page = json.loads(capsys.readouterr().out), (tmp_path / "a.html").read_text()
    assert (result["accuracy"], result["images"], result["learned"]) == (80, 5, 1)
    assert result["other_classes"] == {"names": ["poodle"], "images": 2, "unknown": 100}
    assert (page.count("data:image/jpeg"), "&lt;script&gt;.png" in page, "<script>" in page) == (1, True, False)
