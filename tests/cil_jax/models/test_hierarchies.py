import json
import shutil

import pytest

import cil_jax
from cil_jax import InputError
from cil_jax.cli.main import main
from tests import photos

PARENTS = {"poodle": "dog", "beagle": "dog", "dog": "animal", "tabby": "animal"}


@pytest.fixture
def animals(teach, tmp_path):
    teach(tmp_path / "model", photos.folder(tmp_path / "animals", dog=12, cat=8), "uahr/folders")
    return tmp_path / "model"


def counts(model):
    return {one["name"]: one["images"] for one in cil_jax.show(model)["classes"]}


def copied(source, numbers, target):
    target.mkdir(parents=True)
    for number in numbers:
        shutil.copy(source / f"{number}.png", target)
    return target.parent


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tree.json", json.dumps(PARENTS)),
        ("tree.json", json.dumps({"animal": ["dog", "tabby"], "dog": ["poodle", "beagle"]})),
        ("tree.json", json.dumps({"super_classes": {"animal": ["dog", "tabby"], "dog": ["poodle", "beagle"]}})),
        ("tree.csv", "\ufeffParent;Class\r\n" + "".join(f"{parent};{name}\r\n" for name, parent in PARENTS.items())),
    ],
)
def test_a_stated_parent_needs_no_images(teach, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    folder = photos.folder(tmp_path / "photos", poodle=3, beagle=3, tabby=3, car=3)
    assert teach(tmp_path / "model", folder, hierarchy=tmp_path / name)["parents"] == PARENTS
    poodle, car = cil_jax.predict(tmp_path / "model", [photos.picture(kind, 50) for kind in ("poodle", "car")])
    assert (poodle["labels"], car["labels"]) == (["animal", "dog", "poodle"], ["car"])
    assert poodle["scores"] == sorted(poodle["scores"], reverse=True)


def test_nested_folders_are_a_hierarchy_only_on_request(teach, tmp_path, capsys):
    photos.folder(tmp_path / "photos" / "animal" / "dog", poodle=2, beagle=2)
    photos.folder(tmp_path / "photos" / "animal", tabby=2)
    (tmp_path / "photos" / "hierarchy.json").write_text(json.dumps(PARENTS))
    assert teach(tmp_path / "flat", tmp_path / "photos")["learned"] == {"animal": 6}
    assert "--hierarchy takes the parents" in capsys.readouterr().err
    assert teach(tmp_path / "tree", tmp_path / "photos", nested=True)["parents"] == PARENTS
    photos.folder(tmp_path / "photos" / "toy", 9, poodle=1)
    with pytest.raises(InputError, match="a folder 'poodle' in both 'dog' and 'toy'"):
        teach(tmp_path / "tree", tmp_path / "photos", nested=True)


def test_a_statement_corrects_the_inference_which_fills_the_rest(animals, tmp_path, capsys):
    report = cil_jax.learn(animals, photos.folder(tmp_path / "breeds", 20, poodle=4, tabby=4, beagle=4))
    assert report["parents"] == {"poodle": "dog", "beagle": "dog", "tabby": "cat"}
    (tmp_path / "fix.csv").write_text("class,parent\npoodle,cat\ntabby,\npodle,dog\n")
    assert main(["learn", str(animals), f"--config.data.hierarchy={tmp_path / 'fix.csv'}"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[:2] == [
        "poodle is now a kind of cat, and was a kind of dog",
        "tabby now has no parent, and was a kind of cat",
    ]
    assert "no images yet: 'podle'" in err
    assert cil_jax.load_model(animals).parents == {"poodle": "cat", "beagle": "dog"}
    with pytest.raises(InputError, match="cycle: 'cat' in 'poodle' in 'cat'"):
        cil_jax.learn(animals, hierarchy={"cat": "poodle"})


def test_a_child_shares_its_parents_files_and_a_stranger_takes_them(animals, tmp_path):
    poodles = copied(tmp_path / "animals" / "dog", (0, 3, 6), tmp_path / "breeds" / "poodle")
    report = cil_jax.learn(animals, poodles)
    assert (report["moved"], report["parents"]) == ([], {"poodle": "dog"})
    assert counts(animals) == {"cat": 8, "dog": 12, "poodle": 3}

    report = cil_jax.learn(animals, copied(tmp_path / "animals" / "dog", [0], tmp_path / "fixed" / "cat"))
    assert [move["from"] for move in report["moved"]] == ["dog", "poodle"]
    assert cil_jax.forget(animals, "poodle")["shared"] == 2
    assert counts(animals) == {"cat": 9, "dog": 11}


def test_a_clear_parent_is_found_in_any_order(teach, tmp_path):
    coarse, fine = photos.folder(tmp_path / "a", dog=12, cat=8), photos.folder(tmp_path / "b", 20, poodle=6)
    results = []
    for name, calls in {"forwards": (coarse, fine), "backwards": (fine, coarse)}.items():
        for folder in calls:
            report = teach(tmp_path / name, folder, "uahr/folders")
        assert report["parents"] == {"poodle": "dog"}
        results.append(cil_jax.predict(tmp_path / name, coarse, top=3))
    assert results[0] == results[1]


def test_an_image_unlike_every_class_scores_low(animals):
    dog, snow = cil_jax.predict(animals, [photos.picture("dog", 50), photos.picture("car", 50)])
    assert (dog["unknown"], snow["unknown"]) == (False, True)
    assert snow["scores"][0] < 0.5 < dog["scores"][0]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            lambda model: cil_jax.rename(model, "dog", "hound"),
            {"poodle": "hound", "beagle": "hound", "hound": "animal"},
        ),
        (lambda model: cil_jax.rename(model, "poodle", "dog"), {"beagle": "dog", "dog": "animal"}),
        (lambda model: cil_jax.rename(model, "animal", "poodle"), {"beagle": "dog", "dog": "poodle"}),
        (lambda model: cil_jax.forget(model, "dog"), {"poodle": "animal", "beagle": "animal"}),
    ],
)
def test_stated_parents_follow_a_correction(teach, tmp_path, change, expected):
    stated = {"poodle": "dog", "beagle": "dog", "dog": "animal"}
    teach(tmp_path / "model", photos.folder(tmp_path / "photos", poodle=2, beagle=2), hierarchy=stated)
    assert change(tmp_path / "model")["parents"] == expected
