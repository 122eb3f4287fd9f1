from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cecplus_jax.episodes import EpisodeFeed, cache_features
from cecplus_jax.sessions import Sessions
from cil_jax.data.orders import class_members
from cil_jax.engine import loop
from cil_jax.engine.building import build_method
from cil_jax.engine.programs import programs
from cil_jax.engine.scoring import Scoring
from cil_jax.parts.prototypes import prototypes_of
from tests import tiny

KEY = jax.random.key(0)


def drive(jobs, names=None):
    result = None
    while True:
        try:
            job = jobs.send(result)
        except StopIteration as finished:
            return finished.value
        if names is not None:
            names.append(job.name)
        result = loop.complete(replace(job, steps=10) if job.name == "pretrain" else job, KEY)


def build(name, **changes):
    config = tiny.config(f"cecplus/demo:{name}", model__precision="float32", **changes)  # These tests compare to 1e-4.
    sessions = Sessions(config)
    method = build_method(config, sessions.spec)
    return sessions, method, method.init(KEY)


def encode_afresh(encoder, variables, images, turns=0):
    rotated = np.rot90(np.asarray(encoder.transform.plain(KEY, images)), turns, axes=(1, 2))
    return np.asarray(jax.jit(encoder.features)(variables, rotated))


@pytest.mark.parametrize("views", [0, 2])
def test_cached_episodes_match_encoding_their_images_afresh(views):
    sessions, method, state = build("cecplus", augment__crop="none")
    samples = sessions.stage(0).train
    images, labels = np.asarray(samples.images), np.asarray(samples.labels)
    plain = loop.complete(method.encoder.job("plain", state.encoder, samples), KEY)
    table = drive(cache_features(method.encoder, state.encoder, samples, plain, views))
    feed = EpisodeFeed(table, class_members(labels, 60), 6, 2, 3)
    choice, episode = jax.device_get(jax.jit(lambda feed: (feed.choose(KEY), feed.batch(None, KEY, 0)))(feed))
    cached = np.concatenate([episode.support, episode.query], 2)
    for way, (positions, turns) in enumerate(zip(choice.positions, choice.turns, strict=True)):
        assert set(labels[positions]) == {episode.classes[way]}
        afresh = [encode_afresh(method.encoder, state.encoder, images[positions], k) for k in (0, turns)]
        np.testing.assert_allclose(cached[:, way], afresh, atol=1e-4)


def test_an_augmented_view_matches_augmenting_and_encoding_afresh():
    sessions, method, state = build("cecplus")
    job = method.encoder.job("view", state.encoder, sessions.stage(0).train, augment=True, turns=1)
    first_batch_key = jax.random.fold_in(programs(job).plan(job.feed, KEY, 0)[1], 0)
    augmented = method.encoder.transform(first_batch_key, job.feed.images[:64])
    afresh = jax.jit(method.encoder.features)(state.encoder, np.rot90(augmented, axes=(1, 2)))
    np.testing.assert_allclose(loop.complete(job, KEY)[:64], afresh, atol=1e-4)
    assert not np.allclose(loop.complete(job, jax.random.key(1))[:64], afresh, atol=1e-4)


@given(st.integers(0, 10_000))
def test_an_episode_has_distinct_classes_and_images_even_in_uneven_classes(seed):
    labels = np.random.default_rng(seed).permutation([0] * 4 + [1] * 9 + [2] * 5 + [3] * 4 + [-1] * 3)
    feed = EpisodeFeed(np.zeros((2, 4, 25, 1)), class_members(labels, 4), 3, 1, 3)
    choice = jax.device_get(jax.jit(EpisodeFeed.choose)(feed, jax.random.key(seed)))
    assert len(set(choice.classes)) == 3
    assert len(set(choice.positions.ravel()) - {-1}) == 12
    assert (labels[choice.positions] == choice.classes[:, None]).all()
    assert set(choice.turns) <= {1, 2, 3}


@pytest.mark.slow
def test_prototypes_score_by_the_cosine_to_each_class_mean():
    sessions, method, state = build("prototypes")
    scoring, rows = Scoring(method, sessions.images), np.arange(0, 400, 7)
    scoring.scorers(state)[0](rows)  # Features of the untrained encoder must not be served later.
    stages = [sessions.stage(0), sessions.stage(1)]
    for stage in stages:
        state = drive(method.learn(state, stage, KEY))
    features = np.concatenate([encode_afresh(method.encoder, state.encoder, stage.train.images) for stage in stages])
    labels = np.concatenate([stage.train.labels for stage in stages])
    means = np.stack([features[labels == label].mean(0) for label in range(65)])
    tests = encode_afresh(method.encoder, state.encoder, sessions.images[rows])
    expected = 16 * tests @ means.T / np.outer(np.linalg.norm(tests, axis=1), np.linalg.norm(means, axis=1))
    scores = scoring.scorers(state)[0](rows)
    np.testing.assert_allclose(scores[:, :65], expected, atol=1e-3)
    assert np.isneginf(scores[:, 65:]).all()


@pytest.mark.parametrize(
    ("knowledge", "form"), [("prototypes", "layernorm"), ("trainable", "paper"), ("features", "layernorm")]
)
@pytest.mark.slow
def test_each_form_of_knowledge_trains_and_later_sessions_train_nothing(knowledge, form):
    sessions, method, start = build("cecplus", krrm__knowledge=knowledge, krrm__form=form)
    state = drive(method.learn(start, sessions.stage(0), KEY))
    assert not np.allclose(state.module["output"], start.module["output"])
    known = np.asarray(state.module["knowledge"])
    if knowledge == "features":
        samples = sessions.stage(0).train
        distances = np.abs(known[:, None] - encode_afresh(method.encoder, state.encoder, samples.images)).max(2)
        assert distances.min(1).max() < 1e-4
        np.testing.assert_array_equal(np.asarray(samples.labels)[distances.argmin(1)], np.arange(60).repeat(5))
    else:
        assert np.array_equal(known, prototypes_of(state)[:60]) == (knowledge == "prototypes")

    later = drive(method.learn(state, sessions.stage(1), KEY), names := [])
    assert names == ["features"]
    np.testing.assert_equal(*jax.device_get([(s.encoder, s.module, s.sums[:60]) for s in (state, later)]))


def test_every_ordered_choice_is_equally_likely():
    feed = EpisodeFeed(np.zeros((2, 4, 12, 1)), class_members(np.arange(12) % 3, 3), 2, 1, 2)
    choice = jax.device_get(jax.jit(jax.vmap(feed.choose))(jax.random.split(KEY, 24_000)))
    for drawn, outcomes in (
        (choice.classes, 6),
        (choice.positions[:, 0] // 3, 24),
        (choice.turns, 9),
        (choice.views[:, :, 0, 0], 4),
    ):
        counts = np.unique(drawn, axis=0, return_counts=True)[1]
        np.testing.assert_allclose(counts, [24_000 / outcomes] * outcomes, rtol=0.12)
