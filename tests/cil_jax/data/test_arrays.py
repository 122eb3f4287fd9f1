import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from cil_jax.cli.main import main
from cil_jax.data import arrays, folders
from tests import photos, small_runs, tiny

SESSIONS = {"data.base_classes": 2, "data.ways": 1, "data.shots": 2}
# How other libraries hold grey pixels, and labels.
PIXELS = [
    lambda x: x,
    lambda x: x[..., None].astype(np.int64),
    lambda x: x[:, None] / np.float32(255),
    lambda x: np.stack([x] * 3, 1).astype(np.float64),
    lambda x: np.stack([x] * 3, -1) / 255,
]
LABELS = [
    lambda y: y,
    lambda y: 5.0 * y[:, None] + 5,
    lambda y: np.eye(3)[y],
    lambda y: np.array(["c9", "c10", "d"])[y],
]


def grey(seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(18) % 3
    images = (rng.integers(40, size=(18, 8, 10)) + 100 * labels[:, None, None]).astype(np.uint8)
    return {"x_train": images[:12], "y_train": labels[:12], "x_test": images[12:], "y_test": labels[12:]}


@given(st.integers(0, 1000), st.sampled_from(PIXELS), st.sampled_from(LABELS))
def test_any_usual_layout_gives_the_same_set(seed, pixels, labels):
    plain = grey(seed)
    with arrays.given({name: (pixels if name[0] == "x" else labels)(array) for name, array in plain.items()}):
        dataset = arrays.read(None)
    np.testing.assert_array_equal(dataset.train.images, np.stack([plain["x_train"]] * 3, -1))
    np.testing.assert_array_equal(dataset.test.labels, plain["y_test"])


def test_a_file_and_arrays_from_python_are_one_run_in_either_setting(encoder, tmp_path):
    np.savez_compressed(tmp_path / "my data.npz", **grey(), class_names=["black", "grey", "white"])
    values = photos.overrides(encoder) | {"data.name": "arrays", "data.dir": tmp_path / "my data.npz"}
    few_shot = ["run", "cecplus/cifar100_dinov2:prototypes", "--workdir", str(tmp_path / "file")]
    assert main([*few_shot, *small_runs.flags(values | SESSIONS)]) == 0
    results = cil_jax.run(few_shot[1], tmp_path / "python", photos.overrides(encoder) | SESSIONS, arrays=grey())
    assert results["stages"] == small_runs.results(tmp_path / "file")["stages"]
    assert results["summary"]["last_accuracy"] == 100
    assert cil_jax.load_model(tmp_path / "file").classes == ("black", "grey", "white")

    (tmp_path / "tree.json").write_text(json.dumps({"super_classes": {"dark": ["black", "grey"]}}))
    results = cil_jax.run("uahr/folders", tmp_path / "tree", values | {"data.hierarchy": tmp_path / "tree.json"})
    assert [stage["classes"] for stage in results["stages"]] == [1, 4]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y_test": None}, "must have x_train, y_train, x_test, y_test"),
        ({"x_train": grey()["x_train"] / 128 - 1}, "with no mean taken out"),
        ({"x_train": np.full((12, 8, 8), np.nan)}, "x_train runs from nan"),
        ({"x_test": np.zeros((6, 80))}, "not (6, 80)"),
        ({"y_train": np.arange(11)}, "one label for each of the 12 images"),
        ({"y_test": np.arange(6) % 2}, "class 2 has no image in y_test"),
        ({"y_train": np.arange(12) % 3 - 1}, "leave out unlabelled"),
        ({"x_test": grey()["x_train"][:6]}, "x_test[0] is x_train[0]"),
        ({"class_names": ["a", "a", "b"]}, "3 different names"),
        ({"y_test": np.array([{}] * 6)}, "plain arrays"),
    ],
)
def test_bad_arrays_are_named(change, cause, tmp_path, capsys):
    np.savez(tmp_path / "data.npz", **{name: x for name, x in (grey() | change).items() if x is not None})
    flags = small_runs.flags(SESSIONS | {"data.name": "arrays", "data.dir": tmp_path / "data.npz"})
    assert cause in tiny.refusal(capsys, ["run", "cecplus/cifar100_small", "--workdir", str(tmp_path / "run"), *flags])


def test_class_folders_named_by_numbers_sort_as_numbers_except_in_format_3(tmp_path):
    for number, name in enumerate(["10", "2", "class 11", "class 9"]):
        for at, split in enumerate(("train", "test")):
            (tmp_path / split / name).mkdir(parents=True)
            photos.picture("car", 2 * number + at).save(tmp_path / split / name / "a.png")
    assert folders.read(tmp_path).class_names == ("2", "10", "class 9", "class 11")
    config = cil_jax.load_config("cecplus/folders", SESSIONS | {"data.dir": tmp_path, "data.shots": 1})
    earlier, _ = cil_jax.core.catalogue.load_setting("cecplus").begun_in_format_3(config)
    assert earlier.class_names == ("10", "2", "class 11", "class 9")
