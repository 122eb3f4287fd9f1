import json
import os
import shutil

import numpy as np
import pytest

import cil_jax
from cil_jax.cli.main import main
from cil_jax.data.dataset import Encoded
from tests import photos, tiny, weights


def labels(model, folder):
    return [result["labels"] for result in cil_jax.predict(model, folder)]


def test_plain_prototypes_are_of_all_images_through_growth_updates_and_repeats(encoder, tmp_path):
    many = {f"thing {number}": 1 + number % 3 for number in range(9)}
    first = photos.folder(tmp_path / "all", dog=6, cat=1)
    cil_jax.learn(model := tmp_path / "model", first, "cecplus/folders:prototypes", photos.overrides(encoder))
    shutil.copytree(first, tmp_path / "old")
    second = cil_jax.learn(model, photos.folder(tmp_path / "second", 1, cat=3, **many))
    assert (second["stage"], second["learned"], second["updated"]) == (1, many, {"cat": 3})
    third = cil_jax.learn(model, photos.folder(tmp_path / "second", 1, cat=4))
    assert (third["learned"], third["updated"], third["repeated"]) == ({}, {"cat": 1}, 21)
    assert cil_jax.learn(model, tmp_path / "old")["stage"] is None

    opened = cil_jax.load_model(model)
    assert (opened.classes, opened.stages) == (("cat", "dog", *many), 3)
    photos.folder(first, 1, cat=4, **many)
    embed = opened.method.encoder.embedder({})
    means = np.stack([embed(Encoded.of_paths(list((first / name).iterdir()))).mean(0) for name in opened.classes])
    tests = sorted(photos.folder(tmp_path / "tests", 50, dog=3, cat=2, snow=1, **many).glob("*/*"))
    features = embed(Encoded.of_paths(tests))
    logits = 16 * features @ means.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (features, means)))
    results = list(opened.predict(tests))
    assert [result["labels"] for result in results] == [[opened.classes[best]] for best in logits.argmax(1)]
    expected = np.exp(logits).max(1, keepdims=True) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose([result["scores"] for result in results], expected, atol=1e-4)


def test_cecplus_with_three_classes_skips_pirl_and_scores_as_prototypes(encoder, tmp_path):
    folder, results = photos.folder(tmp_path / "three", dog=3, cat=2, car=1), []
    for method in ("prototypes", "cecplus"):
        cil_jax.learn(tmp_path / method, folder, f"cecplus/folders:{method}", photos.overrides(encoder))
        results.append([result["scores"] for result in cil_jax.predict(tmp_path / method, folder)])
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("config", ["uahr/folders", "uahr/folders:uahr"])
def test_a_poodle_comes_back_with_both_labels(encoder, tmp_path, config, capsys):
    model, first = tmp_path / "model", photos.folder(tmp_path / "first", dog=12, cat=8)
    assert main(["learn", str(model), str(first), "--config", config, *photos.flags(encoder)]) == 0
    shutil.rmtree(first)
    assert main(["learn", str(model), str(photos.folder(tmp_path / "second", poodle=5))]) == 0
    assert "Learned poodle from 5 images, as a kind of dog" in capsys.readouterr().out
    tests = photos.folder(tmp_path / "tests", 50, beagle=2, poodle=2, tabby=2)
    expected = [["dog"]] * 2 + [["dog", "poodle"]] * 2 + [["cat"]] * 2
    assert labels(model, tests) == expected

    (tmp_path / "third").mkdir()
    (photos.folder(tmp_path / "other", snow=6) / "snow").rename(tmp_path / "third" / "cat")
    assert cil_jax.learn(model, tmp_path / "third")["updated"] == {"cat": 6}
    assert labels(model, photos.folder(tests, 50, snow=1)) == [*expected[:4], ["cat"], *expected[4:]]


def test_a_runs_workdir_is_a_model_until_learn_ends_its_benchmark(tmp_path, capsys):
    config = tiny.config("cecplus/demo:prototypes", stages=2)
    cil_jax.run(config, tmp_path / "run")
    assert len(cil_jax.load_model(tmp_path / "run").classes) == 65
    cil_jax.learn(tmp_path / "run", folder := photos.folder(tmp_path / "new", car=2, poodle=2))
    assert labels(tmp_path / "run", folder) == [["car"], ["car"], ["poodle"], ["poodle"]]
    assert "`cil learn` has added" in tiny.refusal(capsys, tiny.arguments("cecplus/demo:prototypes", tmp_path / "run"))


def test_bad_folders_are_named_and_change_nothing(model, encoder, tmp_path, capsys):
    def refusal(folder, *flags):
        before, line = tiny.contents(model), tiny.refusal(capsys, ["learn", str(model), str(folder), *flags])
        assert tiny.contents(model) == before
        if not flags:
            assert line == tiny.refusal(capsys, ["learn", str(tmp_path / "new"), str(folder), *photos.flags(encoder)])
            assert not (tmp_path / "new").exists()
        return line

    folder = photos.folder(tmp_path / "photos", car=2)
    assert "setting is 'cecplus' there" in refusal(folder, "--config", "uahr/folders")
    assert "named for their class" in refusal(folder / "car")
    assert "cannot read the folder" in refusal(tmp_path / "absent")
    (folder / "car" / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert str(folder / "car" / "IMG_1.HEIC") in refusal(folder)
    (folder / "car" / "IMG_1.HEIC").unlink()
    (folder / "empty").mkdir()
    assert f"{folder / 'empty'} has no images" in refusal(folder)


def test_the_model_may_lie_among_its_classes_but_not_replace_a_folder_of_them(encoder, tmp_path, capsys):
    for kind in ("car", "snow"):
        report = cil_jax.learn(
            tmp_path / "model", photos.folder(tmp_path, **{kind: 1}), None, photos.overrides(encoder)
        )
    assert report["classes"] == ["car", "snow"]
    argv = ["learn", str(tmp_path / "car"), str(photos.folder(tmp_path / "more", coal=1))]
    assert "not a model and not empty" in tiny.refusal(capsys, argv)


def test_predict_names_what_it_cannot_read_and_labels_the_rest(model, tmp_path, capsys):
    folder = photos.folder(tmp_path / "photos", 51, dog=2)
    (folder / "dog" / "51.png").rename(odd := folder / "dog" / os.fsdecode(b"\x1b[2J\n\xff.png"))
    (folder / "dog" / "3.jpg").write_text("torn")
    (tmp_path / "empty").mkdir()
    argv = ["predict", str(model), str(tmp_path / "absent.png"), str(folder), str(tmp_path / "empty")]
    assert main([*argv, "--json"]) == 2
    out, err = capsys.readouterr()
    results = [json.loads(line) for line in out.splitlines()]
    assert [(r["path"], r["labels"]) for r in results] == [(str(odd), ["dog"]), (str(folder / "dog/52.png"), ["dog"])]
    assert [name in line for name, line in zip(("absent", "3.jpg", "empty"), err.splitlines(), strict=True)] == [
        True
    ] * 3
    assert main(argv[:2] + argv[3:4]) == 2
    table = capsys.readouterr().out
    assert "\x1b" not in table
    assert [line[:5] for line in table.splitlines()] == ["Label", "dog (", "dog ("]


def edit_config(model, section, **values):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {section: values and config[section] | values}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "there is no model"),
        (lambda model: shutil.rmtree(model / "checkpoints" / "stages"), "no finished stage"),
        (lambda model: (model / "checkpoints" / "manifest.json").unlink(), "manifest.json"),
        (lambda model: edit_config(model, "augment"), "does not match its checksum"),
        (lambda model: edit_config(model, "augment", size="big"), "is damaged"),
        (lambda model: edit_config(model, "model", pretrained=None, frozen=False), "does not match its checksum"),
        (lambda m: edit_config(m, "model", pretrained=str(weights.write("dinov2", m / "w", 1))), "other pretrained"),
    ],
)
def test_a_missing_or_damaged_model_is_an_error(model, damage, cause, capsys):
    damage(model)
    assert cause in tiny.refusal(capsys, ["predict", str(model), "any.png"])
