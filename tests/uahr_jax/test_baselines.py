from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from scipy.optimize import nnls
from scipy.special import expit

from cil_jax.data import glyphs
from cil_jax.parts import at_random, podnet, term
from cil_jax.parts.losses import Columns
from tests import tiny
from tests.tiny import unit
from uahr_jax.methods import agem, hcv
from uahr_jax.phases import Phases

SEEDS = st.integers(0, 2**31)
OLD, SEEN = 12, 25  # The demo's classes after its first and its second phase.


def rehearsed(method, stages=3, **options):
    return tiny.rehearse(tiny.config(f"uahr/demo:{method}"), stages, **options)


def pairs(samples):
    return sorted(zip(samples.rows[: samples.count].tolist(), samples.labels[: samples.count].tolist(), strict=True))


def own_pairs(phases):
    plain = Phases(tiny.config("uahr/demo"))
    return [pairs(plain.stage(index, None).train) for index in range(phases)]


def nudged(job):
    return replace(job.carry, params=jax.tree.map(lambda leaf: leaf + 0.25, job.carry.params))


def test_finetuning_sees_only_the_phase_and_has_no_teacher():
    _, phases = rehearsed("finetune")
    assert [pairs(phase.stage.train) for phase in phases] == own_pairs(3)
    assert [
        (phase.jobs["train"].hyper.loss.teacher, phase.jobs["train"].hyper.loss.temperature) for phase in phases
    ] == [(None, 1)] * 3


def test_er_replays_exemplars_of_every_old_class_that_are_drawn_uniformly():
    (_, phases), (first, second, third) = rehearsed("er"), own_pairs(3)
    replayed = set(pairs(phases[2].stage.train)) - set(third)
    assert replayed <= {*first, *second}
    assert sorted(label for _, label in replayed) == list(np.repeat(range(SEEN), 2))

    memory, samples = phases[0].state.memory, phases[1].stage.train
    drawn = [memory.chosen(at_random, None, samples, [OLD], jax.random.key(seed)).rows[OLD] for seed in range(300)]
    rows, counts = np.unique(drawn, return_counts=True)
    assert list(rows) == [row for row, label in second if label == OLD]
    assert counts == pytest.approx([600 / len(rows)] * len(rows), rel=0.45)


def test_er_infinite_has_every_earlier_image_under_the_label_that_it_came_with():
    stage = rehearsed("er_infinite")[1][2].stage
    assert (pairs(stage.train), stage.implied) == (sorted(pair for phase in own_pairs(3) for pair in phase), None)
    assert pairs(stage.own) == own_pairs(3)[2]


@pytest.mark.parametrize("phase", [1, 8])
def test_joint_has_every_image_once_with_the_labels_that_a_test_image_of_its_class_has(phase):
    benchmark, data = Phases(tiny.config("uahr/demo:joint")), glyphs.generate(20, 4)
    stage = benchmark.stage(phase, history="complete")
    native = {image.tobytes(): label for image, label in zip(data.test.images, data.test.labels, strict=True)}
    truth = {native[image.tobytes()]: row for image, row in zip(benchmark.images, benchmark.truth, strict=True)}
    assert [row for row, _ in pairs(stage.train)] == sorted({row for one in own_pairs(phase + 1) for row, _ in one})
    for row, label in pairs(stage.train) + pairs(stage.validation):
        expected = truth[data.train.labels[row]] & (np.arange(benchmark.spec.classes) < stage.classes.stop)
        np.testing.assert_array_equal(stage.implied[label], expected)
    assert stage.implied.sum(1).max() == 2


def test_joint_trains_towards_both_labels():
    phase = rehearsed("joint", 2)[1][1]
    job, kernel = phase.jobs["train"], np.zeros_like(phase.state.head["kernel"])
    batch, params = tiny.first_batch(job), job.carry.params | {"head": {"kernel": kernel, "bias": kernel[0]}}
    gradient, _ = jax.grad(lambda params: tiny.loss_of(job, batch, params), has_aux=True)(params)
    shares = phase.stage.implied[batch.labels].mean(0)[:SEEN]
    np.testing.assert_allclose(gradient["head"]["bias"][:SEEN], (0.5 - shares) / SEEN, atol=1e-6)


@given(SEEDS)
def test_agem_takes_the_nearest_gradient_that_does_not_oppose_the_memorys(seed):
    gradient, reference = np.random.default_rng(seed).normal(size=(2, 7)).astype(np.float32)
    result = np.concatenate(agem.projected(np.split(gradient, [3]), np.split(reference, [3])))
    assert result @ reference > -1e-5
    (multiple,), _ = nnls(reference[:, None], -gradient)  # The dual of GEM's quadratic program.
    np.testing.assert_allclose(result, gradient + multiple * reference, atol=1e-5)


@pytest.mark.slow
def test_agem_projects_the_new_columns_gradient_against_the_exemplars_on_old_columns():
    job = rehearsed("agem", 2)[1][1].jobs["train"]
    batch, loss, (params, stats) = tiny.first_batch(job), job.hyper.loss, (job.carry.params, job.carry.stats)
    assert (batch.labels[::2] >= OLD).all() and (batch.labels[1::2] < OLD).all() and len(batch.labels) == 64
    # The same images in both halves, and biases that pull their features in opposite directions.
    batch = batch._replace(images=batch.images[::2].repeat(2, 0))
    column = params["head"]["kernel"][:, :1]
    params |= {"head": params["head"] | {"kernel": np.where(loss.columns.old, column, -column)}}

    @jax.jit
    def plain(images, labels, scored):
        half, over_columns = (
            batch._replace(images=images, labels=labels),
            replace(loss, terms=[term(agem.cross_entropy_over, scored=scored)]),
        )
        return ravel_pytree(jax.grad(over_columns, has_aux=True)(params, stats, half)[0])[0]

    columns = loss.columns
    own, old = (plain(batch.images[at::2], batch.labels[at::2], on) for at, on in enumerate([columns.new, columns.old]))
    _, taken = jax.jit(lambda: job.hyper.gradient(loss, params, stats, batch))()
    assert own @ old < 0
    np.testing.assert_allclose(ravel_pytree(taken)[0], own - own @ old / (old @ old) * old, atol=1e-5)


def test_icarl_norm_restarts_its_scale_but_not_its_teachers():
    job = rehearsed("icarl_norm", 2, trained=nudged)[1][1].jobs["train"]
    assert (job.carry.params["head"]["scale"], job.hyper.loss.teacher["head"]["scale"]) == (1, 1.25)


def test_lucir_imprints_new_columns_and_holds_old_ones():
    experiment, (first, second) = rehearsed("lucir", 2, trained=nudged)
    job, samples = second.jobs["train"], second.stage.train
    features = tiny.encoded(experiment.method, first.state, samples.images)
    means = [unit(features)[samples.labels[: samples.count] == label].mean(0) for label in range(OLD, SEEN)]
    old = first.state.head["kernel"][0, :, :OLD]
    expected = unit(means) * np.linalg.norm(old, axis=0).mean()
    np.testing.assert_allclose(job.carry.params["head"]["kernel"][0, :, OLD:SEEN].T, expected, atol=1e-4)
    np.testing.assert_array_equal(second.state.head["kernel"][0, :, :OLD], old)


@pytest.mark.parametrize(("form", "weight"), [("uahr", 2), ("douillard", 2 * (SEEN / (SEEN - OLD)) ** 0.5)])
def test_podnet_imprints_and_grows_its_weight_only_in_douillards_form(form, weight):
    _, (first, second) = tiny.rehearse(tiny.config("uahr/demo:podnet", podnet__form=form), 2)
    job = second.jobs["train"]
    assert (len(first.state.head["kernel"]), job.hyper.loss.terms[-1].weight) == (2, pytest.approx(weight))
    assert np.array_equal(job.carry.params["head"]["kernel"], first.state.head["kernel"]) == (form == "uahr")


@given(SEEDS)
def test_podnet_compares_rows_and_columns_of_squared_maps(seed):
    rng = np.random.default_rng(seed)
    now, then = ([rng.normal(size=(3, side, side, 2)).astype(np.float32) for side in (4, 2)] for _ in range(2))

    def descriptor(maps):
        return unit(np.concatenate([(maps**2).sum(0).ravel(), (maps**2).sum(1).ravel()]))

    distances = [
        np.linalg.norm(descriptor(a[n]) - descriptor(b[n])) for a, b in zip(now, then, strict=True) for n in range(3)
    ]
    assert podnet.spatial_loss(now, then) == pytest.approx(np.mean(distances), rel=1e-4)


def test_podnet_reads_three_groups_and_has_a_gradient_where_the_maps_agree():
    experiment, (phase,) = tiny.rehearse(tiny.config("uahr/demo:podnet", model__precision="float32"), 1)
    images, encoder = np.random.default_rng(0).random((2, 8, 8, 3), np.float32), experiment.method.encoder
    features, maps, _ = jax.jit(encoder.with_maps, static_argnums=2)(phase.state.encoder, images, False)
    assert [one.shape[1:] for one in maps] == [(8, 8, 16), (4, 4, 32), (2, 2, 64)]
    np.testing.assert_allclose(features, maps[-1].mean((1, 2)), atol=1e-5)
    assert all(np.isfinite(one).all() for one in jax.jit(jax.grad(podnet.spatial_loss))(maps, maps))


def test_podnets_proxies_start_at_the_clusters_of_their_class():
    modes = np.eye(6, dtype=np.float32)[[0, 1] * 10 + [2, 3] * 10 + [4]]
    features = modes + np.random.default_rng(0).normal(0, 0.02, modes.shape).astype(np.float32)
    centres = np.asarray(podnet.cluster_centres(features, np.repeat([7, 8, 9], [20, 20, 1]), np.array([7, 8, 9]), 2))
    assert np.sort(centres.argmax(2).T).tolist() == [[0, 1], [2, 3], [4, 4]]
    assert centres.max(2).min() > 0.99


def test_hcv_takes_the_old_class_that_is_predicted_for_over_60_percent():
    columns = Columns(np.array([0, 0, 1, 1, -1]), np.int32(1))
    logits = -np.ones((20, 5))
    logits[:7, 0] = logits[:8, 1] = logits[10:16, 0] = logits[:, 2:] = 1
    assert hcv.voted_parents(logits, np.repeat([2, 3], 10), columns, 0.6)[2:4].tolist() == [1, -1]


def test_hcv_trains_a_child_on_its_class_and_parent_and_others_on_the_teacher():
    columns, lineage = Columns(np.array([0, 0, 1, 1]), np.int32(1)), np.eye(4, dtype=bool)
    lineage[2, 1] = True

    def loss(logits):
        outputs = tiny.outputs(logits, np.array([2, 3, 0]), columns, teacher_targets=np.full((3, 4), 0.3))
        return hcv.with_ancestors(outputs, lineage)[0]

    targets = expit(0) - 12 * jax.grad(loss)(np.zeros((3, 4), np.float32))
    np.testing.assert_allclose(targets, [[0, 1, 1, 0], [0.3, 0.3, 0, 1], [0.3, 0.3, 0, 0]], atol=1e-5)


@given(SEEDS)
def test_hcv_predicts_the_nearest_valid_label_set(seed):
    valid = [{0}, {1}, {0, 2}, {0, 3}, {4}, {0, 2, 5}]
    logits = np.random.default_rng(seed).normal(-0.5, 1, (8, 7)).astype(np.float32)
    moved = jax.jit(hcv.nearest_valid)(logits, np.array([-1, -1, 0, 0, -1, 2, -1]), np.arange(7) < 6)
    for before, after in zip(logits, np.asarray(moved), strict=True):
        raw = set(np.flatnonzero(before[:6] >= 0))
        assert set(np.flatnonzero(after >= 0)) == min(valid, key=lambda one: (len(one ^ raw), -before[[*one]].sum()))
