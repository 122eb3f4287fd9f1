import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cil_jax
from cil_jax import InputError
from cil_jax.cli.main import main
from cil_jax.data.items import Item
from cil_jax.models.intake import content_of
from tests import photos, tiny

KINDS = ("poodle", "tabby", "car", "snow")
PROBES = [photos.picture(kind, 90) for kind in KINDS]
NAMES = st.sampled_from("abcd")
IMAGES = st.integers(0, 9)
STEPS = st.one_of(
    st.tuples(st.just("learn"), st.dictionaries(IMAGES, NAMES, min_size=1)),
    st.tuples(st.just("forget"), NAMES | IMAGES),
    st.tuples(st.just("rename"), st.tuples(NAMES, NAMES)),
)


def file_of(number):
    photos.picture(KINDS[number % len(KINDS)], number).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def laid_out(folder, labels):
    for number, label in labels.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{number}.png").write_bytes(file_of(number))
    return folder


def answers(model):
    return cil_jax.predict(model, PROBES, top=9)


def counts(model):
    return {one["name"]: one["images"] for one in cil_jax.show(model)["classes"]}


@settings(max_examples=15)
@given(st.dictionaries(IMAGES, NAMES, min_size=3), st.lists(STEPS, min_size=2, max_size=6))
def test_any_sequence_of_changes_equals_one_learn_of_the_final_folders(teach, tmp_path_factory, labels, steps):
    root = tmp_path_factory.mktemp("steps")
    teach(model := root / "model", laid_out(root / "first", labels))
    for number, (verb, what) in enumerate(steps):
        left = {image: label for image, label in labels.items() if what not in (image, label)}
        if verb == "learn":  # A known image under another name is a move.
            teach(model, laid_out(root / str(number), what))
            labels = labels | what
        elif verb == "rename" and what[0] in labels.values():
            cil_jax.rename(model, *what)
            labels = {image: what[1] if label == what[0] else label for image, label in labels.items()}
        elif verb == "forget" and 0 < len(left) < len(labels):
            if isinstance(what, int):
                (root / "copy.png").write_bytes(file_of(what))
            cil_jax.forget(model, root / "copy.png" if isinstance(what, int) else what)
            labels = left
    teach(root / "at once", laid_out(root / "final", labels))
    assert counts(model) == {label: list(labels.values()).count(label) for label in labels.values()}
    assert answers(model) == answers(root / "at once")


def test_learn_says_what_has_moved_and_which_class_is_gone(teach, tmp_path, capsys):
    teach(model := tmp_path / "model", laid_out(tmp_path / "a", {0: "tigre", 4: "tigre", 1: "wolf", 8: "wolf"}))
    after = laid_out(tmp_path / "b", {0: "tiger", 4: "tiger", 1: "wolf", 8: "tiger"})
    assert main(["learn", str(model), str(after)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Learned tiger from 3 images",
        "Moved 2 images from tigre to tiger",
        "Moved 1 image from wolf to tiger",
        "Passed over 1 image that the model had learned before",
        "The class tigre is gone",
        "The model knows 2 classes and has had 2 stages",
    ]


@pytest.mark.parametrize("config", ["cecplus/folders", "cecplus/folders:prototypes"])
def test_copies_count_once_and_an_image_in_two_classes_in_neither(teach, tmp_path, config):
    folder = photos.folder(tmp_path / "photos", car=3, snow=2)
    shutil.copy(folder / "car/0.png", folder / "car/copy.png")
    shutil.copy(folder / "car/1.png", folder / "snow/stray.png")
    report = teach(tmp_path / "model", folder, config)
    assert (report["learned"], report["repeated"]) == ({"car": 2, "snow": 2}, 1)
    assert report["conflicts"] == [[str(folder / "car/1.png"), str(folder / "snow/stray.png")]]
    assert counts(tmp_path / "model") == {"car": 2, "snow": 2}


def test_forget_leaves_nothing_in_the_model_or_the_cache(teach, tmp_path, monkeypatch):
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "cache"))
    teach(model := tmp_path / "model", photos.folder(tmp_path / "a", car=2, confidential=2))
    teach(model, photos.folder(tmp_path / "b", snow=2))
    (private := tmp_path / "b/snow/private.png").write_bytes(file_of(3))
    teach(model, tmp_path / "b")
    contents = [content_of(Item.of_file(path)) for path in (private, *tmp_path.glob("a/confidential/*"))]
    features = cil_jax.load_model(model).read_rows().features
    traces = [b"confidential", b"private.png", *map(str.encode, contents), *(features[c].tobytes() for c in contents)]

    def found():
        files = tiny.contents(model) | tiny.contents(tmp_path / "cache")
        return [any(trace in content for content in files.values()) for trace in traces]

    assert all(found())
    private.unlink()  # It is then known by its path.
    assert cil_jax.forget(model, ["confidential", private])["forgotten"] == {"confidential": 2, "snow": 1}
    assert not any(found())
    assert counts(model) == {"car": 2, "snow": 2}


def test_predict_and_evaluate_keep_nothing(model, tmp_path, monkeypatch):
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "cache"))
    before, folder = tiny.contents(model), photos.folder(tmp_path / "new", 70, dog=2)
    assert len(cil_jax.predict(model, folder)) == cil_jax.evaluate(model, folder)["images"] == 2
    assert (tiny.contents(model), list(tmp_path.glob("cache/features/*"))) == (before, [])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["forget", "cat", "dgo"], "did you mean 'dog'"),
        (["forget", "cat", "dog"], "with no images"),
        (["forget", ""], "unknown class or file"),
        (["forget", "unlearned/car"], "has learned no image"),
        (["rename", "cow", "cat"], "unknown class 'cow'"),
        (["rename", "cat", " "], "blank name"),
        (["learn"], "nothing to learn"),
    ],
)
def test_a_correction_that_cannot_be_made_changes_nothing(model, words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(photos.folder(tmp_path / "unlearned", car=1).parent)
    before = tiny.contents(model)
    assert cause in tiny.refusal(capsys, [words[0], str(model), *words[1:]])
    assert tiny.contents(model) == before


def test_a_stage_stores_only_what_it_adds_and_the_last_can_be_deleted(model, tmp_path):
    def size():
        return sum(map(len, tiny.contents(model).values()))

    cil_jax.learn(model, {"car": photos.picture("car", 0)})
    before, expected = size(), answers(model)
    for seed in range(1, 6):
        cil_jax.learn(model, {"car": photos.picture("car", seed)})
    assert size() - before < 5 * (4 * 48 + 600)
    for stage in range(6, 1, -1):
        shutil.rmtree(model / "checkpoints" / "stages" / str(stage))
    assert answers(model) == expected


def test_a_model_of_format_3_keeps_learning_and_says_what_it_cannot_do(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).parents[2] / "fixtures" / "format3.zip")
    overrides = json.loads(Path("expected.json").read_text())["prototypes"]["overrides"]
    for seed in range(2):  # The command that made it, though that config now has another method.
        folder = photos.folder(tmp_path / "more", seed, snow=1)
        assert cil_jax.learn("prototypes", folder, "cecplus/folders", overrides)["stage"] == 2 + seed
    assert counts("prototypes")["snow"] == 2
    result = cil_jax.predict("prototypes", np.asarray(PROBES[-1]))[0]
    assert (result["labels"], result["unknown"]) == (["snow"], None)

    capsys.readouterr()
    (folder / "snow").rename(folder / "ice")
    Path("parents.json").write_text('{"snow": "weather"}')
    for words in (["forget", "snow"], ["rename", "snow", "ice"], ["learn", "--hierarchy=parents.json"]):
        assert "keeps no row for each image" in tiny.refusal(capsys, [words[0], "prototypes", *words[1:]])
    with pytest.raises(InputError, match=r"cannot move .*0\.png out of the class 'snow'"):
        cil_jax.learn("prototypes", folder)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_learn_on_a_run_passes_over_that_runs_images(encoder, tmp_path, as_arrays):
    kinds = {"car": 3, "coal": 3, "snow": 3}
    train = photos.folder(tmp_path / "data" / "train", **kinds)
    photos.folder(tmp_path / "data" / "test", 50, **kinds)
    values = photos.overrides(encoder) | {"data.base_classes": 2, "data.ways": 1, "data.shots": 2}
    if as_arrays:
        x_train, x_test = ([photos.picture(kind, first + n) for kind in kinds for n in range(3)] for first in (0, 50))
        y = np.repeat(list(kinds), 3)
        np.savez(tmp_path / "data.npz", x_train=x_train, y_train=y, x_test=x_test, y_test=y)
    source = {"data.name": "arrays", "data.dir": tmp_path / "data.npz"} if as_arrays else {"data.dir": train.parent}
    cil_jax.run("cecplus/folders", tmp_path / "run", values | source)
    report = cil_jax.learn(tmp_path / "run", train)
    assert (report["updated"], report["repeated"]) == ({"snow": 1}, 8)
    assert counts(tmp_path / "run") == kinds
    assert cil_jax.learn(tmp_path / "run", train)["stage"] is None
