import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from cil_jax.data import augment
from cil_jax.data.augment import Transform
from cil_jax.data.feeds import ImageFeed, Samples

pytestmark = pytest.mark.device

STORED = np.random.default_rng(0).integers(1, 256, (1, 12, 12, 3), dtype=np.uint8)
IMAGE = STORED[0].astype(np.float32) / 255
KEY = jax.random.key(0)


def many(transform, stored=STORED, count=600):
    return np.asarray(jax.jit(transform)(KEY, stored.repeat(count, 0)))


def pillow_resize(box, size):
    top, left, height, width = box
    planes = [Image.fromarray(IMAGE[..., channel]) for channel in range(3)]
    area = (left, top, left + width, top + height)
    return np.stack([plane.resize((size, size), Image.Resampling.BILINEAR, area) for plane in planes], -1)


def test_pad_crop_gives_every_window_of_the_zero_padded_image():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)))
    windows = np.stack([padded[top : top + 12, left : left + 12] for top in range(5) for left in range(5)])
    errors = np.abs(many(Transform(12, "pad", pad=2))[:, None] - windows).max((2, 3, 4))
    assert errors.min(1).max() < 1e-6
    assert set(errors.argmin(1)) == set(range(25))


@given(st.floats(0, 12), st.floats(0, 12), st.floats(0, 12))
def test_erasing_greys_the_pixels_whose_centres_are_in_the_square(row, column, side):
    row, column, side = np.float32([row, column, side])
    expected = IMAGE.copy()
    for down, across in np.ndindex(12, 12):
        if max(abs(np.float32(down + 0.5) - row), abs(np.float32(across + 0.5) - column)) < side / 2:
            expected[down, across] = 0.5
    np.testing.assert_array_equal(augment.erase(IMAGE[None], np.array([[row, column]]), side)[0], expected)


def test_erasing_reaches_every_pixel_in_training_and_none_in_testing():
    grey = (many(transform := Transform(12, erase=0.5)) == 0.5).all(-1)
    assert (grey.sum((1, 2)).min(), grey.sum((1, 2)).max(), grey.any(0).all()) == (9, 36, True)
    np.testing.assert_allclose(many(transform.plain, count=1)[0], IMAGE, atol=1e-6)


def test_flip_mirrors_about_half():
    images = many(Transform(12, flip=True))
    mirrored = np.isclose(images, IMAGE[:, ::-1]).all((1, 2, 3))
    assert np.allclose(images[~mirrored], IMAGE)
    assert 0.43 < mirrored.mean() < 0.57


@pytest.mark.parametrize("factor", [0.75, 1.25])
def test_brightness_matches_pillow(factor):
    expected = np.asarray(ImageEnhance.Brightness(Image.fromarray(STORED[0])).enhance(factor)) / 255
    np.testing.assert_allclose(augment.brighten(IMAGE[None], np.array([factor]))[0], expected, atol=1 / 255)


def test_brightness_factors_fill_their_range():
    factors = many(Transform(12, brightness=0.25), np.full_like(STORED, 51))[:, 0, 0, 0] * 5
    np.testing.assert_allclose(np.quantile(factors, [0, 0.5, 1]), [0.75, 1, 1.25], atol=0.03)


@pytest.mark.parametrize("turns", range(4))
def test_rotation_matches_pillow(turns):
    expected = Image.fromarray(STORED[0]).rotate(90 * turns)
    np.testing.assert_array_equal(augment.rotate(STORED, np.int32(turns))[0], expected)


@given(st.tuples(st.floats(0, 4), st.floats(0, 4), st.floats(3, 8), st.floats(3, 8)), st.sampled_from([4, 28]))
def test_resized_crop_matches_pillow(box, size):
    ours = jax.jit(augment.resized_crop, static_argnums=2)(IMAGE[None], np.array([box]), size)
    np.testing.assert_allclose(ours[0], pillow_resize(box, size), atol=1e-4)


def test_the_plain_transform_is_resize_then_centre_crop():
    plain = Transform(28, "resized", flip=True, brightness=0.3, centre=28 / 32).plain
    np.testing.assert_allclose(many(plain, count=2)[1], pillow_resize((0, 0, 12, 12), 32)[2:30, 2:30], atol=1e-5)


def test_random_boxes_follow_rejection_sampling():
    top, left, height, width = np.asarray(
        jax.jit(augment.random_boxes, static_argnums=(1, 2, 3))(KEY, 8000, 30, 40, 0.08)
    ).T
    assert min(top.min(), left.min()) >= 0
    assert (top + height).max() <= 30.001
    assert (left + width).max() <= 40.001
    rng = np.random.default_rng(0)
    area, aspect = rng.uniform(0.08, 1, 50_000) * 1200, np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), 50_000))
    fits = (np.sqrt(area / aspect) <= 30) & (np.sqrt(area * aspect) <= 40)
    levels = [0.001, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(np.quantile(height * width, levels), np.quantile(area[fits], levels), rtol=0.04)
    np.testing.assert_allclose(np.quantile(width / height, levels), np.quantile(aspect[fits], levels), rtol=0.02)


def test_the_resized_transform_cuts_the_boxes_that_it_draws():
    boxes = np.asarray(augment.random_boxes(jax.random.split(KEY, 3)[0], 3, 12, 12, 0.08))
    expected = [pillow_resize(box.tolist(), 16) for box in boxes]
    np.testing.assert_allclose(many(Transform(16, "resized"), count=3), expected, atol=1e-4)


@jax.jit
def epoch_of(feed, key):
    plan = feed.plan(key)
    return [feed.batch(plan, key, index) for index in range(3)]


@given(st.integers(1, 24), st.integers(0, 100))
def test_an_epoch_shows_every_sample_with_its_label_and_no_padding(count, seed):
    images = np.arange(1, 25, dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(3, 3)
    samples = Samples.gather(images, np.arange(count), np.arange(count), capacity=24)
    batches = epoch_of(ImageFeed.of(samples.images, samples, Transform(1), 8), jax.random.key(seed))[
        : samples.batches(8)
    ]
    labels = np.concatenate([batch.labels for batch in batches])
    assert sorted(labels[:count]) == list(range(count))
    assert labels.min() >= 0
    np.testing.assert_allclose(np.concatenate([batch.images for batch in batches])[:, 0, 0, 0] * 255, labels + 1, 1e-5)
