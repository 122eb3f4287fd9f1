import shutil
from pathlib import Path

import pytest
from PIL import Image

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.data.sources import DataOptions, load_dataset
from tests import photos, small_runs, tiny


def cub(root, shade=0, per_class=3):
    """Bitmaps have one size whatever their pixels."""
    names = [f"{kind}/{kind}{number}.bmp" for kind in "abc" for number in range(per_class)]
    for at, name in enumerate(names):
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (at % 256, shade, 0)).save(root / "images" / name)
    (root / "images.txt").write_text("".join(f"{at} {name}\n" for at, name in enumerate(names)))
    (root / "train_test_split.txt").write_text("".join(f"{at} {int(at % 3 > 0)}\n" for at in range(len(names))))
    return root


def imagenet(root, shade=0):
    for split in ("train", "val"):
        (root / split / "n01").mkdir(parents=True)
        Image.new("RGB", (8, 8), (0, shade, 0)).save(root / split / "n01" / "n01_1.JPEG", "BMP")
    return root


def load(name, root):
    return load_dataset(Reader(cil_jax.load_config(name, {"data.dir": root}))(DataOptions))


@pytest.mark.parametrize(("name", "write"), [("cecplus/cub200", cub), ("uahr/imagenet_lite", imagenet)])
def test_copies_with_the_same_names_and_sizes_are_told_apart_by_their_pixels(name, write, tmp_path):
    first, same, other = (
        load(name, write(tmp_path / place, shade)) for place, shade in zip("abc", (0, 0, 9), strict=True)
    )
    assert first.fingerprint() == same.fingerprint() != other.fingerprint()
    assert first.train.images.digest == same.train.images.digest != other.train.images.digest


@pytest.mark.slow
def test_a_run_borrows_no_pretraining_from_other_pixels(tmp_path):
    values = {"model.pretrained": None, "model.backbone": "resnet8", "model.stem": "cifar", "augment.size": 8}
    values |= {"train.epochs": 1, "train.batch_size": 4, "model.encode_batch_size": 4, "stages": 1}
    values |= {"data.base_classes": 2, "data.ways": 1, "data.shots": 1, "data.draw": 0}

    def reused(name, shade):
        data = {"data.dir": cub(tmp_path / "data" / name, shade)}
        return cil_jax.run("cecplus/cub200:prototypes", tmp_path / name, values | data)["reused"]

    assert [reused("first", 0), reused("copy", 0), reused("other", 200)] == [[], ["stage 0 pretrain"], []]


def test_a_large_set_opens_only_a_sample_and_still_notices_one_files_size(tmp_path, monkeypatch):
    monkeypatch.setattr("cil_jax.data.contents._SAMPLED_FILES", 4)
    root, opened, real = cub(tmp_path, per_class=30), [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *args, **more: opened.append(path) or real(path, *args, **more))
    before = load("cecplus/cub200", root).fingerprint()
    assert sum(path.suffix == ".bmp" for path in opened) == 8
    unopened = next(path for path in root.glob("images/*/*") if path not in opened)
    Image.new("RGB", (9, 9)).save(unopened)
    assert load("cecplus/cub200", root).fingerprint() != before


def test_a_test_set_copied_from_the_training_set_is_refused(encoder, tmp_path, capsys):
    root = small_runs.benchmark(tmp_path / "data")
    for kind in small_runs.KINDS:
        shutil.copy(root / "train" / kind / "1.png", root / "test" / kind / "renamed.png")
    flags = small_runs.flags(small_runs.overrides(encoder, root))
    line = tiny.refusal(capsys, ["run", "cecplus/folders", "--workdir", str(tmp_path / "run"), *flags])
    assert "6 of the 24 test images" in line
    assert f"{root}/test/beagle/renamed.png is {root}/train/beagle/1.png" in line


def test_a_stray_is_left_out_and_the_scores_are_those_of_the_clean_set(encoder, tmp_path, capsys):
    values = small_runs.overrides(encoder, root := small_runs.benchmark(tmp_path / "data"))
    clean = cil_jax.run("cecplus/folders", tmp_path / "clean", values)
    shutil.copy(root / "train" / "car" / "1.png", root / "test" / "beagle" / "0.png")
    assert cil_jax.run("cecplus/folders", tmp_path / "stray", values)["stages"] == clean["stages"]
    assert "1 of the 19 test images" in capsys.readouterr().err


def test_a_stray_that_is_a_classs_only_test_image_is_refused(tmp_path):
    photos.folder(tmp_path / "train", car=2, snow=2)
    photos.folder(photos.folder(tmp_path / "test", 50, snow=1), car=1)
    with pytest.raises(cil_jax.InputError, match="1 of the 2 test images"):
        load("cecplus/folders", tmp_path)
