"""A TFDS set of more shards than the process may open files."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cil_jax import InputError
from cil_jax.data import records, tfds

SHARDS, FILES, RECORDS = 96, 48, 192

TRAINING = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, ({FILES}, {FILES}))
import jax, numpy as np
from pathlib import Path
from cil_jax.core.job import Job
from cil_jax.data import augment, feeds, streaming, tfds
from cil_jax.devices import mesh
from cil_jax.engine import loop

mesh.prepare()
train = tfds.read_any("shades", Path(sys.argv[1])).train
samples = feeds.Samples.gather(train.images, np.arange({RECORDS}), train.labels)
step = lambda sums, batch, _: (sums.at[batch.labels].add(255 * batch.images.mean((1, 2, 3))), {{}})
stream = streaming.FileStream.of(samples, augment.Transform(4), 16)
print(loop.complete(Job("sum", step, np.zeros(3, np.float32), stream, None, 12, 12), jax.random.key(0)).tolist())
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Record N has the shade N and the label N % 3."""
    import tensorflow_datasets

    core, features = tensorflow_datasets.core, tensorflow_datasets.features
    core.utils.gcs_utils._is_gcs_disabled = True
    with core.registered.skip_registration():

        class Shades(core.GeneratorBasedBuilder):
            VERSION = core.Version("1.0.0")

            def _info(self):
                both = {"image": features.Image(), "label": features.ClassLabel(num_classes=3)}
                return core.DatasetInfo(builder=self, features=features.FeaturesDict(both))

            def _split_generators(self, _):
                return {split: self._generate_examples() for split in ("train", "test")}

            def _generate_examples(self):
                for shade in range(RECORDS):
                    Image.new("RGB", (4, 4), (shade,) * 3).save(png := io.BytesIO(), "PNG")
                    yield shade, {"image": io.BytesIO(png.getvalue()), "label": shade % 3}

    root = tmp_path_factory.mktemp("tfds")
    options = tensorflow_datasets.download.DownloadConfig(try_download_gcs=False, num_shards=SHARDS)
    Shades(data_dir=root, file_format="array_record").download_and_prepare(download_config=options)
    assert len(list(root.rglob("*-train.array_record*"))) == SHARDS
    return root


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """The shard of each record that is read, with an empty cache."""
    monkeypatch.setenv("CIL_CACHE", str(tmp_path))
    found, examples = [], records.Records._examples

    def counted(self, shard, positions):
        found.extend([shard] * len(positions))
        return examples(self, shard, positions)

    monkeypatch.setattr(records.Records, "_examples", counted)
    return found


def shades(split):
    return [Image.open(io.BytesIO(split.images.fetch(key))).getpixel((0, 0))[0] for key in split.images.keys]


@pytest.mark.slow
def test_an_epoch_streams_every_record_under_a_low_limit_of_open_files(prepared):
    printed = subprocess.run([sys.executable, "-c", TRAINING, prepared], check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_allclose(json.loads(printed), np.arange(RECORDS).reshape(-1, 3).sum(0), rtol=1e-5)


def test_a_second_start_reads_only_the_records_that_it_asks_for(prepared, reads):
    first = tfds.read_any("shades", prepared)
    assert len(reads) == 2 * RECORDS
    reads.clear()
    second = tfds.read_any("shades", prepared)
    assert (reads, second.fingerprint()) == ([], first.fingerprint())
    assert [shade % 3 for shade in shades(second.train)] == second.train.labels.tolist()
    assert len(reads) == RECORDS


def test_a_damaged_index_or_a_changed_shard_is_read_again(prepared, reads, tmp_path):
    expected = tfds.read_any("shades", prepared).train
    for path in tmp_path.glob("indexes/*"):
        path.write_bytes(path.read_bytes().replace(b"\x02\x00\x00\x00\x00\x00\x00\x00\x01", bytes(9)))
    np.testing.assert_array_equal(tfds.read_any("shades", prepared).train.labels, expected.labels)
    assert len(reads) == 4 * RECORDS
    os.utime(next(prepared.rglob("*-train.array_record*")), (1, 1))
    tfds.read_any("shades", prepared)
    assert len(reads) == 5 * RECORDS


def test_a_shard_that_has_gone_is_named_although_the_index_is_cached(prepared, reads):
    tfds.read_any("shades", prepared)
    shard = next(prepared.rglob("*-train.array_record*"))
    aside = shard.rename(prepared / "aside")
    try:
        with pytest.raises(InputError, match=shard.name):
            tfds.read_any("shades", prepared)
    finally:
        aside.rename(shard)
