"""Small trees in the official layouts of CUB-200, miniImageNet and ImageNet."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cil_jax
from cecplus_jax.sessions import Sessions
from cil_jax import InputError
from cil_jax.core.options import Reader
from cil_jax.data.dataset import picture
from cil_jax.data.sources import DataOptions, load_dataset
from tests import photos, weights
from uahr_jax.phases import Phases

WNIDS = [f"n0{number}532829" for number in range(1, 7)]
NUMBERS = [9, 10, 25, 100, 101, 1000, 1200, 9000, 10_000, 10_001]  # Their order as text is another.
SMALL = {"augment.size": 16, "train.epochs": 1, "train.batch_size": 8, "model.encode_batch_size": 8}
SCRATCH = {"model.backbone": "resnet8", "model.stem": "cifar"}
FEW_SHOT = {"data.base_classes": 4, "data.ways": 1, "data.shots": 2, "pirl.ways": 2, "pirl.queries": 2}


def save(path, label, number):
    """A flat picture whose red says its class and whose green says its place in it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20 + number, 30), (40 * label, 20 * number, 0)).save(path, "JPEG", quality=100)


def marks(images):
    colours = (picture(images, position, 1000).getpixel((0, 0)) for position in range(len(images)))
    return [(round(red / 40), round(green / 20)) for red, green, _ in colours]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\r\n\r\n".join(lines) + "\r\n", "utf-8-sig", newline="")


def write_sessions(folder, lines):
    """`lines[label]` has the class's training images."""
    for number, chosen in enumerate([sum(lines[:4], []), lines[4][1:3], lines[5][1:3]], 1):  # noqa: RUF017
        write_lines(folder / f"session_{number}.txt", chosen)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    birds = [[f"{c + 1:03}.Bird_{c}/Bird_{c}_{n:04}.jpg" for n in range(6)] for c in range(6)]
    mini = [[f"{wnid}{n + 1:08}.jpg" for n in range(6)] for wnid in WNIDS]
    for label, wnid in enumerate(WNIDS):
        for place, number in enumerate(NUMBERS):
            save(root / "imagenet" / "train" / wnid / f"{wnid}_{number}.JPEG", label, place)
        save(root / "imagenet" / "val" / wnid / f"ILSVRC2012_val_{9 - label:08}.JPEG", label, 11)
        for place in range(6):
            save(root / "CUB_200_2011" / "images" / birds[label][place], label, place)
            save(root / "miniimagenet" / "images" / mini[label][place], label, place)
    listed = list(enumerate((name for names in birds for name in names), 1))
    write_lines(root / "CUB_200_2011" / "images.txt", [f"{n} {name}" for n, name in listed])
    write_lines(root / "CUB_200_2011" / "train_test_split.txt", [f"{n} {int((n - 1) % 6 < 4)}" for n, _ in listed])
    write_sessions(root / "splits/cub200", [[f"CUB_200_2011/images/{name}" for name in b[:4]] for b in birds])
    write_sessions(root / "splits/mini_imagenet", [[f"MINI-ImageNet/train/{n[:9]}/{n}" for n in m[:4]] for m in mini])
    for part, places in (("train", slice(4)), ("test", slice(4, 6))):
        rows = [f"{name},{name[:9]}" for names in mini for name in names[places]]
        write_lines(root / "splits" / "mini_imagenet" / f"{part}.csv", ["filename,label", *rows])
    tree = {"super_classes": {"bird": WNIDS[:2], "fish": WNIDS[2:5]}, "other_sub_classes": WNIDS[5:]}
    order = {"task_0": ["bird", "fish"], "task_1": WNIDS[::2], "task_2": WNIDS[1::2]}
    write_lines(root / "splits" / "iirc_imagenet_hierarchy_wnids.json", [json.dumps(tree)])
    for variant in ("lite", "subset", "full"):
        path = root / "splits" / f"iirc_imagenet_{variant}_task_configurations.json"
        write_lines(path, [json.dumps({"configuration_0": order})])
    return root


@pytest.fixture(scope="module")
def prepared(root):
    """The same images as TFDS's own builders store them."""
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True

    def prepare(dataset, name_key, labels, splits):
        with tfds.core.registered.skip_registration():

            class Builder(tfds.core.GeneratorBasedBuilder):
                VERSION, name = tfds.core.Version("1.0.0"), dataset

                def _info(self):
                    features = {"image": tfds.features.Image(), "label": labels, name_key: tfds.features.Text()}
                    return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

                def _split_generators(self, manager):
                    return {split: self._generate_examples(examples) for split, examples in splits.items()}

                def _generate_examples(self, examples):
                    for path, label, name in examples:
                        yield name, {"image": io.BytesIO(path.read_bytes()), "label": label, name_key: name}

        builder = Builder(data_dir=root / "tfds", file_format="array_record")
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    birds = [(p, int(p.parent.name[:3]) - 1, str(p.relative_to(root))) for p in root.glob("CUB*/images/*/*")]
    parts = {"train": [b for b in birds if b[0].stem[-1] < "4"], "test": [b for b in birds if b[0].stem[-1] >= "4"]}
    prepare("caltech_birds2011", "image/filename", tfds.features.ClassLabel(num_classes=6), parts)
    parts = {
        split: [(path, path.parent.name, path.name) for path in root.glob(f"imagenet/{folder}/*/*")]
        for split, folder in (("train", "train"), ("validation", "val"))
    }
    prepare("imagenet2012", "file_name", tfds.features.ClassLabel(names=WNIDS), parts)
    return root / "tfds"


def config(root, name, place=".", **changes):
    located = {"data.dir": root / place, "data.splits": root / "splits"}
    own = FEW_SHOT if name.startswith("cecplus") else {"data.validation_share": 0.3, "memory.per_class": 2}
    return cil_jax.load_config(name, SMALL | located | own | changes)


@pytest.mark.parametrize(
    ("name", "place"),
    [("cub200", place) for place in (".", "CUB_200_2011", "tfds")]
    + [("mini_imagenet", place) for place in (".", "miniimagenet", "imagenet", "tfds")],
)
def test_every_few_shot_layout_gives_the_split_files_images(root, name, place, request):
    source = {"data.source": "tfds"} if place == "tfds" and request.getfixturevalue("prepared") else {}
    sessions = Sessions(config(root, f"cecplus/{name}", place, **source))
    assert marks(sessions.stage(0).train.images) == [(label, n) for label in range(4) for n in range(4)]
    assert marks(sessions.stage(2).train.images) == [(5, 1), (5, 2)]
    assert sessions.stage(2).train.labels.tolist() == [5, 5]
    assert marks(sessions.images) == [(label, n) for label in range(6) for n in (4, 5)]
    assert sessions.class_names[1] == {"cub200": "002.Bird_1", "mini_imagenet": WNIDS[1]}[name]


def test_any_tfds_set_is_read_by_its_name(root, prepared):
    birds = load_dataset(DataOptions(name="caltech_birds2011", dir=str(prepared)))
    assert sorted(marks(birds.test.images)) == [(label, place) for label in range(6) for place in (4, 5)]
    assert [label for label, _ in marks(birds.train.images)] == birds.train.labels.tolist()
    sessions = Sessions(config(root, "cecplus/cub200", "tfds", **{"data.name": "imagenet2012", "data.splits": None}))
    assert (list(sessions.class_names), sessions.stage(1).train.count) == (list(WNIDS), 2)
    with pytest.raises(cil_jax.InputError, match=r"did you mean 'cifar100'.*no prepared TFDS data set cifar10 "):
        load_dataset(DataOptions(name="cifar10", dir=str(prepared)))


def test_imagenet_from_tfds_is_imagenet_from_folders(root, prepared):
    from_folders = load_dataset(Reader(config(root, "uahr/imagenet_lite", "imagenet"))(DataOptions))
    from_tfds = load_dataset(Reader(config(root, "uahr/imagenet_full", "tfds", **{"data.source": "tfds"}))(DataOptions))
    assert from_tfds.fingerprint() == from_folders.fingerprint()
    assert marks(from_tfds.train.images) == marks(from_folders.train.images)
    assert [label for label, _ in marks(from_tfds.train.images)] == from_tfds.train.labels.tolist()
    assert marks(from_tfds.test.images) == [(label, 11) for label in range(6)]


@pytest.mark.slow
def test_cub_tunes_pretrained_weights_on_streamed_files(root, encoder, tmp_path):
    changes = {"model.pretrained": encoder, "pirl.episodes": 4, "pirl.views": 1, "train.learning_rate": 1e-3}
    results = cil_jax.run(config(root, "cecplus/cub200", **changes), tmp_path)
    assert [stage["test_size"] for stage in results["stages"]] == [8, 10, 12]
    assert results["stages"][-1]["accuracy"] > 2 * 100 / 6
    tuned = cil_jax.load_model(tmp_path)
    start, end = (x["params"]["patch_kernel"] for x in (tuned.method.encoder.weights.variables, tuned.state.encoder))
    assert 0 < np.abs(end - start).max() < 0.2 * np.abs(start).max()


@pytest.mark.slow
def test_imagenet_runs_with_its_replay_and_validation_and_then_learns_a_folder(root, tmp_path):
    results = cil_jax.run(config(root, "uahr/imagenet_subset", "imagenet", **SCRATCH), tmp_path / "run")
    assert [(stage["classes"], stage["train_size"]) for stage in results["stages"]] == [(2, 5), (5, 9), (8, 10)]
    assert "validation_pw_js" in (tmp_path / "run" / "metrics.jsonl").read_text()
    new, changed = photos.folder(tmp_path / "new", car=3), shutil.copytree(root / "imagenet", tmp_path / "changed")
    next(changed.glob("train/*/*")).unlink()
    with pytest.raises(InputError, match="exemplars from other images"):
        cil_jax.learn(tmp_path / "run", new, overrides={"data.dir": changed})
    report = cil_jax.learn(tmp_path / "run", new, overrides={"data.dir": root / "imagenet"})
    assert report["classes"][-2:] == [WNIDS[5], "car"]
    assert cil_jax.load_model(tmp_path / "run").kept["exemplars"].shape == (18, 18, 18, 3)


@pytest.mark.parametrize(
    ("name", "place", "lost", "cause"),
    [
        ("cecplus/cub200", ".", "CUB_200_2011/images/002.Bird_1/Bird_1_0005.jpg", "Bird_1_0005.jpg is missing"),
        ("cecplus/cub200", ".", "CUB_200_2011", "no CUB-200 in"),
        ("cecplus/mini_imagenet", ".", "splits/mini_imagenet/test.csv", "cannot read .*test.csv"),
        ("cecplus/mini_imagenet", "imagenet", f"imagenet/train/{WNIDS[2]}", f"{WNIDS[2]} has no JPEG"),
        ("uahr/imagenet_lite", "imagenet", f"imagenet/val/{WNIDS[2]}", f"{WNIDS[2]} in both"),
    ],
)
def test_a_missing_part_is_named(root, tmp_path, name, place, lost, cause):
    copy = shutil.copytree(root, tmp_path / "copy")
    (copy / lost).rename(tmp_path / "lost")
    with pytest.raises(InputError, match=cause):
        cil_jax.run(config(copy, name, place), tmp_path / "run")


def link_all(paths, original):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(original, path)


def test_the_standard_cub_and_mini_imagenet_files_give_the_papers_sessions(reference_data, tmp_path):
    folder, birds = reference_data / "splits" / "fscil", tmp_path / "CUB_200_2011"
    save(tmp_path / "one.jpg", 0, 0)
    names = [line.split("/", 2)[2] for path in folder.glob("cub200/*") for line in path.read_text().split()]
    tests = sorted({f"{Path(name).parent}/test_{name[:3]}.jpg" for name in names})
    link_all([birds / "images" / name for name in names + tests], tmp_path / "one.jpg")
    write_lines(birds / "images.txt", [f"{n} {name}" for n, name in enumerate(names + tests)])
    write_lines(birds / "train_test_split.txt", [f"{n} {int(n < len(names))}" for n in range(len(names + tests))])
    for name in (folder / "mini_imagenet" / f"{part}.csv" for part in ("train", "test")):
        save(original := tmp_path / f"{name.stem}.jpg", 0, 0)
        link_all([tmp_path / "images" / line.split(",")[0] for line in name.read_text().split()[1:]], original)

    for name, sizes in (("cub200", [3000] + [50] * 10), ("mini_imagenet", [30_000] + [25] * 8)):
        sessions = Sessions(cil_jax.load_config(f"cecplus/{name}", {"data.dir": tmp_path, "data.splits": folder}))
        assert [sessions.stage(index).train.count for index in range(sessions.spec.stages)] == sizes


def test_the_standard_imagenet_files_give_the_papers_phases(reference_data, tmp_path):
    folder = reference_data / "splits" / "iirc"
    tree = json.loads((folder / "iirc_imagenet_hierarchy_wnids.json").read_text())
    save(tmp_path / "one.jpg", 0, 0)
    for wnid in sum(tree["super_classes"].values(), tree["other_sub_classes"]):
        link_all([tmp_path / "train" / wnid / f"{wnid}_{n}.JPEG" for n in range(5)], tmp_path / "one.jpg")
        link_all([tmp_path / "val" / wnid / f"{wnid}.JPEG"], tmp_path / "one.jpg")
    # A superclass of over a hundred classes takes under 3% of each.
    link_all(
        [
            tmp_path / "train" / w / f"{n}.JPEG"
            for c in tree["super_classes"].values()
            if len(c) > 8
            for w in c[:1]
            for n in range(40)
        ],
        tmp_path / "one.jpg",
    )
    for variant, expected in (("full", (1083, 35, 63, 30)), ("lite", (333, 10, 63, 30)), ("subset", (110, 11, 10, 10))):
        located = {"data.dir": tmp_path, "data.splits": folder, "train.schedule": "step"}
        spec = Phases(cil_jax.load_config(f"uahr/imagenet_{variant}", located)).spec
        assert (spec.classes, spec.stages, spec.base_classes, spec.most_new_classes) == expected


@pytest.mark.slow
def test_own_folders_make_a_benchmark_of_either_setting(encoder, tmp_path):
    kinds = ["beagle", "car", "collie", "poodle", "siamese", "tabby"]
    photos.folder(tmp_path / "train", **dict.fromkeys(kinds, 10))
    photos.folder(tmp_path / "test", 50, **dict.fromkeys(kinds, 3))
    located = photos.overrides(encoder) | {"data.dir": tmp_path}
    few_shot = located | FEW_SHOT | {"data.ways": 2, "pirl.episodes": 4, "pirl.per_class": 4}
    stages = cil_jax.run("cecplus/folders:cecplus", tmp_path / "a", few_shot)["stages"]
    assert [(stage["train_size"], stage["accuracy"]) for stage in stages] == [(40, 100), (4, 100)]
    assert not any(name.startswith("encoder") for name in cil_jax.load_model(tmp_path / "a").state.encoder["params"])

    write_lines(tmp_path / "hierarchy.json", json.dumps({"super_classes": photos.KINDS}, indent=1).splitlines())
    stages = cil_jax.run("uahr/folders", tmp_path / "b", located)["stages"]
    assert [stage["classes"] for stage in stages] == [2, 7, 8]
    assert stages[-1]["pw_js"] > 50

    photos.picture("snow", 0).save(tmp_path / "test" / "car" / "50.png")
    with pytest.raises(InputError, match="other images"):
        cil_jax.run("uahr/folders", tmp_path / "b", located)
    with pytest.raises(InputError, match="other pretrained weights"):
        other = {"model.pretrained": weights.write("dinov2", tmp_path / "other", seed=1)}
        cil_jax.run("cecplus/folders:cecplus", tmp_path / "a", few_shot | other)
    shutil.rmtree(tmp_path / "test" / "car")
    with pytest.raises(InputError, match="'car' has no folder"):
        cil_jax.run("uahr/folders", tmp_path / "c", located)
