from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from cecplus_jax.methods import cec, fact, sppr
from cil_jax.engine import loop, programs
from cil_jax.parts.prototypes import prototypes_of
from cil_jax.parts.training import with_factors
from tests import tiny
from tests.tiny import unit

SEEDS, KEY = st.integers(0, 2**31), jax.random.key(0)
FEATURES = np.random.default_rng(0).random((6, 64), np.float32)


def rehearsed(method, stages=2, trained=lambda job: job.carry, **changes):
    experiment, sessions = tiny.rehearse(tiny.config(f"cecplus/demo:{method}", **changes), stages, trained)
    return experiment.method, sessions


def one_step(job):
    return loop.complete(replace(job, steps=1), KEY)


def distance(one, other):
    return sum(np.abs(a - b).sum() for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True))


@pytest.mark.slow
def test_all_but_sppr_and_fact_ask_for_the_same_pretraining():
    jobs = [rehearsed(name, 1, cec__queries=2)[1][0].jobs["pretrain"] for name in ("prototypes", "ncm", "cec", "fact")]
    plain, *others = (programs.fingerprint(job, KEY) for job in jobs)
    assert [other == plain for other in others] == [True, True, False]


def test_finetuning_moves_the_encoder_on_the_new_images_alone_and_keeps_its_statistics():
    _, (first, second) = rehearsed("finetune", tuning__batch_size=32)
    assert sorted(second.stage.train.labels) == list(np.repeat(range(60, 65), 5))
    after = one_step(second.jobs["train"])
    assert distance(after.params["encoder"], first.state.encoder["params"]) > 0
    assert distance(after.stats["encoder"]["batch_stats"], first.state.encoder["batch_stats"]) == 0


def test_icarl_predicts_by_the_mean_of_each_classs_exemplars():
    method, (first, second) = rehearsed("icarl", memory__per_class=3, model__precision="float32")
    samples, rows = second.stage.train, np.asarray(second.state.memory.rows)[:65]
    assert set(samples.rows[25 : samples.count]) == set(np.ravel(first.state.memory.rows[:60]))
    features = dict(zip(samples.rows, unit(tiny.encoded(method, second.state, samples.images)), strict=False))
    means = unit([np.mean([features[row] for row in own], 0) for own in rows])
    scores = method.scores(second.state, FEATURES)
    np.testing.assert_allclose(scores[:, :65], 16 * unit(FEATURES) @ means.T, atol=1e-3)
    assert np.isneginf(scores[:, 65:]).all()


def test_eeil_ends_on_equally_many_of_every_class_at_a_lower_rate_with_all_classes_distilled():
    _, (first, second) = rehearsed("eeil")
    train, balance = second.jobs["train"], second.jobs["balance"]
    labels = np.asarray(balance.feed.labels)[: balance.feed.count]
    assert np.bincount(second.stage.train.labels.clip(0))[[1, 60]].tolist() == [7, 5]
    assert sorted(labels) == list(np.repeat(range(65), 5))
    assert balance.hyper.optimiser.rates == pytest.approx({"learning_rate": 0.003 / 10})
    assert (train.hyper.loss.columns.old.sum(), balance.hyper.loss.columns.old.sum()) == (60, 65)
    best = second.stage.train.images[np.isin(second.stage.train.rows, first.state.memory.rows[0, :5]).nonzero()]
    np.testing.assert_array_equal(balance.feed.images[:5], best)


def test_ncm_starts_with_its_teachers_features_and_leaves_old_columns_alone():
    _, (first, second) = rehearsed("ncm", trained=lambda job: one_step(job) if job.name == "train" else job.carry)
    before, after = first.state.head["kernel"][0], second.state.head["kernel"][0]
    np.testing.assert_array_equal(after[:, :60], before[:, :60])
    job = second.jobs["train"]
    _, (_, terms) = tiny.loss_of(job, tiny.first_batch(job))
    assert terms["drift"] == pytest.approx(0, abs=1e-5) and terms["ranking"] > 0
    assert job.hyper.optimiser.factors == pytest.approx({"encoder": 1 / (5 * 12**0.5)})


@pytest.mark.slow
def test_ncm_keeps_to_its_teachers_features_however_heavy_their_loss():
    method, (first, second) = rehearsed(
        "ncm",
        trained=lambda job: loop.complete(job, KEY),
        lucir__feature_weight=500,
        tuning__steps=20,
        tuning__batch_size=32,
    )
    before, after = (unit(tiny.encoded(method, one.state, second.stage.train.images)) for one in (first, second))
    assert (before * after).sum(1).mean() > 0.999


def test_teen_moves_new_prototypes_towards_similar_base_ones():
    method, (_, second) = rehearsed("teen", teen__share=0.4)
    base, new = np.split(unit(prototypes_of(second.state)[:65]), [60])
    moved = unit(0.6 * new + 0.4 * unit(softmax(16 * new @ base.T, 1) @ base))
    expected = 16 * unit(FEATURES) @ np.concatenate([base, moved]).T
    np.testing.assert_allclose(method.scores(second.state, FEATURES)[:, :65], expected, atol=1e-3)


@given(SEEDS)
def test_cec_turns_all_images_of_a_class_by_one_angle_that_is_not_zero(seed):
    images = np.random.default_rng(seed).random((4, 3, 2, 2, 1), np.float32)
    upright, turned = np.asarray(jax.jit(cec.with_rotated)(images, jax.random.key(seed))).reshape(2, *images.shape)
    np.testing.assert_array_equal(upright, images)
    for before, after in zip(images, turned, strict=True):
        assert any((np.rot90(before, turns, (1, 2)) == after).all() for turns in (1, 2, 3))


@pytest.mark.slow
def test_cec_classifies_queries_among_upright_and_rotated_classes_and_tunes_the_encoder_faster():
    method, (first,) = rehearsed("cec", 1, cec__ways=4, cec__queries=2)
    job = first.jobs["episodes"]
    batch = tiny.first_batch(job)
    images = cec.with_rotated(batch.images.reshape(4, 3, 8, 8, 3), batch.key)
    features = np.asarray(jax.jit(method.encoder.features)(first.state.encoder, images)).reshape(8, 3, -1)
    features = unit(features - features.mean(2, keepdims=True))  # The untrained module is a LayerNorm.
    logits = 16 * features[:, 1:].reshape(16, -1) @ features[:, 0].T
    loss, _ = tiny.loss_of(job, batch)
    assert loss == pytest.approx(-log_softmax(logits, 1)[range(16), np.repeat(range(8), 2)].mean(), rel=1e-3)

    fast, slow = one_step(job).params, one_step(with_factors(job, encoder=1)).params
    start = job.carry.params["encoder"]
    assert distance(fast["encoder"], start) == pytest.approx(10 * distance(slow["encoder"], start), rel=0.02)
    assert distance(fast["module"], slow["module"]) == 0


def test_sppr_scores_refined_prototypes_with_a_network_on_concatenated_pairs():
    method, (_, second) = rehearsed("sppr")
    params = jax.device_get(second.state.module["params"])
    old, (query, key, value, output), layers = params["prototypes"], params["maps"], params["relation"]
    prototypes = np.concatenate([old, prototypes_of(second.state)[60:65]])
    known = np.concatenate([prototypes, old])
    refined = prototypes + softmax(prototypes @ query @ (known @ key).T / 8, 1) @ known @ value @ output
    pairs = np.concatenate(np.broadcast_arrays(unit(FEATURES)[:, None], unit(refined)), 2)
    hidden = pairs @ np.concatenate([layers["Dense_0"]["kernel"], layers["Dense_1"]["kernel"]])
    for name in ("Dense_2", "Dense_3"):  # Untrained, BatchNorm changes nothing and the biases are 0.
        hidden = hidden.clip(0) @ layers[name]["kernel"]
    np.testing.assert_allclose(method.scores(second.state, FEATURES)[:, :65], hidden[..., 0], atol=1e-4)


def test_sppr_gives_each_episode_its_own_pseudo_new_classes(monkeypatch):
    job, handed = rehearsed("sppr", 1, sppr__shots=2)[1][0].jobs["pretrain"], []
    monkeypatch.setattr(sppr, "refined", lambda maps, *rest: handed.append(rest[:2]) or rest[0])

    def episodes(batch):
        job.hyper.loss(job.carry.params, job.carry.stats, batch)
        return handed

    batch, learnt, chosen = tiny.first_batch(job), job.carry.params["prototypes"], set()
    for prototypes, old in jax.jit(episodes)(batch):
        new = np.flatnonzero((prototypes != learnt).any(1))
        assert len(new) == 5 and set(new) <= set(batch.labels[:16].tolist())
        assert list(np.flatnonzero(~old.any(1))) == list(new)
        chosen.add(tuple(new))
    assert len(chosen) > 1


def test_sppr_trains_without_momentum_and_normalises_each_episode_alone():
    job = rehearsed("sppr", 1, sppr__shots=2)[1][0].jobs["pretrain"]
    assert (job.hyper.optimiser.schedule.kind, job.hyper.optimiser.factory.traced["momentum"]) == ("cosine", 0)
    stats = jax.tree.map(lambda leaf: leaf + 1000, job.carry.stats["relation"])
    job = replace(job, carry=replace(job.carry, stats=job.carry.stats | {"relation": stats}))
    _, (moved, _) = tiny.loss_of(job, tiny.first_batch(job))
    np.testing.assert_allclose(moved["relation"]["BatchNorm_0"]["mean"], 1000 * 0.9**3, rtol=1e-3)


@given(SEEDS)
def test_fact_reserves_virtual_classes_for_real_images_and_for_mixes(seed):
    rng = np.random.default_rng(seed)
    (real, mixed), labels = rng.normal(size=(2, 6, 7)).astype(np.float32), rng.integers(4, size=6)
    differ = np.arange(6) % 2 == 0

    def entropy(row, target, without=None):
        return -log_softmax(np.where(np.arange(len(row)) == without, -np.inf, row))[target]

    plain = np.mean([entropy(row[:4], label) for row, label in zip(real, labels, strict=True)])
    room = np.mean([entropy(row, 4 + row[4:].argmax(), label) for row, label in zip(real, labels, strict=True)])
    for row in mixed[differ]:
        room += (entropy(row, virtual := 4 + row[4:].argmax()) + entropy(row, row[:4].argmax(), virtual)) / 3
    assert fact.forward_compatible(real, mixed, labels, differ, 4) == pytest.approx((plain, room), rel=1e-4)


def test_fact_mixes_maps_inside_the_encoder_and_predicts_through_virtual_prototypes():
    method, (_, second) = rehearsed("fact", fact__virtual=50)
    state, images = second.state, np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    mixing = jax.jit(
        lambda share: method.encoder.network.apply(
            state.encoder, images, before_group=partial(fact.with_mixes, share=share, partners=np.array([1, 2, 0]))
        )
    )
    own, partners, halfway = (np.asarray(mixing(share)) for share in (1.0, 0.0, 0.5))
    np.testing.assert_allclose([own[3:], partners[3:]], [own[:3], own[[1, 2, 0]]], atol=1e-5)
    assert np.abs(halfway[3:] - (own[3:] + partners[3:]) / 2).max() > 1e-4

    prototypes, virtual = unit(prototypes_of(state)[:65]), unit(state.module)
    through = unit(FEATURES) @ virtual.T
    np.put_along_axis(through, through.argsort(1)[:, :10], 0, 1)
    expected = 0.9 * softmax(16 * unit(FEATURES) @ prototypes.T, 1) + 0.1 * softmax(through @ virtual @ prototypes.T, 1)
    np.testing.assert_allclose(np.exp(method.scores(state, FEATURES))[:, :65], expected, atol=1e-5)
