"""The ideas of TOPIC, F2M, C-FSCIL and MetaFSCIL."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit, log_softmax

import cil_jax
from cecplus_jax.methods import cfscil, f2m, metafscil, topic
from cil_jax.data.orders import class_members
from cil_jax.engine import loop, programs
from cil_jax.parts import Columns
from tests import photos, tiny
from tests.tiny import unit

SEEDS, KEY = st.integers(0, 2**31), jax.random.key(0)
COLUMNS = Columns(jnp.array([0, 0, 1, 1, -1]), jnp.int32(1))
LABELS = np.array([0, 1, 2, 2, 3, 3])


@given(SEEDS)
def test_a_neural_gas_gives_each_cluster_an_anchor(seed):
    clusters = np.repeat(range(3), 10)
    features = np.eye(5)[clusters] + np.random.default_rng(seed).normal(0, 0.05, (30, 5))
    assert sorted(clusters[topic.neural_gas(features, 3)]) == [0, 1, 2]
    assert sorted(topic.neural_gas(np.ones((4, 5)), 4)) == [0, 1, 2, 3]


@given(SEEDS)
def test_topics_terms_hold_the_anchors_and_train_only_on_new_images(seed):
    generator = np.random.default_rng(seed)
    (now, before, nodes), logits = unit(generator.standard_normal((3, 6, 4), np.float32)), generator.normal(size=(6, 5))
    outputs = tiny.outputs(logits, LABELS, COLUMNS, now, teacher_features=before)
    entropy = -log_softmax(logits[:, :4], 1)[range(6), LABELS]
    assert topic.new_cross_entropy(outputs) == pytest.approx(entropy[2:].mean(), rel=1e-4)

    node_labels = np.array([0, 0, 0, 1, 1, -1])
    variances = np.stack([nodes[:3].var(0), nodes[3:5].var(0)])
    inverses = 1 / (variances + variances.mean(1, keepdims=True))
    drift = (inverses / inverses.mean(1, keepdims=True) * (now - before)[:2] ** 2).sum(1).mean()
    assert topic.anchor_loss(outputs, topic.inverse_variances(nodes, node_labels, 5)) == pytest.approx(drift, rel=1e-3)

    centres, expected = {2: now[2:4].mean(0), 3: now[4:].mean(0)}, []
    for feature, label in zip(now[2:], LABELS[2:], strict=True):
        rivals = np.array([*nodes[:5], centres[5 - label]])
        gap = np.linalg.norm(centres[label] - rivals[cdist([feature], rivals).argmin()])
        expected.append(2 * ((feature - centres[label]) ** 2).sum() + 3 * max(1.5 - gap, 0))
    assert topic.min_max_loss(outputs, nodes, node_labels, 2, 3, 1.5) == pytest.approx(np.mean(expected), rel=1e-3)


@given(SEEDS)
def test_f2ms_losses_are_those_of_class_means(seed):
    noisy, clean, stored = np.random.default_rng(seed).standard_normal((3, 6, 4), np.float32)
    labels = np.array([2, 2, 2, 4, 4, 4])
    moved = (noisy - clean).reshape(2, 3, 4).mean(1)
    assert f2m.prototype_fixing(noisy, clean, labels, 6) == pytest.approx((moved**2).sum(1).mean(), rel=1e-4)
    prototypes = np.concatenate([clean.reshape(2, 3, 4).mean(1), stored[:2]])
    expected = -log_softmax(-cdist(clean, prototypes, "sqeuclidean"), 1)[range(6), [0, 0, 0, 1, 1, 1]].mean()
    assert f2m.prototype_loss(clean, labels, stored, np.arange(6) < 3) == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_f2m_rounds_small_gradients_away_and_stops_at_its_bound():
    optimiser = f2m.constrained(inner=optax.sgd, bound=0.005, rounding=0.0025, learning_rate=0.01)
    offsets, gradients = jnp.array([0, 0, 0.004]), jnp.array([0.1, 0.2, -1])
    steps, _ = optimiser.update(gradients, optimiser.init(offsets), offsets)
    np.testing.assert_allclose(steps, [0, -0.0025, 0.001], atol=1e-8)


def test_f2m_never_leaves_the_flat_region_and_keeps_only_later_images():
    def trained(job):
        return job.carry if job.name == "pretrain" else loop.complete(job, KEY)

    config = tiny.config("cecplus/demo:f2m", f2m__learning_rate=100, f2m__batch_size=32, f2m__steps=2)
    _, (base, _, last) = tiny.rehearse(config, 3, trained)
    moves = jax.tree.map(lambda a, b: float(np.abs(a - b).max()), last.state.encoder, base.state.encoder)
    tuned = [f"group{group}_block0_conv{depth}" for group in (1, 2) for depth in (0, 1)]
    assert [moves["params"][name].pop("kernel") for name in tuned] == pytest.approx([0.005] * 4, rel=1e-3)
    assert not any(jax.tree.leaves(moves))
    assert (np.asarray(last.state.memory.rows) >= 0).sum(1).tolist() == [0] * 60 + [5] * 10 + [0] * 30
    assert last.state.counts.tolist() == [20] * 60 + [5] * 10 + [0] * 30
    np.testing.assert_array_equal(last.state.sums[:60], base.state.sums[:60])


@given(SEEDS)
def test_cfscils_attention_is_a_normalised_soft_absolute_value(seed):
    alike, targets = np.random.default_rng(seed).uniform(-1, 1, (6, 4)), np.eye(4)[LABELS]
    sharpened = expit(10 * alike - 5) + expit(-10 * alike - 5)
    attention = sharpened / sharpened.sum(1, keepdims=True)
    expected = -(targets * np.log(attention) + (1 - targets) * np.log1p(-attention)).mean()
    assert cfscil.attention_loss(-alike, targets) == pytest.approx(expected, rel=1e-4)


def test_cfscils_third_mode_draws_the_prototypes_towards_right_angles(encoder, tmp_path):
    images, overlaps = photos.folder(tmp_path / "images", beagle=4, collie=4, poodle=4, tabby=4), {}
    for mode in (1, 3):
        values = photos.overrides(encoder) | {"cfscil.mode": mode, "cfscil.episodes": 1, "cfscil.episodes_per_epoch": 1}
        cil_jax.learn(tmp_path / str(mode), images, "cecplus/cifar100_dinov2:cfscil", values)
        state = cil_jax.load_model(tmp_path / str(mode)).state
        prototypes = unit(np.tanh(state.sums[:4] / 4 @ state.module["kernel"] + state.module["bias"]))
        overlaps[mode] = np.square(np.triu(prototypes @ prototypes.T, 1)).sum()
    assert overlaps[3] < overlaps[1] / 2


def test_a_sequence_adds_new_classes_and_asks_about_all_so_far():
    labels = np.arange(60) % 10
    order = jax.jit(metafscil.Sequences(class_members(labels, 10), sessions=3, ways=2, shots=2, queries=12).__call__)
    for seed in range(5):
        seen = None
        for session, batch in enumerate(np.asarray(order(jax.random.key(seed))).reshape(3, 16)):
            new, asked = set(labels[batch[:4]]), set(labels[batch[4:]])
            assert (len(set(batch[:4])), len(new), len(asked)) == (4, 2, 6 + 2 * session)
            assert new <= asked and seen in (None, asked - new) and not set(batch[:4]) & set(batch[4:])
            seen = asked


@pytest.mark.slow
def test_metafscil_meta_trains_its_gates_after_the_shared_pretraining_and_holds_them_in_sessions():
    def trained(job):
        return job.carry if job.name == "pretrain" else loop.complete(replace(job, steps=1), KEY)

    short = {"metafscil__sequences": 2, "metafscil__sessions": 2, "metafscil__adaptation_steps": 1}
    config = tiny.config("cecplus/demo:metafscil", tuning__batch_size=32, **short)
    experiment, (base, session) = tiny.rehearse(config, 2, trained)
    plain, (shared,) = tiny.rehearse(tiny.config("cecplus/demo:prototypes"), 1)
    assert programs.fingerprint(base.jobs["pretrain"], KEY) == programs.fingerprint(shared.jobs["pretrain"], KEY)

    images, method = experiment.benchmark.images[:4], experiment.method
    np.testing.assert_allclose(
        tiny.encoded(method, method.init(KEY), images), tiny.encoded(plain.method, shared.state, images), atol=1e-5
    )
    before, after = base.state.encoder, session.state.encoder
    assert all(layers["output"].any() for layers in before["gates"].values())
    np.testing.assert_equal(*jax.device_get((after["gates"], before["gates"])))
    assert (after["params"]["stem"]["kernel"] != before["params"]["stem"]["kernel"]).any()
