import functools
import hashlib
import http.server
import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

import cil_jax
from cecplus_jax.sessions import Sessions
from cil_jax import InputError
from cil_jax.core.options import Reader
from cil_jax.data import cifar, glyphs, split_files
from cil_jax.data.sources import DataOptions
from uahr_jax import hierarchy

NAMES = [f"class_{label:02}" for label in range(100)]
SIZES = {"train": 700, "test": 200}


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    return {
        split: (rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8), rng.permutation(size) % 100)
        for split, size in SIZES.items()
    }


@pytest.fixture
def root(truth, tmp_path, monkeypatch):
    """A small CIFAR-100 in both official layouts, with split files."""
    monkeypatch.setattr(cifar, "SIZES", SIZES)
    binary, python = tmp_path / "b" / "cifar-100-binary", tmp_path / "p" / "cifar-100-python"
    for folder in (binary, python, tmp_path / "splits" / "cifar100"):
        folder.mkdir(parents=True)
    for split, (images, labels) in truth.items():
        planes = [b"".join(image[..., channel].tobytes() for channel in range(3)) for image in images]
        records = (bytes([0, label]) + plane for label, plane in zip(labels, planes, strict=True))
        (binary / f"{split}.bin").write_bytes(b"".join(records))
        data = np.array([np.frombuffer(plane, np.uint8) for plane in planes])
        (python / split).write_bytes(pickle.dumps({"data": data, "fine_labels": labels.tolist()}))
    (binary / "fine_label_names.txt").write_text("\n".join(NAMES) + "\n\n")
    (python / "meta").write_bytes(pickle.dumps({"fine_label_names": NAMES}))
    for folder in (binary, python):
        with tarfile.open(tmp_path / f"{folder.name}.tar.gz", "w:gz", compresslevel=1) as tar:
            tar.add(folder, folder.name)
    labels = truth["train"][1]
    shots = [np.flatnonzero(labels == label)[1:6] for label in range(60, 100)]
    for number, rows in enumerate([np.flatnonzero(labels < 60), *np.reshape(shots, (8, 25))], 1):
        np.savetxt(tmp_path / "splits" / "cifar100" / f"session_{number}.txt", rows, "%d")
    return tmp_path


def sessions(**data):
    return Sessions(cil_jax.load_config("cecplus/cifar100", {f"data.{key}": value for key, value in data.items()}))


def assert_same_sessions(ours, theirs):
    assert (ours.fingerprint, ours.class_names) == (theirs.fingerprint, theirs.class_names)
    np.testing.assert_array_equal(ours.images, theirs.images)
    for index in range(9):
        np.testing.assert_array_equal(ours.stage(index).train.images, theirs.stage(index).train.images)
        np.testing.assert_array_equal(ours.stage(index).train.labels, theirs.stage(index).train.labels)


@pytest.mark.parametrize(
    "place", ["b", "b/cifar-100-binary", "p", "p/cifar-100-python", ".", "cifar-100-python.tar.gz"]
)
def test_every_layout_gives_the_images_that_were_written(root, truth, place):
    dataset = cifar.read(root / place)
    assert list(dataset.class_names) == NAMES
    for split in SIZES:
        np.testing.assert_equal((getattr(dataset, split).images, getattr(dataset, split).labels), truth[split])


def test_a_python_2_pickle_is_read(root, truth):
    images, labels = truth["test"]
    pixels = images.transpose(0, 3, 1, 2).tobytes()
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\xc8M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    ) + len(pixels).to_bytes(4, "little")
    listed = b"".join(b"K" + bytes([label]) for label in labels)
    content = b"\x80\x02}(U\x04data" + array + pixels + b"tbU\x0bfine_labels](" + listed + b"eu."
    (root / "p/cifar-100-python/test").write_bytes(content)
    np.testing.assert_array_equal(cifar.read(root / "p").test.images, images)


def test_a_pickle_cannot_run_code(root):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(root / "sprung"),)

    (root / "p/cifar-100-python/train").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="only arrays are admitted"):
        cifar.read(root / "p")
    assert not (root / "sprung").exists()


@pytest.mark.parametrize(
    "file",
    [
        "b/cifar-100-binary/train.bin",
        "b/cifar-100-binary/fine_label_names.txt",
        "p/cifar-100-python/test",
        "cifar-100-binary.tar.gz",
    ],
)
def test_a_truncated_or_missing_file_is_named(root, file):
    path = root / file
    place = path if path.suffix == ".gz" else path.parent
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=path.name):
        cifar.read(place)
    path.unlink()
    with pytest.raises(InputError, match=path.name):
        cifar.read(place)


@pytest.fixture
def server(root, monkeypatch):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            requests.append(self.path)

    def checksum(name):
        return hashlib.sha256((root / name).read_bytes()).hexdigest()

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("CIL_CACHE", str(root / "cache"))
        monkeypatch.setattr(cifar, "URL", f"{url}/cifar-100-binary.tar.gz")
        monkeypatch.setattr(cifar, "SHA256", checksum("cifar-100-binary.tar.gz"))
        monkeypatch.setattr(split_files, "HOST", url)
        monkeypatch.setattr(split_files, "_FEW_SHOT", "splits")
        monkeypatch.setattr(split_files, "_IIRC", "splits")
        for file in (f"cifar100/session_{number}.txt" for number in range(1, 10)):
            monkeypatch.setitem(split_files.CHECKSUMS, f"fscil/{file}", checksum(f"splits/{file}"))
        yield requests
        httpd.shutdown()


def test_data_and_splits_are_downloaded_once_with_a_progress_bar(root, server, capsys):
    assert_same_sessions(sessions(), sessions(dir=root / "b", splits=root / "splits"))
    assert "100%" in capsys.readouterr().err
    sessions()
    assert len(server) == 10


def test_the_hierarchy_and_orders_are_downloaded(root, server, monkeypatch):
    texts = (
        '{"super_classes": {"pair": ["class_00", "class_01"]}, "other_sub_classes": []}',
        '{"configuration_0": {"task_0": ["pair"], "task_1": ["class_01"]}}',
    )
    for file, text in zip(
        ("iirc_cifar100_hierarchy.json", "iirc_cifar100_task_configurations.json"), texts, strict=True
    ):
        (root / "splits" / file).write_text(text)
        monkeypatch.setitem(split_files.CHECKSUMS, f"iirc/{file}", hashlib.sha256(text.encode()).hexdigest())
    read = Reader(cil_jax.load_config("uahr/cifar100"))
    assert hierarchy.load(read(DataOptions), read(hierarchy.OrderOptions), cifar.read(root / "b"))[1] == [
        ["pair"],
        ["class_01"],
    ]


@pytest.mark.parametrize(("content", "cause"), [(b"other bytes", "SHA256"), (None, "404")])
def test_a_bad_download_is_refused_and_not_kept(root, server, content, cause):
    archive = root / "cifar-100-binary.tar.gz"
    archive.write_bytes(content) if content else archive.unlink()
    with pytest.raises(InputError, match=f"set data.dir.*{cause}"):
        sessions()
    assert not list((root / "cache" / "downloads").iterdir())


def test_pinned_checksums_are_those_of_the_standard_files(reference_data):
    assert len(split_files.CHECKSUMS) == 37
    for file, checksum in split_files.CHECKSUMS.items():
        assert hashlib.sha256((reference_data / "splits" / file).read_bytes()).hexdigest() == checksum


def prepare_tfds(truth, data_dir):
    """The stock builder's features and ids, in a builder that needs no TensorFlow."""
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True

    with tfds.core.registered.skip_registration():

        class Cifar100(tfds.core.GeneratorBasedBuilder):
            name = "cifar100"
            VERSION = tfds.core.Version("3.0.2")

            def _info(self):
                image, label = tfds.features.Image(shape=(32, 32, 3)), tfds.features.ClassLabel(names=NAMES)
                features = tfds.features.FeaturesDict({"id": tfds.features.Text(), "image": image, "label": label})
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _split_generators(self, dl_manager):
                return {split: self._generate_examples(split) for split in truth}

            def _generate_examples(self, split):
                for row, (image, label) in enumerate(zip(*truth[split], strict=True)):
                    Image.fromarray(image).save(png := io.BytesIO(), "PNG")
                    yield row, {"id": f"{split}_{row:05d}", "image": png.getvalue(), "label": label}

    builder = Cifar100(data_dir=data_dir, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def test_tfds_and_the_archive_give_the_same_sessions(root, truth):
    builder = prepare_tfds(truth, root / "tfds")
    assert builder.as_data_source("train")[0]["id"] != b"train_00000", "TFDS should have shuffled the records"
    from_tfds = sessions(source="tfds", dir=root / "tfds", splits=root / "splits")
    assert_same_sessions(from_tfds, sessions(dir=root / "b", splits=root / "splits"))
    assert "tensorflow" not in sys.modules

    shard = next((root / "tfds").rglob("*-train.array_record*"))
    shard.write_bytes(shard.read_bytes()[:70_000])
    with pytest.raises(InputError, match="cannot read"):
        sessions(source="tfds", dir=root / "tfds", draw=0)
    shutil.rmtree(root / "tfds")
    with pytest.raises(InputError, match="tfds build cifar100"):
        sessions(source="tfds", dir=root / "tfds", draw=0)


def test_real_cifar_gives_the_standard_sessions(reference_data, tmp_path):
    subprocess.run([sys.executable, reference_data / "data/cifar100/unpack.py", "python", tmp_path], check=True)
    benchmark = sessions(dir=tmp_path, splits=reference_data / "splits/fscil")
    assert [int(benchmark.stage(index).train.count) for index in range(9)] == [30_000] + [25] * 8
    assert benchmark.class_names[:2] == ("apple", "aquarium_fish")


def test_glyphs_are_a_hundred_distinct_classes_in_families():
    dataset = glyphs.generate(2, 1)
    children = [name for family in dataset.families.values() for name in family]
    assert len(set(dataset.class_names)) == 100
    assert len(set(children)) == len(children) == 75
    assert set(children) < set(dataset.class_names)
    assert np.bincount(dataset.train.labels).tolist() == [2] * 100
    assert dataset.fingerprint() == glyphs.generate(2, 1).fingerprint()
    assert "Generated" in dataset.description


def test_every_font_has_every_glyph():
    from matplotlib import font_manager, get_data_path

    for name in glyphs._FONTS:
        known = font_manager.get_font(f"{get_data_path()}/fonts/ttf/{name}.ttf").get_charmap()
        assert [
            letter for letter in "".join(glyphs.FAMILIES.values()) + glyphs.LONERS if ord(letter) not in known
        ] == []
