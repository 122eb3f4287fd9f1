import io

import jax
import numpy as np
import pytest
from PIL import Image

from cil_jax import InputError
from cil_jax.core.job import Job
from cil_jax.data.augment import Transform
from cil_jax.data.dataset import Encoded
from cil_jax.data.feeds import ImageFeed, Samples
from cil_jax.data.streaming import FileStream
from cil_jax.devices import mesh
from cil_jax.engine import loop

KEY = jax.random.key(0)
PIXELS = np.random.default_rng(0).integers(256, size=(21, 8, 8, 3), dtype=np.uint8)


def files(count=21, fetched=None):
    def fetch(row):
        if fetched is not None:
            fetched.append(row)
        Image.fromarray(PIXELS[row % 21]).save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    return Samples.gather(Encoded(np.arange(count), fetch=fetch), np.arange(count), np.arange(count), count + 3)


def fold(carry, batch, hyper):
    return 0.9 * carry + batch.images * batch.labels[:, None, None, None], {}


def job(feed, steps=9):
    return Job("fold", fold, np.zeros((8, 8, 8, 3), np.float32), feed, None, steps, 3)


def test_streamed_files_give_the_batches_of_images_on_the_device():
    transform, samples = Transform(8, "pad", 2, flip=True, brightness=0.2), files()
    streamed, held = FileStream.of(samples, transform, 8), ImageFeed.of(PIXELS, samples, transform, 8)
    np.testing.assert_allclose(loop.complete(job(streamed), KEY), loop.complete(job(held), KEY), rtol=1e-5)


def test_a_stream_with_random_boxes_resumes_exactly():
    stream = FileStream.of(files(), Transform(8, "resized"), 8)
    *_, resumed = loop.epochs(job(stream), KEY, start=loop.Progress(4, loop.complete(job(stream, 4), KEY)))
    np.testing.assert_array_equal(resumed.carry, loop.complete(job(stream), KEY))
    assert not np.allclose(resumed.carry, loop.complete(job(FileStream.of(files(), Transform(8), 8)), KEY))


def test_boxes_cut_on_the_host_are_distributed_as_those_on_the_device():
    ramp = np.stack([*np.meshgrid(np.arange(0, 240, 4), np.arange(0, 240, 6)), np.zeros((40, 60))], -1).astype(np.uint8)
    transform = Transform(8, "resized")
    host = np.stack([transform.cut(Image.fromarray(ramp), seed) for seed in range(1000)])
    device = 255 * np.asarray(jax.jit(transform)(KEY, np.broadcast_to(ramp, (1000, 40, 60, 3))))
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(moment(host, 0), moment(device, 0), atol=6)


def test_a_stream_reads_only_a_few_batches_ahead_of_only_its_hosts_rows(monkeypatch):
    monkeypatch.setattr(mesh, "local_rows", lambda size: np.arange(4, 8))
    stream = FileStream.of(files(100_000, fetched := []), Transform(8), 8)
    batches = stream.fill(stream.feed, np.arange(100_000), KEY, range(12_500))
    np.testing.assert_array_equal(next(batches).images, PIXELS[4:8])
    batches.close()
    assert 4 <= len(fetched) < 1000
    assert {row % 8 for row in fetched} == {4, 5, 6, 7}


def test_an_unreadable_file_stops_the_job_with_its_name(tmp_path):
    (tmp_path / "torn.jpg").write_bytes(b"")
    samples = Samples.gather(Encoded.of_paths([tmp_path / "torn.jpg"]), np.arange(1), np.arange(1))
    with pytest.raises(InputError, match=r"torn\.jpg"):
        loop.complete(job(FileStream.of(samples, Transform(8), 8)), KEY)
