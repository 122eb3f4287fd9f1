import jax
import numpy as np
import pytest

import cil_jax
from cecplus_jax.sessions import Sessions
from cil_jax.core.options import Reader
from cil_jax.data import glyphs
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.turning import turned
from tests import tiny


def test_held_out_sessions_use_only_training_images_of_base_classes():
    sessions, train = Sessions(tiny.config("cecplus/demo", data__evaluate_on="held_out")), glyphs.generate(20, 4).train
    assert (sessions.spec.base_classes, sessions.spec.classes, sessions.spec.stages) == (40, 60, 5)
    base, trained, scored = (
        {image.tobytes() for image in images}
        for images in (train.images[train.labels < 60], sessions.training_images, sessions.images)
    )
    assert (trained | scored, trained & scored, len(scored)) == (base, set(), 240)


def test_mirrored_features_are_the_mean_over_an_image_and_its_mirror():
    plain, mirrored = (
        Encoder.from_options(Reader(tiny.config("cecplus/demo", model__mirror=on))) for on in (False, True)
    )
    variables, images = plain.init(jax.random.key(0)), np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    expected = (
        jax.jit(plain.features)(variables, np.concatenate([images, images[:, :, ::-1]])).reshape(2, 3, -1).mean(0)
    )
    np.testing.assert_allclose(jax.jit(mirrored.features)(variables, images), expected, atol=1e-5)


@pytest.mark.slow
def test_the_recipes_pieces_run_together_and_a_bonus_favours_new_classes(tmp_path):
    config = tiny.config("cecplus/demo", train__muon_rate=0.08, classifier__whiten=True, classifier__calibration=0.2)
    config.classifier.all_groups = True
    runs = cil_jax.sweep(cil_jax.Sweep(config, grid={"classifier.bonus": [0, 1]}), tmp_path / "sweep")
    plain, favoured = (run["results"]["stages"][-1] for run in runs)
    assert plain["accuracy"] > 10
    assert favoured["new"] > plain["new"]
    assert favoured["base"] < plain["base"]


def test_all_groups_are_the_means_of_each_groups_upper_and_lower_half():
    encoder = Encoder.from_options(Reader(tiny.config("cecplus/demo", model__precision="float32")))
    variables, images = encoder.init(jax.random.key(0)), np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    _, maps, _ = jax.jit(encoder.with_maps, static_argnums=2)(variables, images, False)
    halves = [half.clip(0).mean((1, 2)) for group in maps for half in np.split(group, 2, 1)]
    features = jax.jit((longer := encoder.with_all_groups()).features)(variables, images)
    np.testing.assert_allclose(features, np.concatenate(halves, 1), atol=1e-5)
    assert features.shape[1] == longer.width


def test_all_turns_are_the_features_of_each_rotation_and_a_power_applies_to_each():
    encoder = Encoder.from_options(Reader(tiny.config("cecplus/demo", model__precision="float32")))
    variables, images = encoder.init(jax.random.key(0)), np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    each = [jax.jit(encoder.features)(variables, np.rot90(images, turns, (1, 2))) for turns in range(4)]
    features = jax.jit((longer := encoder.with_all_turns().with_power(0.5)).features)(variables, images)
    np.testing.assert_allclose(np.square(features), np.concatenate(each, 1), atol=1e-5)
    assert features.shape[1] == longer.width


def test_a_turned_images_label_says_its_class_and_its_turn():
    images, labels = np.random.default_rng(0).random((60, 4, 4, 3), np.float32), np.arange(60) % 7
    batch = turned(Batch(images, labels, 0, jax.random.key(0)), 4)
    classes, turns = np.divmod(batch.labels, 4)
    assert (classes.tolist(), set(turns.tolist())) == (labels.tolist(), {0, 1, 2, 3})
    np.testing.assert_array_equal(batch.images, [np.rot90(*pair) for pair in zip(images, turns, strict=True)])
